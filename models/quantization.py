"""Rounds a convolution's kernel to the values that 8 bits can hold."""

import numpy as np

LEVELS = 127  # on each side of zero


def round_to_8_bits(kernel: np.ndarray) -> np.ndarray:
    """For (rows, columns, inputs, outputs), with one scale for each output, as LiteRT has it.

    Neighbouring pixels are much alike, so what harms is the sum of the errors over a kernel's taps. The taps nearest
    to a tie are rounded the other way until that sum is within half a level (Guo et al., arXiv 2202.07471).
    """
    scales = np.maximum(np.abs(kernel).max(axis=(0, 1, 2)) / LEVELS, np.finfo(np.float32).tiny)
    exact = kernel.reshape(-1, *kernel.shape[2:]) / scales
    levels = np.round(exact)
    excess = np.round(np.sum(levels - exact, axis=0))
    ranks = np.argsort(np.argsort((exact - levels) * np.sign(excess), axis=0), axis=0)
    levels -= (ranks < np.abs(excess)) * np.sign(excess)
    return (levels * scales).reshape(kernel.shape).astype(kernel.dtype)
