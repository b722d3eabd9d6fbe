"""Finds every variable and generator that training depends on, takes their values, and puts them back."""

import itertools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import keras
import numpy as np

from ..core.errors import UserError
from ..core.heap import release_freed_memory
from . import generators, keras_internals, values
from .backends.base import Backend
from .state import SavedVariable, SavedVariables
from .walk import walk

Named = list[tuple[str, Any]]  # variables, each with a name that messages can show
Pairs = list[tuple[Any, np.ndarray]]  # variables, each with the values to give it
ANY_OPTIMIZER = "Optimizer"  # stands for the class where a checkpoint does not know it
RELEASE_EVERY_BYTES = 2**24


@dataclass
class Found:
    """The live counterpart of `SavedVariables`.

    Attributes:
        optimizers: Every one that was found, wherever it is kept.
        unsavable: The names of variables that hold no numbers.
    """

    model: Named
    optimizer: Named
    loss_scale: Named
    metrics: Named
    global_seed: Named
    others: Named = field(default_factory=list)
    objects: dict[str, Any] = field(default_factory=dict)
    optimizers: dict[str, keras.Optimizer] = field(default_factory=dict)
    unsavable: list[str] = field(default_factory=list)


def find(backend: Backend, roots: Mapping[str, Any], left_out: Collection[int] = ()) -> Found:
    """Walks from the roots, and adds what the traced step captures that no walk leads to.

    Args:
        left_out: The identities of variables and generators that are kept elsewhere.
    """
    found = _listed_by_keras(backend.model)
    listed = (found.model, found.optimizer, found.loss_scale, found.metrics, found.global_seed)
    known = {backend.identity(variable) for _, variable in itertools.chain(*listed)} | set(left_out)

    def add(name: str, variable: Any) -> None:
        if backend.identity(variable) not in known:
            known.add(backend.identity(variable))
            if _holds_numbers(variable):
                found.others.append((name, variable))
            else:
                found.unsavable.append(f"{variable.name} ({_dtype(variable)})")

    for path, value in walk(roots, lambda value: backend.is_variable(value) or _has_state_accessors(value)):
        if backend.is_variable(value):
            add(path, value)
        elif isinstance(value, keras.Optimizer):
            found.optimizers[path] = value
        elif _has_state_accessors(value) and id(value) not in known:
            found.objects[path] = value
        elif hasattr(type(value), "named_buffers"):  # a PyTorch module, such as its batch norm
            for name, buffer in value.named_buffers(recurse=False):
                add(f"{path}.{name}", buffer)
    for variable in backend.traced_step().variables:
        add(f"step.{_without_numbers(variable.name)}", variable)
    return found


def capture(backend: Backend, found: Found, compiled_rates: dict[str, float]) -> SavedVariables:
    """Every worker must call it."""

    def read(named: Named, per_replica: bool = True) -> list[SavedVariable]:
        rows = backend.read([variable for _, variable in named], per_replica)
        return [
            SavedVariable(name, bool(getattr(variable, "trainable", False)), value)
            for (name, variable), value in zip(named, rows, strict=True)
        ]

    return SavedVariables(
        replicas=backend.num_replicas,
        model=read(found.model),
        optimizer=read(found.optimizer, per_replica=False),
        loss_scale=read(found.loss_scale, per_replica=False),
        metrics=read(found.metrics),
        global_seed=read(found.global_seed),
        others=read(found.others),
        objects={path: _state_of(value) for path, value in found.objects.items()},
        random_ops=backend.random_state(),
        compiled_rates=compiled_rates,
    )


def is_finite(saved: SavedVariables) -> bool:
    """A NaN or an infinity shows in an array's extremes, which take no memory to find."""
    weights = (one.values for one in saved.model if one.trainable and one.values.size)
    return all(np.isfinite(array.min()) and np.isfinite(array.max()) for array in weights)


def lacks_variables(found: Found, saved: SavedVariables) -> bool:
    """Whether the checkpoint has variables that are yet to be made, as an optimizer's are on its first step."""
    groups = ("model", "optimizer", "loss_scale", "metrics", "others")
    return any(len(getattr(found, group)) < len(getattr(saved, group) or ()) for group in groups)


def restore(backend: Backend, found: Found, saved: SavedVariables, source: object) -> list[str]:
    """Returns the names of what was saved and has no place now. Another model's checkpoint changes nothing."""
    pairs = _pair_in_order("model", found.model, saved.model, source, _is_same_weight_name)
    pairs += _pair_in_order("optimizer", found.optimizer, saved.optimizer, source, _is_same_optimizer)
    # Loss scaling comes and goes with the precision, and metrics may appear only once validation has run.
    for group in ("loss_scale", "metrics", "global_seed"):
        pairs += _pair_by(_name_and_kind, getattr(found, group), getattr(saved, group))[0]
    by_path, variables, entries = _pair_by(_path_and_kind, found.others, saved.others or [])
    # Paths can hold numbered names, which differ once a notebook has made a second `dense`.
    by_kind, _, entries = _pair_by(_name_and_kind, variables, entries)
    _write(backend, pairs + by_path + by_kind)
    backend.set_random_state(saved.random_ops)
    for path in saved.objects.keys() & found.objects.keys():
        _set_state(found.objects[path], saved.objects[path])
    return [entry.name for entry in entries] + sorted(saved.objects.keys() - found.objects.keys())


def restore_model(backend: Backend, saved: SavedVariables, source: object) -> None:
    """Puts back the model's own variables, and no others. Counters and seeds have other integers on each backend."""
    named = _listed_by_keras(backend.model).model
    entries = list(saved.model)
    for place, ((_, variable), entry) in enumerate(zip(named, saved.model, strict=False)):
        if entry.values.dtype.kind in "iu" and "int" in _dtype(variable):
            entries[place] = replace(entry, values=entry.values.astype(_dtype(variable)))
    _write(backend, _pair_in_order("model", named, entries, source, _is_same_weight_name))


def _write(backend: Backend, pairs: Pairs) -> None:
    """A variable gets a new buffer and frees its old one. Left in the heap, those add up to a copy of the state."""
    written = 0
    for variable, rows in pairs:
        backend.write(variable, rows)
        written += rows.nbytes
        if written >= RELEASE_EVERY_BYTES:
            release_freed_memory()
            written = 0


def _listed_by_keras(model: keras.Model) -> Found:
    """The variables of a model and of its layers' public attributes, which is the order that checkpoints keep."""
    attributes = [item for layer in keras_internals.all_layers(model) for item in _public_attributes(layer)]
    found = Found([(variable.path, variable) for variable in model.variables], [], [], [], [])
    for item in attributes:
        if values.package_of(item) == "tensorflow":
            variable = item.state if type(item).__name__ == "Generator" else item
            if hasattr(variable, "assign_add") and _holds_numbers(variable):
                found.model.append((variable.name, variable))
    candidates = [getattr(model, "optimizer", None), *attributes]
    for outer in {id(item): item for item in candidates if isinstance(item, keras.Optimizer)}.values():
        inner = getattr(outer, "inner_optimizer", outer)
        own = {id(variable) for variable in inner.variables}
        found.optimizer += [(f"{variable.path} of {type(inner).__name__}", variable) for variable in inner.variables]
        scaling = (variable for variable in outer.variables if id(variable) not in own)
        found.loss_scale += [(f"{variable.path} of LossScaleOptimizer", variable) for variable in scaling]
    for metric in keras_internals.each_metric(model):
        found.metrics += [(f"{metric.name}/{variable.name}", variable) for variable in metric.variables]
    if (seed := keras_internals.global_seed_state()) is not None:
        found.global_seed.append(("state", seed))
    return found


def _public_attributes(layer: keras.Layer) -> list[Any]:
    public = [value for name, value in vars(layer).items() if not name.startswith("_")]
    return [item for value in public for item in (value if isinstance(value, list | tuple) else [value])]


def _has_state_accessors(value: Any) -> bool:
    """A generator, or one of PyTorch's optimizers or schedulers."""
    return generators.is_generator(value) or values.inherits_from(value, "torch.optim")


def _state_of(value: Any) -> Any:
    return generators.get_state(value) if generators.is_generator(value) else values.pack(value.state_dict())


def _set_state(value: Any, state: Any) -> None:
    if generators.is_generator(value):
        generators.set_state(value, state)
    else:
        value.load_state_dict(values.unpack(state))


def _pair_in_order(
    group: str, variables: Named, entries: list[SavedVariable], source: object, same_kind: Callable[[str, str], bool]
) -> Pairs:
    for ours, entry in itertools.zip_longest(variables, entries):
        theirs = None if entry is None else (entry.name, entry.values[0])
        if ours is None or theirs is None or _kind(ours[1]) != _kind(theirs[1]) or not same_kind(ours[0], theirs[0]):
            raise UserError(
                f"{source} belongs to another {group}: it has {_describe(theirs)} where this one has "
                f"{_describe(ours)}. Build the same {group}, or train in another folder."
            )
    return [(variable, entry.values) for (_, variable), entry in zip(variables, entries, strict=True)]


def _is_same_weight_name(ours: str, theirs: str) -> bool:
    return _without_numbers(ours.rpartition("/")[2]) == _without_numbers(theirs.rpartition("/")[2])


def _is_same_optimizer(ours: str, theirs: str) -> bool:
    return theirs.rpartition(" of ")[2] in (ours.rpartition(" of ")[2], ANY_OPTIMIZER)


def _pair_by(
    key: Callable[[str, Any], str], variables: Named, entries: list[SavedVariable]
) -> tuple[Pairs, Named, list[SavedVariable]]:
    """Pairs those with equal keys, in order. Also returns the variables and the entries that are left over."""
    waiting: dict[str, list[SavedVariable]] = {}
    for entry in entries:
        waiting.setdefault(key(entry.name, entry.values[0]), []).append(entry)
    pairs: Pairs = []
    unpaired: Named = []
    for name, variable in variables:
        if matches := waiting.get(key(name, variable)):
            pairs.append((variable, matches.pop(0).values))
        else:
            unpaired.append((name, variable))
    return pairs, unpaired, list(itertools.chain(*waiting.values()))


def _path_and_kind(name: str, value: Any) -> str:
    return f"{name} {_kind(value)}"


def _name_and_kind(name: str, value: Any) -> str:
    return f"{_without_numbers(name)} {_kind(value)}"


def _without_numbers(name: str) -> str:
    return re.sub(r"[_:][0-9]+", "", name)


def _kind(value: Any) -> str:
    return f"{tuple(value.shape)} {_dtype(value)}"


def _dtype(value: Any) -> str:
    return getattr(value.dtype, "name", str(value.dtype)).removeprefix("torch.")


def _holds_numbers(variable: Any) -> bool:
    has_shape = getattr(variable.shape, "rank", 0) is not None and None not in tuple(variable.shape)
    return has_shape and _dtype(variable) not in ("string", "variant", "resource")


def _describe(named: tuple[str, Any] | None) -> str:
    return "no further variable" if named is None else _path_and_kind(*named)
