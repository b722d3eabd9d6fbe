"""Plain values: numbers, text, arrays, tensors and containers of them. Tells, compares, copies and rebuilds them."""

import collections
import hashlib
import itertools
import math
import sys
from collections.abc import Collection
from typing import Any

import keras
import numpy as np

ATOMS = (type(None), bool, int, float, str, bytes)
SEQUENCES = {"list": list, "tuple": tuple, "set": set, "deque": collections.deque}
MAPPINGS = {"dict": dict, "Counter": collections.Counter, "OrderedDict": collections.OrderedDict}
CONTAINERS = (*SEQUENCES.values(), dict)
# Of anything larger, only so many items or bytes, evenly spaced, are looked at.
SAMPLED_ITEMS = 1000
SAMPLED_BYTES = 2**22
MAX_DEPTH = 20  # which also ends a container that holds itself


def package_of(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def inherits_from(value: Any, module: str) -> bool:
    """Whether its class or a base of it is defined in a module or package, which need not be imported for this."""
    return any(str(base.__module__).startswith(module) for base in type(value).__mro__)


def is_tensor(value: Any) -> bool:
    """Whether it is a backend's tensor of numbers that has a value now, as opposed to a variable or a symbol."""
    name = type(value).__name__
    if name == "EagerTensor":
        return value.dtype.is_numeric or value.dtype.is_bool
    if package_of(value) == "torch":
        return name == "Tensor" and not value.is_sparse
    return name == "ArrayImpl" and not value.is_deleted() and "key" not in str(value.dtype)


def to_array(value: Any) -> np.ndarray:
    """A DataLoader's tensors are PyTorch's on every backend."""
    if package_of(value) == "torch" and keras.config.backend() != "torch":
        value = value.detach().cpu()
    return np.asarray(keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value)


def is_plain(value: Any, depth: int = 0) -> bool:
    """Whether `pack` can keep it. Only the outermost container may be of a subclass: it is refilled, not rebuilt."""
    if type(value) in ATOMS or is_tensor(value):
        return True
    if isinstance(value, np.ndarray | np.generic):
        return not value.dtype.hasobject
    if not isinstance(value, CONTAINERS) or depth > MAX_DEPTH:
        return False
    if (depth or isinstance(value, tuple)) and type(value) not in (*SEQUENCES.values(), *MAPPINGS.values()):
        return False
    return all(is_plain(item, depth + 1) for item in _sample(value))


def pack(value: Any) -> Any:
    """A copy of a plain value in what a checkpoint can hold. Each container and tensor becomes a (kind, content)."""
    if type(value) in ATOMS or isinstance(value, np.generic):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return np.array(value)
    if is_tensor(value):
        return "tensor", np.array(to_array(value))
    name = type(value).__name__
    if isinstance(value, dict):
        return name if name in MAPPINGS else "dict", [[pack(key), pack(item)] for key, item in list(value.items())]
    for name, kind in SEQUENCES.items():
        if isinstance(value, kind):
            return name, [pack(item) for item in list(value)]
    raise TypeError(f"A {name} is no plain value.")


def unpack(packed: Any) -> Any:
    if not isinstance(packed, tuple):
        return packed.copy() if isinstance(packed, np.ndarray) else packed
    kind, content = packed
    if kind == "tensor":
        return keras.ops.convert_to_tensor(content.copy(), dtype=content.dtype.name)
    if kind in MAPPINGS:
        return MAPPINGS[kind]({unpack(key): unpack(item) for key, item in content})
    return SEQUENCES[kind](map(unpack, content))


def refill(target: Any, value: Any) -> bool:
    """Gives a container another's content, so that all who refer to it see that. False if it cannot.

    Arrays are not refilled: one that training only replaced may be the user's data, or have other attributes' views.
    """
    for kind, fill in ((dict, "update"), (set, "update"), (list, "extend"), (collections.deque, "extend")):
        if isinstance(target, kind) and isinstance(value, kind):
            target.clear()
            getattr(target, fill)(value)
            return True
    return False


def copy_of(value: Any) -> Any:
    """A copy of logs or of what `get_state` gave, with arrays in place of tensors and variables."""
    if isinstance(value, (*ATOMS, np.generic)):
        return value
    if hasattr(value, "__array__"):
        return np.array(to_array(value))
    if isinstance(value, dict):
        return {key: copy_of(item) for key, item in value.items()}
    for kind in (list, tuple, set):
        if isinstance(value, kind):
            return kind(map(copy_of, value))
    raise TypeError(
        "A callback's state may hold None, numbers, text, arrays, lists, tuples, sets and dicts. "
        f"Received a {type(value).__name__}."
    )


def digest(value: Any) -> str:
    """Tells values apart, quickly whatever their size. It is the same in every process only for plain ones."""
    return hashlib.sha256(_content(value, 0)).hexdigest()[:16]


def size_of(value: Any) -> float:
    """Roughly the bytes that a plain value takes."""
    if isinstance(value, CONTAINERS):
        sample = _sample(value)
        return sum(map(size_of, sample)) * len(value) / max(len(sample), 1)
    if is_tensor(value):
        return 4 * math.prod(value.shape)
    return value.nbytes if isinstance(value, np.ndarray) else sys.getsizeof(value)


def _content(value: Any, depth: int) -> bytes:
    if isinstance(value, ATOMS):
        return repr(value).encode()
    if isinstance(value, CONTAINERS) and depth <= MAX_DEPTH:
        parts = [hashlib.sha256(_content(item, depth + 1)).digest() for item in _sample(value)]
        return b"%d:" % len(value) + b"".join(sorted(parts) if isinstance(value, set) else parts)
    if package_of(value) == "pandas" and hasattr(value, "iloc"):
        rows = value.iloc[:: len(value) // SAMPLED_ITEMS + 1]
        return _content([len(value), rows.index.to_numpy(), rows.to_numpy()], depth + 1)
    if isinstance(value, np.ndarray | np.generic) or is_tensor(value) or type(value).__name__ == "EagerTensor":
        return _array_content(value, depth)
    return b"%d" % id(value)


def _array_content(value: Any, depth: int) -> bytes:
    shape = tuple(value.shape)
    if shape and shape[0]:
        value = value[:: 4 * math.prod(shape) // SAMPLED_BYTES + 1]
    array = np.asarray(value.numpy()) if type(value).__name__ == "EagerTensor" else to_array(value)
    content = _content(array.ravel().tolist(), depth + 1) if array.dtype.hasobject else array.tobytes()
    return repr(shape).encode() + content


def _sample(container: Collection[Any]) -> list[Any]:
    """A dict's items come as (key, value). The list is made in one go, as another thread may be adding to it."""
    items = container.items() if isinstance(container, dict) else container
    return list(itertools.islice(items, 0, None, len(container) // SAMPLED_ITEMS + 1))
