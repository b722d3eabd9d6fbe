"""The little that the other packages share. It imports none of them."""
