"""Motion clips: readers, augmentation and the demo set."""
