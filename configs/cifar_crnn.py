"""The settings of `cifar_crnn`."""

from typing import ClassVar

from ..core.cpu import cpu_has_amx
from ..core.errors import UserError
from .base import Config
from .settings import Values, option, setting

# What changes when the backbone trains too: a step then costs as much as any network's.
FINE_TUNING: Values = {
    "batch_size": 32,
    "steps_per_epoch": None,
    "example_budget": 10_000,
    "dropout": 0.1,
    "log_every": 20,
}


class CifarConfig(Config):
    task = "cifar_crnn"
    short_name = "images"
    summary = "Classifies images, learnt from a folder for each class or from a table."
    example = "--data_dir=photos"
    has_demo = True
    public_dataset = "cifar10"
    formats = ("saved_model", "onnx", "graph", "litert")
    shape_settings = ("architecture", "widths", "blocks", "rnn_size", "image_size")
    dataset_defaults: ClassVar[dict[str, Values]] = {
        "demo": {"widths": (16, 32, 64), "rnn_size": 32, "batch_size": 64, "example_budget": 24_000},
    }
    presets: ClassVar[dict[str, Values]] = {
        # A linear layer on a frozen network. Its steps cost next to nothing, and each epoch's end saves the network.
        "photos": {
            "backbone": "facebook/dinov2-small",
            "image_size": 224,
            "batch_size": 64,
            "steps_per_epoch": 500,
            "example_budget": 96_000,
            "learning_rate": 0.001,
            "dropout": 0.5,
            "label_smoothing": 0.0,
            "log_every": 500,
        },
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

    batch_size = 384  # smaller batches spend more of the time in the optimizer, and larger ones outgrow the CPU's cache
    learning_rate = 0.016  # batch norm follows every convolution, so it can be high
    example_budget = 760_000  # sixteen passes over CIFAR

    image_size: int = setting(32, "Each image is stretched to a square of this side.", minimum=9, maximum=512)
    crop: bool = setting(False, "Keep only the central square of each image, in its own proportions.")
    architecture: str = setting("crnn", "The kind of network.", choices=("crnn", "wide_resnet"))
    backbone: str | None = setting(
        None, "A pretrained network: its name on the Hugging Face hub, or its safetensors file."
    )
    fine_tune: bool = setting(False, "Train the backbone too, after the linear layer. A GPU does so by default.")
    views: int | None = setting(
        None,
        "How many views of each training image a frozen backbone sees. By default, the fewer images the more.",
        minimum=1,
        maximum=100,
    )
    widths: tuple[int, ...] = setting((64, 256, 256), "Channels of each stage. Each stage halves the map.", minimum=1)
    blocks: int = setting(1, "Residual blocks in each stage.", minimum=1)
    rnn_size: int = setting(96, "Units in each direction of the CRNN's LSTM.", minimum=1)
    dropout: float = setting(0.0, "Fraction of the features dropped before the last layer.", minimum=0, maximum=0.9)
    label_smoothing: float = setting(
        0.2, "Fraction of each target that is spread over all classes.", minimum=0, maximum=0.9
    )
    mirror: bool = setting(True, "Use mirror images too. The network is told which they are.")
    shift: float = setting(0.1, "The largest random shift, as a fraction of the side.", minimum=0, maximum=0.5)
    erase: float = setting(
        0.0, "Side of a square greyed out at random, as a fraction. For long runs.", minimum=0, maximum=1
    )
    value_range: tuple[float, ...] | None = setting(
        None, "Black and white in images of over 8 bits, as in 0,4095. By default the set's extremes."
    )
    balance_classes: bool = setting(False, "Show every class equally often, and weigh them equally on validation.")
    calibrate: bool = setting(True, "After training, fit the confidences to the validation part.", free_in=("train",))
    top_k: int = option(1, "How many classes a prediction lists, the likeliest first.", minimum=1)

    @property
    def task_module(self) -> str:
        return "cifar_crnn" if self.backbone is None else "cifar_crnn_pretrained"

    @property
    def cpu_bfloat16_pays(self) -> bool:
        return cpu_has_amx() and self.backbone is None  # a pretrained network has not been measured in it

    def _finalize(self) -> None:
        if self.value_range is not None and (len(self.value_range) != 2 or self.value_range[0] >= self.value_range[1]):
            raise UserError("--value_range needs the value of black and the greater one of white, as in 0,4095.")
        if self.backbone is None and "preset" in self.given and (self.fine_tune or self.views):
            flag = "--fine_tune" if self.fine_tune else "--views"
            raise UserError(f"{flag} needs a --backbone. Start a run with --preset=photos, or leave it out.")
        if self.fine_tune and self.views:
            raise UserError("--views is for a frozen backbone: --fine_tune draws a new view each time. Leave one out.")
        if self.fine_tune:
            self._fill(**FINE_TUNING | self.given)
        if self.architecture == "crnn" and self.image_size <= 2 ** len(self.widths):
            raise UserError(f"--image_size={self.image_size} is too small to halve {len(self.widths)} times. Raise it.")
