"""Opens NumPy's .npy and .npz files, without running their pickles."""

import math
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ..core.errors import UserError, listing
from .files import check_pixels

MAX_UNPACKED_BYTES = 2**32  # a .npz file is read into memory; a .npy file is mapped, and may be of any length
MAX_CHANNELS = 4


def _check_frame_size(name: str, shape: tuple[int, ...]) -> None:
    """Applies the pixel limit to an array of (..., time, height, width), with or without colours last."""
    if len(shape) > 3 and shape[-1] <= MAX_CHANNELS:
        shape = shape[:-1]
    if len(shape) > 2:
        check_pixels(name, math.prod(shape[-2:]))


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The numeric arrays in a file, by their names in it, which is "" in an .npy file. The limits are checked first."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            _check_frame_size(str(path), loaded.shape)
            arrays = {"": loaded}
        else:
            with loaded:
                _check_headers(path, loaded.zip)
                arrays = {name: np.asarray(loaded[name]) for name in loaded}
    except (UserError, PermissionError):
        raise
    except (OSError, ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error):
        raise UserError(f"{path}: it is cut off, holds Python objects, or is no NumPy file. Save it again.") from None
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}
    if not numeric:
        dtypes = listing(array.dtype for array in arrays.values())
        raise UserError(f"{path}: it holds no numbers, but other values ({dtypes}).")
    return numeric


def _check_headers(path: Path, archive: zipfile.ZipFile) -> None:
    if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise UserError(f"{path}: it unpacks to over the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Save it as .npy.")
    for name in archive.namelist():
        if name.endswith(".npy"):
            with archive.open(name) as file:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, _, _ = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, _, _ = np.lib.format.read_array_header_2_0(file)
            _check_frame_size(f"{path}[{name.removesuffix('.npy')}]", shape)
