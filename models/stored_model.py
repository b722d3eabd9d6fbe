"""How a model goes into a `.keras` file and comes back: under names of its own, and with the format's version."""

import inspect
import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np

from ..core.errors import UserError, listing
from . import migrations
from .keras_internals import SelfSavingModel, read_weight_tree
from .migrations import VERSION_KEY

Weights = dict[str, keras.Variable]


class StoredModel(SelfSavingModel):
    """A model whose files do not depend on what its class, module, layers or attributes are called in the code.

    A subclass sets `stored_name` and implements `stored_weights`. Its arguments, which JSON must be able to hold, are
    stored under their own names. Changing any stored name takes a step in `migrations.py`.
    """

    stored_name: ClassVar[str]
    optimizer: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "stored_name" in vars(cls):
            keras.saving.register_keras_serializable("reprise", cls.stored_name)(cls)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        """Records the arguments for `get_config`, as JSON text, because Keras would wrap lists and dicts."""
        model = super().__new__(cls)
        names = cls._argument_names()
        given = dict(zip(names, args, strict=False)) | kwargs
        model._arguments = json.dumps({name: given[name] for name in names if name in given})
        return model

    @classmethod
    def _argument_names(cls) -> list[str]:
        _, *parameters = inspect.signature(cls.__init__).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]

    def stored_weights(self) -> Weights:
        """Every weight of the model and of its layers, under the name that it has in files."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        """Leaves out the precision, which belongs to the machine and not to the model."""
        return json.loads(self._arguments) | {VERSION_KEY: migrations.newest_version()}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Self:
        """Takes a config of any format. Keras's own arguments are not passed on, as they can name classes to make."""
        arguments = dict(config)
        version = arguments.pop(VERSION_KEY, 1)
        arguments = migrations.upgrade_arguments(cls.stored_name, arguments, version)
        return cls(**{name: arguments[name] for name in cls._argument_names() if name in arguments})

    def get_build_config(self) -> None:
        return None

    def get_compile_config(self) -> None:
        return None

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Leaves out the optimizer, whose state is in the checkpoints and would double the file."""
        optimizer = getattr(self, "optimizer", None)
        self.optimizer = None
        try:
            super().save(*args, **kwargs)
        finally:
            self.optimizer = optimizer

    def save_own_variables(self, store: Any) -> None:
        weights = self.stored_weights()
        named = {id(weight) for weight in weights.values()}
        if unnamed := [weight.path for weight in self.weights if id(weight) not in named]:
            raise ValueError(f"{type(self).__name__}.stored_weights() leaves out {listing(unnamed)}. Name them there.")
        store[VERSION_KEY] = np.array(migrations.newest_version())
        for name, weight in weights.items():
            store[name] = weight

    def load_own_variables(self, store: Any) -> None:
        """Loads the weights that fit before it reports the rest, as `load_weights(skip_mismatch=True)` expects."""
        saved = {name: np.asarray(store[name]) for name in list(store.keys())}  # older Keras gives HDF5 datasets
        version = int(saved.pop(VERSION_KEY, 1))
        if version == 1:
            saved = read_weight_tree(store)
        saved = migrations.upgrade_weights(self.stored_name, saved, version)
        mismatched = []
        for name, weight in self.stored_weights().items():
            array = saved.pop(name, None)
            if array is not None and array.shape == tuple(weight.shape):
                weight.assign(array)
            else:
                mismatched.append(name)
        if mismatched or saved:
            raise UserError(
                f"The file and this {self.stored_name} differ in the weights {listing([*mismatched, *saved])}. "
                "Make the model with the arguments that the file was saved with."
            )


def weights_of(layers: Mapping[str, keras.Layer]) -> Weights:
    """Names each layer's weights as in `stem.kernel`. A layer made of others names its own, with `stored_weights`."""
    weights: Weights = {}
    for prefix, layer in layers.items():
        own = layer.stored_weights() if hasattr(layer, "stored_weights") else {one.name: one for one in layer.weights}
        weights |= {f"{prefix}.{name}": weight for name, weight in own.items()}
    return weights


def numbered(prefix: str, layers: Iterable[keras.Layer]) -> dict[str, keras.Layer]:
    return {f"{prefix}_{number}": layer for number, layer in enumerate(layers)}
