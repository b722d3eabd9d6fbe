"""Lists any task's examples: each file with its label, split and group. `listing.py` is the way in."""
