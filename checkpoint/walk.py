"""Goes through everything that an object refers to, in an order that is the same in every process."""

import collections
import functools
import itertools
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import values
from .keras_internals import BOOKKEEPING_ATTRIBUTES

MAX_OBJECTS = 200_000
MAX_ITEMS = 2_000  # of one container; more than this are data, and not the parts of a model
# Packages whose objects hold no training state, or far too much else. `TRAVERSED_MODULES` are the exceptions.
SKIPPED_PACKAGES = {
    *("jax", "jaxlib", "reprise", "tensorflow", "torch"),
    *("PIL", "h5py", "numpy", "pandas", "scipy"),
    *("IPython", "_pytest", "absl", "ipykernel", "matplotlib", "pytest", "tensorboard", "tqdm"),
}
TRAVERSED_MODULES = (
    "reprise.models",
    "tensorflow.python.data.ops",
    "tensorflow.python.module",
    "tensorflow.python.ops.stateful_random_ops",
    "torch.nn.modules",
    "torch.utils.data",
)
CLASS_NOTES = ("__doc__", "__module__", "__firstlineno__", "__annotations__", "__static_attributes__")
Children = Iterator[tuple[str | int, Any]]


def walk(roots: Mapping[str, Any], is_leaf: Callable[[Any], bool]) -> Iterator[tuple[str, Any]]:
    """Yields each object once, with the shortest way to it, such as `model.optimizers.generator`.

    It follows attributes, items, what functions close over, and the globals that the user's own functions name.
    Plain values, and whatever `is_leaf`, are yielded but not entered.
    """
    queue = collections.deque(roots.items())
    seen: dict[int, Any] = {}  # holds the objects too, so that no other gets the id of a short-lived one
    while queue and len(seen) < MAX_OBJECTS:
        path, value = queue.popleft()
        if type(value) in values.ATOMS:
            yield path, value
        elif id(value) not in seen:
            seen[id(value)] = value
            yield path, value
            if not is_leaf(value) and not values.is_plain(value):
                queue.extend((f"{path}.{key}", child) for key, child in _children(value))


def is_traversable(value: Any) -> bool:
    """Whether an object's attributes are worth looking at."""
    if isinstance(value, types.SimpleNamespace):
        return True
    package = values.package_of(value)
    if package in SKIPPED_PACKAGES:
        return type(value).__module__.startswith(TRAVERSED_MODULES)
    return package not in sys.stdlib_module_names and not isinstance(value, type)


def attributes_of(value: Any) -> dict[str, Any]:
    """An object's own attributes, without calling any property."""
    found = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    return found


def items_of(container: Any) -> Children:
    """Keys other than text may differ between processes, as ids do, so their items go by position."""
    items = list(itertools.islice(container.items() if isinstance(container, Mapping) else container, MAX_ITEMS))
    if isinstance(container, Mapping):
        return ((key if isinstance(key, str) else index, item) for index, (key, item) in enumerate(items))
    if isinstance(container, set | frozenset):
        items.sort(key=lambda item: (type(item).__name__, str(getattr(item, "name", ""))))
    return enumerate(items)


def _children(value: Any) -> Children:
    if isinstance(value, (*values.CONTAINERS, frozenset)):
        yield from items_of(value)
    elif isinstance(value, types.MethodType):
        yield from {"self": value.__self__, "function": value.__func__}.items()
    elif isinstance(value, functools.partial):
        yield from {"function": value.func, "args": value.args, "keywords": value.keywords}.items()
    elif isinstance(value, types.FunctionType):
        yield from _names_in(value)
    elif isinstance(value, types.GeneratorType):
        if value.gi_frame:
            yield from sorted(dict(value.gi_frame.f_locals).items())
            yield from _globals_named(value.gi_code, value.gi_frame.f_globals)
    elif hasattr(type(value), "python_function"):  # a `tf.function`
        yield "function", value.python_function
    elif is_traversable(value):
        attributes = attributes_of(value)
        yield from ((name, attributes[name]) for name in sorted(attributes) if not BOOKKEEPING_ATTRIBUTES.match(name))
        yield from _members_of_users_classes(value)


def _members_of_users_classes(value: Any) -> Children:
    for kind in type(value).__mro__:
        if not _is_foreign(str(kind.__module__).partition(".")[0]):
            members = vars(kind)
            yield from ((name, members[name]) for name in sorted(members) if name not in CLASS_NOTES)


def _names_in(function: types.FunctionType) -> Children:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not yet assigned
            continue
    if is_users_own(function.__globals__):
        yield "defaults", (function.__defaults__, function.__kwdefaults__)
    yield from _globals_named(code, function.__globals__)


def _globals_named(code: types.CodeType, namespace: dict[str, Any]) -> Children:
    names = sorted(names_used_by(code)) if is_users_own(namespace) else []
    for name in names:
        value = namespace.get(name)
        if isinstance(value, types.ModuleType) and is_users_own(vars(value)):
            yield from ((f"{name}.{member}", vars(value)[member]) for member in names if member in vars(value))
        elif value is not None:
            yield name, value


@functools.lru_cache(maxsize=4096)
def names_used_by(code: types.CodeType) -> frozenset[str]:
    inner = (names_used_by(constant) for constant in code.co_consts if isinstance(constant, types.CodeType))
    return frozenset(code.co_names).union(*inner)


def is_users_own(namespace: dict[str, Any]) -> bool:
    """Whether a module, given by its globals, is a script, a notebook or another file that is no installed library."""
    package = str(namespace.get("__name__")).partition(".")[0]
    is_installed = "-packages" in str(namespace.get("__file__"))
    return not is_installed and not _is_foreign(package)


def _is_foreign(package: str) -> bool:
    return package in SKIPPED_PACKAGES or package in sys.stdlib_module_names or package == "keras"
