import zipfile
from pathlib import Path

import numpy as np
import pytest

from reprise.core.errors import UserError
from reprise.data.array_files import read_arrays


@pytest.mark.parametrize("shape", [(2, 9000, 9000), (1, 2, 9000, 9000, 3)])
def test_frames_past_the_pixel_limit_are_refused_from_the_header(shape):
    np.lib.format.open_memmap("a.npy", "w+", np.uint8, shape)  # a sparse file
    with zipfile.ZipFile("a.npz", "w") as archive, open("a.npy", "rb") as file:
        archive.writestr("clips.npy", file.read(200))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(UserError, match="over the limit of 80,000,000 pixels"):
            read_arrays(Path(name))


def test_many_small_frames_are_within_the_limit():
    np.lib.format.open_memmap("a.npy", "w+", np.uint8, (10_000, 20, 64, 64))
    assert read_arrays(Path("a.npy"))[""].shape == (10_000, 20, 64, 64)
