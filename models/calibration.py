"""Temperature scaling (Guo and others, arXiv 1706.04599): one divisor of the logits that makes confidences honest."""

import numpy as np

MIN_TEMPERATURE = 0.02
MAX_TEMPERATURE = 50.0


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The temperature with the least cross-entropy on held-out (images, classes) logits.

    Where every answer is right, that would be 0, and every confidence 1. So the targets follow Laplace's rule of
    succession, as in Platt scaling: n right answers out of n are worth a confidence of (n + 1) / (n + 2).
    """
    from scipy.optimize import minimize_scalar  # here, since it is slow to load
    from scipy.special import logsumexp

    count, classes = logits.shape
    logits = logits.astype(np.float64)
    true = logits[np.arange(count), labels]
    others = (logits.sum(axis=1) - true) / (classes - 1)
    targets = true + (others - true) / (count + 2)

    def cross_entropy(log_temperature: float) -> float:
        temperature = np.exp(log_temperature)
        return float(np.mean(logsumexp(logits / temperature, axis=1) - targets / temperature))

    return float(np.exp(minimize_scalar(cross_entropy, bounds=np.log([MIN_TEMPERATURE, MAX_TEMPERATURE])).x))
