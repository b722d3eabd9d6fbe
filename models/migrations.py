"""Brings what an older version stored about a model up to the newest format. The rest of the code knows only that.

A model is stored as its arguments and its weights, both by name. To rename, add or reshape one of them, append a
`Migration` to `MIGRATIONS`, which raises the format's version. Files are migrated in memory and never rewritten.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.errors import UserError

VERSION_KEY = "format_version"  # among the arguments and among the weights; format 1 has none
Named = dict[str, Any]
Step = Callable[[str, Named], Named]  # takes the model's `stored_name` too


def _unchanged(model: str, values: Named) -> Named:
    return values


@dataclass(frozen=True)
class Migration:
    """The step from one format to the next."""

    arguments: Step = _unchanged
    weights: Step = _unchanged


def newest_version() -> int:
    return len(MIGRATIONS) + 1


def upgrade_arguments(model: str, arguments: Mapping[str, Any], version: int) -> Named:
    """The arguments that the model with this `stored_name` takes today, from those of format `version`."""
    upgraded = dict(arguments)
    for migration in _migrations_after(version):
        upgraded = migration.arguments(model, upgraded)
    return upgraded


def upgrade_weights(model: str, weights: Mapping[str, Any], version: int) -> Named:
    """Arrays under the names that `stored_weights` gives today, from those of format `version`."""
    upgraded = dict(weights)
    for migration in _migrations_after(version):
        upgraded = migration.weights(model, upgraded)
    return upgraded


def _migrations_after(version: int) -> list[Migration]:
    if not isinstance(version, int) or version < 1:
        raise UserError(f"The model's {VERSION_KEY} is {version!r:.40}, and must be a whole number from 1.")
    if version > newest_version():
        raise UserError(
            f"The model is stored in format {version}, and this version of Reprise reads formats up to "
            f"{newest_version()}. Upgrade Reprise."
        )
    return MIGRATIONS[version - 1 :]


# Format 1 has Keras's default keys: the path of attributes and layer classes to a layer, then the weight's position in
# it. Each row is a pattern for such a path, the layer's name in format 2, and the names of its weights in order.
_KERNEL = ("kernel", "bias")
_NORM = ("gamma", "beta", "moving_mean", "moving_variance")
_LSTM = ("kernel", "recurrent_kernel", "bias")
_NTH = r"(?:_(\d+))?"  # Keras leaves the first of a kind unnumbered
_FORMAT_1_LAYERS: dict[str, list[tuple[str, str, tuple[str, ...]]]] = {
    "ImageClassifier": [
        ("", "", ("trained_steps",)),
        ("layers/conv2d", "conv_0", _KERNEL),
        (f"layers/functional/layers/conv2d{_NTH}", "conv_{}", _KERNEL),
        (f"layers/functional/layers/batch_norm{_NTH}", "norm_{}", _NORM),
        ("layers/functional/layers/bidirectional_lstm/(forward|backward)s/cell", "lstm_0.{}", _LSTM),
        ("layers/functional/layers/dense", "head", _KERNEL),
    ],
    "LineReader": [
        ("", "", ("trained_steps",)),
        ("layers/conv2d", "stem", _KERNEL),
        (f"convolutions/conv2d{_NTH}", "conv_{}", _KERNEL),
        (f"layers/batch_norm{_NTH}", "norm_{}", _NORM),
        (f"layers/bidirectional_lstm{_NTH}/(forward|backward)s/cell", "lstm_{}.{}", _LSTM),
        ("characters", "head", _KERNEL),
    ],
    "MotionGenerator": [
        (
            "",
            "",
            ("inertia", "trained_steps", "class_means", "seed_frames", "std", "velocity_std", "limits", "noise_mixing"),
        ),
        ("(embedding|head)", "{}", _KERNEL),
        (f"layers/lstm{_NTH}/cell", "lstm_{}", _LSTM),
    ],
    "VideoPixelNetwork": [
        ("", "", ("trained_steps",)),
        ("(encoder_stem|conditioning|decoder_stem|head)", "{}", _KERNEL),
        ("layers/conv2d_1", "conv_lstm", _KERNEL),
        (f"(encoder|decoder)/multiplicative_block{_NTH}/narrow", "{}_{}.reduce", _KERNEL),
        (f"(encoder|decoder)/multiplicative_block{_NTH}/widen", "{}_{}.expand", _KERNEL),
        (f"(encoder|decoder)/multiplicative_block{_NTH}/units/(?:conv2d|causal_conv){_NTH}", "{}_{}.unit_{}", _KERNEL),
    ],
}


def _name_the_weights(model: str, weights: Named) -> Named:
    """Format 2 has names of our own, such as `lstm_0.kernel` for `layers/lstm/cell/vars/0`."""

    def new_name(key: str) -> str:
        path, _, position = key.rpartition("vars/")
        for pattern, layer, names in _FORMAT_1_LAYERS.get(model, []):
            match = re.fullmatch(pattern, path.rstrip("/"))
            if match and position.isdecimal() and int(position) < len(names):
                return f"{layer.format(*match.groups('0'))}.{names[int(position)]}".lstrip(".")
        return key  # loading reports it as a weight that the model lacks

    return {new_name(key): array for key, array in weights.items()}


def _add_noise_rank(model: str, arguments: Named) -> Named:
    """In format 1 the motion model's noise always has full rank."""
    return {"noise_rank": None} | arguments if model == "MotionGenerator" else arguments


def _keep_old_defaults(model: str, arguments: Named) -> Named:
    """Before format 3, a model sees the middle of a frame. A classifier has ReLUs, and is not told of mirroring."""
    added: dict[str, Named] = {
        "ImageClassifier": {"crop": True, "handed": False, "activation": "relu"},
        "PretrainedClassifier": {"crop": True},
        "VideoPixelNetwork": {"crop": True},
    }
    return added.get(model, {}) | arguments


MIGRATIONS = [
    Migration(_add_noise_rank, _name_the_weights),  # to format 2
    Migration(_keep_old_defaults),  # to format 3
]
