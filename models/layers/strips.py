"""Runs a function of frames over a whole data set, in memory near the size of its result."""

from collections.abc import Callable

import numpy as np
from keras import ops

from ..backends import Tensor

STRIP_VALUES = 2**18  # forward kinematics holds some fifty times its input


def in_strips(function: Callable[..., Tensor], *arrays: np.ndarray) -> np.ndarray:
    """`function(*arrays)`, for a function of tensors that treats each row by itself."""
    rows = STRIP_VALUES // arrays[0].shape[1] + 1
    strips = ([array[top : top + rows] for array in arrays] for top in range(0, len(arrays[0]), rows))
    return np.concatenate([ops.convert_to_numpy(function(*map(ops.convert_to_tensor, strip))) for strip in strips])
