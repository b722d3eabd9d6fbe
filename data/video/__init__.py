"""Video clips: readers and generated sets."""
