"""Opens NumPy's files, without their pickles."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ..core.errors import UserError, listing

MAX_UNPACKED_BYTES = 2**32  # a .npz file is read into memory; a .npy file is mapped, and has no limit


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of numbers in a .npy or .npz file, each by a name for messages."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            arrays = {str(path): loaded}
        else:
            with loaded:
                if sum(member.file_size for member in loaded.zip.infolist()) > MAX_UNPACKED_BYTES:
                    raise UserError(
                        f"{path}: it unpacks to over the limit of {MAX_UNPACKED_BYTES >> 30} GiB. Save it as .npy."
                    )
                arrays = {f"{path}[{name}]": np.asarray(loaded[name]) for name in loaded}
    except UserError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error):
        raise UserError(f"{path}: it is cut off, holds Python objects, or is no NumPy file. Save it again.") from None
    numbers = {name: array for name, array in arrays.items() if array.dtype.kind in "biuf"}
    if not numbers:
        raise UserError(f"{path}: it holds no numbers, but {listing(array.dtype for array in arrays.values())}.")
    return numbers
