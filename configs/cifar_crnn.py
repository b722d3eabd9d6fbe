"""The settings of `cifar_crnn`."""

from dataclasses import dataclass
from typing import ClassVar

from ..core.errors import UserError
from .base import Config, Values
from .setting import setting


@dataclass(frozen=True, kw_only=True)
class CifarConfig(Config):
    task = "cifar_crnn"
    summary = "Classifies images: CIFAR, TFDS image sets, IDX files, or a folder for each class."
    public_dataset = "cifar10"
    formats = ("saved_model", "onnx", "graph")
    cpu_bfloat16_pays = True
    task_defaults: ClassVar[Values] = {
        "batch_size": 256,  # smaller batches spend more of the time in the optimizer, and learn no more
        "learning_rate": 0.012,  # batch norm follows every convolution, so it can be high
        "example_budget": 380_000,  # eight passes over CIFAR: 15 to 30 minutes on two cores
    }
    dataset_defaults: ClassVar[dict[str, Values]] = {
        "demo": {"widths": (16, 32, 64), "rnn_size": 32, "batch_size": 64, "example_budget": 24_000},
    }
    presets: ClassVar[dict[str, dict]] = {
        # For a GPU. Long runs overfit, so they get stronger augmentation.
        "large": {
            "widths": (128, 384, 512),
            "blocks": 2,
            "rnn_size": 256,
            "batch_size": 512,
            "learning_rate": 0.006,
            "example_budget": 2_400_000,
            "shift": 0.125,
            "erase": 0.375,
        },
        "wrn_28_10": {
            "architecture": "wide_resnet",
            "widths": (160, 320, 640),
            "blocks": 4,
            "batch_size": 256,
            "learning_rate": 0.003,
            "example_budget": 4_750_000,
            "shift": 0.125,
            "erase": 0.5,
        },
    }

    image_size: int = setting(32, "The central square of each image is scaled to this side.", minimum=9, maximum=512)
    architecture: str = setting("crnn", "The kind of network.", choices=("crnn", "wide_resnet"))
    widths: tuple[int, ...] = setting((64, 128, 256), "Channels of each stage. Each stage halves the map.", minimum=1)
    blocks: int = setting(1, "Residual blocks in each stage.", minimum=1)
    rnn_size: int = setting(96, "Units in each direction of the CRNN's LSTM.", minimum=1)
    dropout: float = setting(0.0, "Fraction of the features dropped before the last layer.", minimum=0, maximum=0.9)
    label_smoothing: float = setting(
        0.2, "Fraction of each target that is spread over all classes.", minimum=0, maximum=0.9
    )
    mirror: bool | None = setting(None, "Use mirror images too. On unless the classes are numbers or letters.")
    shift: float = setting(0.0625, "The largest random shift, as a fraction of the side.", minimum=0, maximum=0.5)
    erase: float = setting(
        0.0, "Side of a square greyed out at random, as a fraction. For long runs.", minimum=0, maximum=1
    )

    def _finalize(self) -> None:
        if self.architecture == "crnn" and self.image_size <= 2 ** len(self.widths):
            raise UserError(f"--image_size={self.image_size} is too small to halve {len(self.widths)} times. Raise it.")
