"""Faster ways for TensorFlow to compute what the layers do, most of them for training on a CPU."""

from .batch_norm import batch_norm
from .convolution import conv2d, convolve
from .ctc import ctc_loss, greedy_edits
from .lstm import lstm, reverse_sequences

__all__ = ["batch_norm", "conv2d", "convolve", "ctc_loss", "greedy_edits", "lstm", "reverse_sequences"]
