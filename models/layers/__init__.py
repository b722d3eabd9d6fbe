"""The layers and the tensor functions that the models are made of."""
