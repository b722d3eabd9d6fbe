"""Skeletons and locomotion in NumPy, which the motion readers and the motion model share."""
