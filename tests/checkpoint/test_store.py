from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from reprise.checkpoint import store as checkpoint_store
from reprise.checkpoint.store import DamagedCheckpoint, read_checkpoint, write_checkpoint
from reprise.core.errors import UserError

PATH = Path("one.ckpt")
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
leaves |= arrays(st.sampled_from(["float32", "int64", "bool", "float16"]), array_shapes(min_dims=0, min_side=0))
states = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


@given(states)
def test_a_state_comes_back_with_its_types(state):
    write_checkpoint(PATH, {"state": state})
    with np.printoptions(floatmode="unique"):
        assert repr(read_checkpoint(PATH).state) == repr({"state": state})


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_any_changed_byte_or_cut_is_noticed(share, change, cut):
    write_checkpoint(PATH, {"weights": np.arange(50.0)})
    content = bytearray(PATH.read_bytes())
    place = int(share * len(content))
    content[place] ^= change
    PATH.write_bytes(content[:place] if cut else content)
    with pytest.raises(DamagedCheckpoint):
        read_checkpoint(PATH)


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoint_store, "FORMAT_VERSION", 99)
        write_checkpoint(PATH, {})
    with pytest.raises(UserError, match=r"format version 99.*Upgrade"):
        read_checkpoint(PATH)


def test_nothing_is_pickled():
    with pytest.raises(TypeError, match="Received a set"):
        write_checkpoint(PATH, {"state": {1}})
    assert not PATH.exists()
