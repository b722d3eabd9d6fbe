import hashlib
import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from reprise.checkpoint import format
from reprise.checkpoint.format import DamagedCheckpoint
from reprise.checkpoint.store import read_checkpoint, write_checkpoint
from reprise.core.errors import UserError

PATH = Path("one.ckpt")
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
leaves |= st.sets(st.integers(0, 3))
leaves |= arrays(st.sampled_from(["float32", "int64", "bool", "float16"]), array_shapes(min_dims=0, min_side=0))
states = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


def read(path):
    with path.open("rb") as file:
        reader = format.Reader(file, path)
        return reader.version, reader.state()


def write_with_right_checksum(members, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        archive.comment = bytes(64)
        for name, member in members.items():
            archive.writestr(name, member)
    body = content.getvalue()[:-64]
    PATH.write_bytes(body + hashlib.sha256(body).hexdigest().encode())


def manifest(value, step=1, version=1):
    return {"manifest.json": json.dumps({"format_version": version, "state": {"dict": [["step", step], ["x", value]]}})}


def npy(shape):
    content = io.BytesIO()
    np.lib.format.write_array_header_1_0(content, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return {"0.npy": content.getvalue() + bytes(4)}


@given(states)
def test_a_state_comes_back_with_its_types(state):
    format.write(PATH, 7, {"step": 1, "state": state})
    with np.printoptions(floatmode="unique"):
        assert repr(read(PATH)) == repr((7, {"step": 1, "state": state}))


@pytest.mark.parametrize(
    "dtype",
    [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ">f4", "complex64", "U3", "M8[s]", "i2,f4"],
)
def test_arrays_of_any_dtype_size_and_layout_come_back(dtype):
    large = (np.arange(1500 * 1500) % 13).astype(dtype).reshape(1500, 1500)
    saved = [large, large.T, large[::2, 1:], large[:2, :3].T, large[0, 1, ...], large[0, 1]]
    format.write(PATH, 1, {"step": 1, "arrays": saved})
    for before, after in zip(saved, read(PATH)[1]["arrays"], strict=True):
        assert (type(after), after.dtype, after.shape) == (type(before), before.dtype, before.shape)
        assert after.tobytes() == before.tobytes()


def test_writing_and_reading_make_no_second_copy():
    weights = np.ones(2**23, np.float32)
    tracemalloc.start()
    try:
        format.write(PATH, 1, {"step": 1, "weights": weights})
        assert tracemalloc.get_traced_memory()[1] < 0.1 * weights.nbytes
        read(PATH)
        assert tracemalloc.get_traced_memory()[1] < 1.1 * weights.nbytes
    finally:
        tracemalloc.stop()


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_any_changed_byte_or_cut_is_noticed(share, change, cut):
    write_checkpoint(PATH, {"step": 1, "weights": np.arange(50.0)})
    content = bytearray(PATH.read_bytes())
    place = int(share * len(content))
    content[place] ^= change
    PATH.write_bytes(content[:place] if cut else content)
    with pytest.raises(DamagedCheckpoint):
        read_checkpoint(PATH)


@pytest.mark.parametrize(
    "members",
    [
        {},
        {"manifest.json": "{"},
        {"manifest.json": "[" * 100_000},
        manifest(0, step="1"),
        manifest(0, version="1"),
        manifest({"pickle": [0, "float32"]}) | npy((1,)),
        manifest({"array": [1, "float32"]}) | npy((1,)),
        manifest({"array": [0, "float32"]}) | npy((2**40,)),
        manifest([{"array": [0, "float32"]}] * 2) | npy((1,)),
        manifest({"dict": [[[], 1]]}),
    ],
)
def test_malformed_content_under_a_right_checksum_gets_a_message(members):
    write_with_right_checksum(members)
    with pytest.raises(DamagedCheckpoint, match=r"one\.ckpt is not laid out as a checkpoint"):
        read_checkpoint(PATH)


def test_a_compressed_file_is_refused():
    write_with_right_checksum(manifest(0), zipfile.ZIP_DEFLATED)
    with pytest.raises(DamagedCheckpoint, match="is compressed"):
        read_checkpoint(PATH)


def test_a_newer_format_is_refused_and_not_taken_for_damaged():
    write_with_right_checksum(manifest({"a later tag": 0}, version=99))
    with pytest.raises(UserError, match=r"one\.ckpt has format version 99.*Upgrade"):
        read_checkpoint(PATH)


@pytest.mark.parametrize("value", [range(3), np.array([None])])
def test_nothing_is_pickled(value):
    with pytest.raises(TypeError, match=r"Received (a range|an array of Python objects)"):
        write_checkpoint(PATH, {"step": 1, "state": value})
    assert not PATH.exists()
