"""The base class of the model in a user's own task."""

from collections.abc import Sequence
from typing import Any

import keras

from ..core.errors import UserError, listing
from .backends import backend
from .base import BaseModel
from .stored_model import Weights


class CustomModel(BaseModel):
    """A subclass makes and builds its layers in `__init__`, from arguments that JSON can hold, and has a `score`.

    Its files know it by its class's name and its weights by their order, so they open as long as those two stay.

    Args:
        metric_names: The keys of the `metrics` that `score` returns.
    """

    suits_mixed_precision = False  # unless its author has tried that

    def __init_subclass__(cls, **kwargs: Any) -> None:
        cls.stored_name = vars(cls).get("stored_name", f"custom.{cls.__name__}")
        super().__init_subclass__(**kwargs)

    def __init__(self, metric_names: Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(metric_names, **kwargs)
        self.built = True

    def stored_weights(self) -> Weights:
        return {f"weight_{number}": weight for number, weight in enumerate(self.weights)}

    def outer_layers(self) -> list[keras.Layer]:
        """The first and the last that it makes."""
        layers = [layer for layer in _innermost_layers(self) if layer.trainable_weights]
        return layers[:1] + layers[-1:]

    def check_built(self) -> None:
        """A weight that the first step makes would be neither trained nor loaded."""
        unbuilt = [
            layer.name for layer in self.layers if not layer.built and type(layer).build is not keras.Layer.build
        ]
        if unbuilt or not self.trainable_weights:
            raise UserError(
                f"{type(self).__name__}.__init__ must build its layers ({listing(unbuilt) or 'it has no weights'}). "
                "Begin them with a keras.Input, or call them once on zeros."
            )

    def train_step(self, *arguments: Any) -> Any:
        return backend.train_step(self, *arguments)


def _innermost_layers(layer: keras.Layer) -> list[keras.Layer]:
    if not isinstance(layer, keras.Model):
        return [layer]
    return [inner for one in layer.layers for inner in _innermost_layers(one)]
