"""Takes and puts back the states of random generators: Python's, NumPy's and PyTorch's. `==` compares the states."""

import random
import sys
from typing import Any

import numpy as np

from . import values


def global_generators() -> dict[str, Any]:
    """PyTorch's count on every backend once it is loaded, since a `DataLoader` shuffles by them."""
    generators: dict[str, Any] = {"python": random, "numpy": np.random}
    if context := sys.modules.get("tensorflow.python.eager.context"):
        # It gives each eager operation its seed, once `tf.random.set_seed` has made it.
        generators["tensorflow"] = getattr(context.context_safe(), "_rng", None)
    # NumPy seeds a new generator from the system, unless `reprise run` has put a seeded source in its place.
    generators["numpy.seeds"] = getattr(getattr(np.random.bit_generator, "randbits", None), "__self__", None)
    generators = {name: one for name, one in generators.items() if one in (random, np.random) or is_generator(one)}
    if torch := sys.modules.get("torch"):
        generators["torch"] = torch.default_generator
        if torch.cuda.is_initialized():
            generators |= {f"torch.cuda.{number}": one for number, one in enumerate(torch.cuda.default_generators)}
    return generators


def is_generator(value: Any) -> bool:
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return isinstance(value, np.random.RandomState | np.random.Generator) or _is_torchs(value)


def get_state(generator: Any) -> Any:
    """Long rows of words are kept as hexadecimal text. An input's record has one for each epoch."""
    if generator is random or isinstance(generator, random.Random):
        version, words, gauss = generator.getstate()
        return version, _to_hex(words), gauss
    if generator is np.random or isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
        if state["bit_generator"] != "MT19937":
            return _without_arrays(state)
        return "MT19937", _to_hex(state["state"]["key"]), state["state"]["pos"], state["has_gauss"], state["gauss"]
    if _is_torchs(generator):
        return generator.get_state().numpy().tobytes().hex()
    return _without_arrays(generator.bit_generator.state)


def set_state(generator: Any, state: Any) -> None:
    if generator is random or isinstance(generator, random.Random):
        version, words, gauss = state
        generator.setstate((version, tuple(_from_hex(words).tolist()), gauss))
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        if isinstance(state, tuple):
            state = (state[0], _from_hex(state[1]), *state[2:])
        generator.set_state(state)
    elif _is_torchs(generator):
        generator.set_state(sys.modules["torch"].from_numpy(np.frombuffer(bytearray.fromhex(state), np.uint8)))
    else:
        generator.bit_generator.state = state


def _is_torchs(value: Any) -> bool:
    return values.package_of(value) == "torch" and type(value).__name__ == "Generator"


def _without_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _without_arrays(item) for key, item in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def _to_hex(words: Any) -> str:
    return np.asarray(words, "<u4").tobytes().hex()


def _from_hex(text: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(text), "<u4")
