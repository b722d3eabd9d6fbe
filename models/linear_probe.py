"""Logistic regression on a frozen network's features, fitted to convergence in NumPy."""

from collections.abc import Hashable, Sequence

import numpy as np

PRIOR_LOGIT_VARIANCE = 10  # the penalty is a prior on the kernel, under which a logit varies this much
MAX_ITERATIONS = 200
FOLDS = 5


def feature_statistics(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean and a scale, so that one recipe suits every backbone, and sets whose images are much alike.

    All features share the scale: with its own, one that is nearly constant in a small set would be blown up.
    """
    return features.mean(axis=0), np.sqrt(features.var(axis=0).mean()) + np.float32(1e-6)


def fit_probe(
    features: np.ndarray, labels: np.ndarray, classes: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and the bias, for standardised (images, width) features. `weights` say how much each image counts."""
    from scipy.optimize import minimize  # here, since it is slow to load
    from scipy.special import log_softmax

    count, width = features.shape
    rows = np.arange(count)
    penalties = np.append(np.full(width, width / PRIOR_LOGIT_VARIANCE), 1 / PRIOR_LOGIT_VARIANCE)[:, None]

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = flat.reshape(width + 1, classes)  # the last row is the bias
        log_probabilities = log_softmax(features @ matrix[:-1].astype(np.float32) + matrix[-1], axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, labels] -= 1
        errors = (errors * weights[:, None]).astype(np.float32)
        loss = -weights @ log_probabilities[rows, labels] + np.sum(penalties * matrix**2) / 2
        gradient = np.vstack([features.T @ errors, errors.sum(axis=0)]) + penalties * matrix
        return loss / count, gradient.ravel() / count

    start = np.zeros((width + 1) * classes)
    found = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": MAX_ITERATIONS})
    matrix = found.x.reshape(width + 1, classes).astype(np.float32)
    return matrix[:-1], matrix[-1]


def held_out_probabilities(features: np.ndarray, labels: np.ndarray, groups: Sequence[Hashable]) -> np.ndarray:
    """(images, classes), each from a probe that has seen no image of its group.

    All classes weigh the same, or every image of a small one would look like a member of a large one.
    """
    from scipy.special import softmax

    mean, scale = feature_statistics(features)
    features = (features - mean) / scale
    counts = np.bincount(labels)
    weights = len(labels) / len(counts) / counts[labels]
    by_class = dict.fromkeys(groups[index] for index in np.argsort(labels, kind="stable"))
    fold_of = {group: number % FOLDS for number, group in enumerate(by_class)}
    folds = np.array([fold_of[group] for group in groups])
    probabilities = np.empty((len(labels), len(counts)))
    for fold in np.unique(folds):
        seen = folds != fold
        kernel, bias = fit_probe(features[seen], labels[seen], len(counts), weights[seen])
        probabilities[~seen] = softmax(features[~seen] @ kernel + bias, axis=1)
    return probabilities
