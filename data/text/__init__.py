"""Lines of text: readers, augmentation and the demo set."""
