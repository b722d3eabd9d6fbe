"""Images with classes: readers, augmentation and the demo set."""
