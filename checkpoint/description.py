"""What a fit is, in words and digests that are the same in every process: its model, loss, data and settings."""

import ast
import functools
import inspect
import linecache
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import keras

from . import examples, keras_internals, learning_rates, values
from .backends import backend_of
from .backends.base import Backend
from .input_source import is_stream
from .keras_internals import RunningFit
from .memory import PerObject
from .walk import walk

Facts = dict[str, str]  # each value under words that a message can show
Pairs = Iterator[tuple[str, str]]
NOT_DESCRIBED = {"name", "dtype", "seed"}  # a run may change its precision, and a seed may be drawn
METHODS = ("call", "__call__", "forward", "compute_loss", "train_step")
MAX_SHOWN = 60  # characters of a value; a longer one is digested
_unset: PerObject[dict[str, Any]] = PerObject()  # by layer, the arguments that `build` may have filled in since
_data: PerObject[tuple[Facts, str]] = PerObject()  # by fit, and by stream


@dataclass(frozen=True)
class Description:
    """The names of these fields are the names in `fit.json`.

    Attributes:
        fixed: What a rerun must not change.
        settings: What it may change.
        weights: A digest of the first weights, or None for a model that is not yet built.
        order: A digest of the order of the examples.
    """

    fixed: Facts = field(default_factory=dict)
    settings: Facts = field(default_factory=dict)
    weights: str | None = None
    order: str | None = None


def changes(before: Facts, now: Facts) -> dict[str, str]:
    """A phrase for each fact that differs. A fact that one side lacks, as an unbuilt model does, is unknown."""
    names = [] if before == now else [name for name in now if before.get(name, now[name]) != now[name]]
    return {name: f"{name} was {before[name]} and is now {now[name]}" for name in names}


def describe(fit: RunningFit, backend: Backend) -> Description:
    """A task's run has no description: its `config.json` says what it is, and the runner checks that."""
    if fit.is_task:
        return Description()
    model = fit.model
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    settings = {"initial_epoch": str(fit.initial_epoch)}
    if isinstance(optimizer, keras.Optimizer):
        settings["the learning rate"] = _show(learning_rates.note_compiled(backend, optimizer))
        settings |= {name: _show(value) for name, value in optimizer_settings(optimizer)}
    is_built = all(layer.built for layer in keras_internals.sublayers(model))
    weights = values.digest([values.digest(backend.peek(weight)) for weight in model.weights]) if is_built else None
    return Description(fixed_facts(fit), settings, weights, _describe_data(fit)[1])


def fixed_facts(fit: RunningFit) -> Facts:
    if fit.is_task:
        return {}
    model = fit.model
    facts = dict(_describe_layer(model, "the model"))
    facts |= _describe_value(model.loss, "the loss")
    facts |= _describe_value(keras_internals.loss_weights(model), "`loss_weights`")
    facts["`class_weight`"] = _show(fit.class_weight)
    facts["the optimizer"] = type(getattr(model.optimizer, "inner_optimizer", model.optimizer)).__name__
    if (seed := keras_internals.random_seed()) is not None:
        facts["the seed"] = str(seed)
    return facts | _describe_data(fit)[0]


def optimizer_settings(optimizer: keras.Optimizer) -> list[tuple[str, object]]:
    """Its numbers, and those of its schedule."""
    rate = keras_internals.learning_rate_of(optimizer)
    owners = [getattr(optimizer, "inner_optimizer", optimizer), *([] if isinstance(rate, keras.Variable) else [rate])]
    attributes = (item for owner in owners for item in sorted(getattr(owner, "__dict__", {}).items()))
    return [(name, value) for name, value in attributes if name[0] != "_" and type(value) in (int, float)]


def _describe_data(fit: RunningFit) -> tuple[Facts, str]:
    if (known := _data.get(fit)) is not None:
        return known
    if backend_of(fit.model).has_peers:  # each worker may have data of its own
        return {}, ""
    facts: Facts = {}
    order = ""
    if not fit.is_positioned:  # such an input is made anew for the step at which it starts
        data, order = _describe_input(fit.arrays, "training")
        facts = data | {"the batch size": str(fit.epochs.batch_size())}
        if fit.epochs.kind != "Array" and fit.epochs.adapter.num_batches:
            facts["the number of batches"] = str(fit.epochs.adapter.num_batches)
    if fit.validation is not None:
        facts |= _describe_input(list(fit.validation.values()), "validation")[0]
    return _data.set(fit, (facts, order))


def _describe_input(arrays: list[Any], part: str) -> tuple[Facts, str]:
    """Also gives a digest of the order. Reading changes a stream, so the first sight of one counts."""
    x = arrays[0]
    if not is_stream(x):
        content, order = examples.summarize([keras.tree.flatten(arrays)])
        return {f"the {part} data": content}, order
    if (known := _data.get(x)) is None:
        parts = list(walk({"input": x}, lambda part: isinstance(part, keras.Model | keras.callbacks.Callback)))
        content, order = examples.summarize(examples.data_in_parts(parts))
        numbers = [one for path, one in parts if type(one) in (int, float) and "._seed" not in path]
        facts = {"data": content}
        if words := [_vocabulary(one) for _, one in parts if isinstance(one, keras.Layer) and _vocabulary(one)]:
            facts["input's vocabulary"] = _show(words)
        known = _data.set(x, (facts, values.digest([order, numbers])))
    return {f"the {part} {name}": fact for name, fact in known[0].items()}, known[1]


def _describe_layer(layer: Any, place: str) -> Pairs:
    """A layer goes by its place, such as 2.1, since its name has a number that depends on what was made before it."""
    kind = type(layer).__name__
    yield place, kind
    owner = f"{place}'s" if place == "the model" else f"{place} ({kind}):"
    yield f"{owner} trainable", str(getattr(layer, "trainable", True))
    yield from _describe_config(layer, owner)
    if vocabulary := _vocabulary(layer):
        yield f"{owner} vocabulary", vocabulary
    if not isinstance(layer, keras.Layer):  # an operation, such as `keras.ops.relu`
        return
    parts = getattr(layer, "operations", None) or keras_internals.sublayers(layer)
    if layer.built or isinstance(layer, keras.Sequential):
        yield f"{owner} number of layers", str(len(parts))
    if wiring := keras_internals.wiring(layer):
        yield f"{owner} wiring", values.digest(wiring)
    for number, part in enumerate(parts, 1):
        yield from _describe_layer(part, f"layer {number}" if place == "the model" else f"{place}.{number}")


def _config_of(owner: Any) -> dict[str, Any]:
    """With functions in place of their serialized forms, which name files and depend on Python's version."""
    attributes = {name: one for name, one in getattr(owner, "__dict__", {}).items() if name[0] != "_"}
    if isinstance(owner, keras.layers.Lambda):
        return {"function": owner.function, "arguments": owner.arguments}
    if isinstance(owner, keras.layers.TorchModuleWrapper):
        return {"torch module": repr(owner.module)}
    if isinstance(owner, keras.Sequential | keras.Function):  # its layers are all that it is
        return {}
    try:
        config = owner.get_config()
    except Exception:  # a class of the user's need not have one
        config = {name: one for name, one in attributes.items() if type(one) is float}
    if not getattr(owner, "built", True):
        _unset.set(owner, {name: one for name, one in config.items() if one is None or name == "axis"})
    functions = {name: one for name, one in attributes.items() if name in config and inspect.isfunction(one)}
    # Such as the one that a GAN's own `compile` is given.
    losses = {name: one for name, one in attributes.items() if "loss" in name and name != "loss" and _is_loss(one)}
    return config | (_unset.get(owner) or {}) | functions | losses


def _is_loss(value: Any) -> bool:
    return isinstance(value, keras.losses.Loss) or inspect.isfunction(value)


def _describe_value(value: Any, name: str) -> Pairs:
    if isinstance(value, dict):
        kind = value.get("class_name")
        config = value.get("config") if kind else value
        yield name, _show(config if isinstance(config, str) else kind or "a dict")
        # Layers and lambdas are described from the objects themselves.
        if isinstance(config, dict) and "trainable" not in config and kind != "__lambda__":
            for key in [key for key in config if key not in NOT_DESCRIBED]:
                yield from _describe_value(config[key], f"{name} {key}")
    elif isinstance(value, functools.partial):
        yield from _describe_value([value.func, value.args, value.keywords], name)
    elif isinstance(value, types.FunctionType | types.MethodType):
        yield name, _show(value.__name__) + _code_of(value)
    elif values.is_plain(value):
        yield name, _show(value)
    elif isinstance(value, list | tuple):
        yield name, f"a list of {len(value)}"
        for number, item in enumerate(value, 1):
            yield from _describe_value(item, f"{name} {number}")
    elif not isinstance(value, keras.Layer):
        yield name, type(value).__name__
        yield from _describe_config(value, name)


def _describe_config(owner: Any, name: str) -> Pairs:
    for key, value in _config_of(owner).items():
        if key not in NOT_DESCRIBED:
            yield from _describe_value(value, f"{name} {key}")
    for method in METHODS:
        if code := _code_of(getattr(type(owner), method, None)):
            yield f"{name} `{method}`", f"a method{code}"


def _code_of(function: Any) -> str:
    """A digest of a function of the user's, without its comments and layout, and of the floats that it names."""
    function = inspect.unwrap(getattr(function, "python_function", function))
    code = getattr(function, "__code__", None)
    if code is None or "-packages" in code.co_filename or str(function.__module__).startswith(("keras.", "reprise.")):
        return ""
    nodes = _functions_in("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, [])
    parts = [part for node in nodes for part in ast.walk(node)]
    assigned = {name for part in parts if isinstance(part, ast.Global | ast.Nonlocal) for name in part.names}
    named = {name: function.__globals__.get(name) for name in code.co_names} | _closure_of(function)
    numbers = [(name, one) for name, one in sorted(named.items()) if type(one) is float and name not in assigned]
    return f" with the digest {values.digest([list(map(ast.unparse, nodes)), _show(numbers)])[:8]}"


@functools.lru_cache(maxsize=64)
def _functions_in(source: str) -> dict[int, list[ast.AST]]:
    """By their first line, which is a decorator's where there is one."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # the file has been edited since it was run
        return {}
    found: dict[int, list[ast.AST]] = {}
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            found.setdefault([*getattr(node, "decorator_list", []), node][0].lineno, []).append(node)
    return found


def _closure_of(function: types.FunctionType) -> dict[str, Any]:
    try:
        return dict(inspect.getclosurevars(function).nonlocals)
    except ValueError:  # a variable that is not yet assigned
        return {}


def _vocabulary(layer: Any) -> str | None:
    """A lookup table is no weight, so no checkpoint brings it back."""
    words = list(map(str, layer.get_vocabulary())) if hasattr(layer, "get_vocabulary") else []
    return f"{len(words):,} words with the digest {values.digest(' '.join(words))[:8]}" if words else None


def _show(value: Any) -> str:
    """Floats are rounded, since one that is computed from the data, such as a mean, depends on the order of a sum."""
    if hasattr(value, "shape"):
        value = values.to_array(value)
        value = value.tolist() if value.size <= values.SAMPLED_ITEMS else values.digest(value)
    if isinstance(value, dict):
        value = sorted(value.items(), key=str)
    if isinstance(value, list | tuple):
        text = _show(value[0]) if len(value) == 1 else f"[{', '.join(map(_show, value))}]"
    else:
        text = f"{value:.5g}" if isinstance(value, float) else str(sorted(value) if isinstance(value, set) else value)
    return text if len(text) <= MAX_SHOWN else f"{text[:24]}... with the digest {values.digest(text)[:8]}"
