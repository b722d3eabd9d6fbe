"""Pretrained networks, rebuilt in Keras: each goes from an image to its features, and stays frozen."""
