"""The optimizer and the learning rate's schedule."""
