"""Whole pages with PAGE or ALTO XML: reading and writing it, finding the images, and cutting out the lines."""
