"""Reads published weights into a backbone, and describes them for the run's record."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.errors import UserError
from ...core.log import log
from .base import Backbone, Config, Tensors, Unsupported
from .dinov2 import Dinov2
from .files import Files, find_files
from .resnet import ResNet

FAMILIES: dict[str, type[Backbone]] = {"resnet": ResNet, "dinov2": Dinov2}  # by their stored names
SUPPORTED = "Supported are timm's ResNets, such as timm/resnet18.a1_in1k, and DINOv2, such as facebook/dinov2-small."
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]


@dataclass(frozen=True)
class Pretrained:
    """A backbone as `config.json` and a `.keras` file hold it. The fields' names are stored.

    Attributes:
        name: Its name on the hub, or the path of its file.
        revision: Its commit on the hub, or None for a local file.
        sha256: Of its file of weights.
        layout: The arguments of its family's class.
        mean: What it expects to be taken from each colour, on a scale of 0 to 1, before dividing by `std`.
    """

    name: str
    revision: str | None
    sha256: str
    family: str
    layout: Mapping[str, Any]
    mean: list[float]
    std: list[float]

    @classmethod
    def find(cls, name: str) -> "Pretrained":
        """Describes what `--backbone` names, which is downloaded if need be."""
        files = find_files(name)
        tensors = _read_tensors(files)
        family = next((family for family, kind in FAMILIES.items() if kind.first_tensor in tensors), None)
        if family is None:
            raise UserError(f"The backbone {files.name} is of no kind that Reprise can build. {SUPPORTED}")
        config = _read_config(files)
        with _refusing_variants(files):
            layout = FAMILIES[family].layout_of(tensors, config)
            mean, std = _normalisation(config)
        return cls(files.name, files.revision, _sha256(files), family, layout, mean, std)

    def __str__(self) -> str:
        revision = f"revision {self.revision:.12}, " if self.revision else ""
        return f"{self.name} ({revision}SHA-256 {self.sha256:.12})"

    def build(self, image_size: int) -> Backbone:
        """The network, still without its weights. This needs no file."""
        return FAMILIES[self.family](image_size, **self.layout)  # type: ignore[call-arg]

    def load_into(self, backbone: Backbone) -> None:
        files = find_files(self.name, self.revision)
        if (found := _sha256(files)) != self.sha256:
            raise UserError(
                f"{files.weights} has changed since the run began: its SHA-256 was {self.sha256:.12} and is now "
                f"{found:.12}. Put the old file back, or start over with --fresh."
            )
        with _refusing_variants(files):
            arrays = backbone.convert(_read_tensors(files))
            for name, weight in backbone.stored_weights().items():
                if not np.isfinite(arrays[name]).all():
                    raise Unsupported(f"{name} is not finite")
                weight.assign(arrays[name].astype(np.float32))


def _read_tensors(files: Files) -> Tensors:
    import safetensors.numpy

    try:
        tensors = safetensors.numpy.load_file(files.weights)
    except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # the last two: a type that NumPy lacks
        way_out = "Delete it, and it is downloaded again." if files.revision else "Save the weights as safetensors."
        raise UserError(
            f"{files.weights} is damaged, or is no safetensors file ({error!s:.100}). "
            f"PyTorch's own files are never opened, as they can run code. {way_out}"
        ) from None
    return {name: tensor.astype(np.float32, copy=False) for name, tensor in tensors.items()}


def _read_config(files: Files) -> Config:
    """A local file may come without one, or lie beside a `config.json` of something else."""
    try:
        config = json.loads(files.config.read_bytes()) if files.config.is_file() else None
    except (ValueError, RecursionError):
        raise UserError(f"{files.config} is no JSON. Fetch it again, or remove it.") from None
    if isinstance(config, dict) and config.keys() & {"architecture", "model_type"}:
        return config
    log.warning(
        f"{files.weights} has no model's config.json beside it, so it is taken for the plain network that its tensors "
        "suggest, trained on ImageNet's mean and deviation."
    )
    return {}


def _normalisation(config: Config) -> tuple[list[float], list[float]]:
    """timm states it. DINOv2 has ImageNet's."""
    stated = config.get("pretrained_cfg", {})
    mean, std = np.array([stated.get("mean", IMAGENET_MEAN), stated.get("std", IMAGENET_STD)], float).reshape(2, 3)
    if not (np.isfinite([mean, std]).all() and (std > 0).all()):
        raise Unsupported(f"its pixels have the mean {mean} and the deviation {std}")
    return mean.tolist(), std.tolist()


def _sha256(files: Files) -> str:
    with files.weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def _refusing_variants(files: Files) -> Iterator[None]:
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0].rstrip(".")
        raise UserError(f"The backbone {files.name} cannot be used: {cause:.200}. {SUPPORTED}") from None
