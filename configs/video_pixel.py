"""The settings of `video_pixel`."""

from typing import ClassVar

from ..core.errors import UserError
from .base import Config
from .settings import Values, data_setting, option, setting, show


class VideoConfig(Config):
    task = "video_pixel"
    short_name = "video"
    summary = "Continues clips, learnt from videos, arrays or folders of frames."
    example = "--data_dir=videos"
    has_demo = True
    public_dataset = "moving_mnist"
    formats = ("saved_model",)
    cpu_bfloat16_pays = True
    shape_settings = (
        "color",
        "channels",
        "dilations",
        "coarse_path",
        "conv_lstm_filters",
        "decoder_blocks",
        "motion_range",
        "pixel_output",
    )
    dataset_defaults: ClassVar[dict[str, Values]] = {
        "demo": {"frame_size": (24, 24), "conv_lstm_filters": 32, "decoder_blocks": 2, "example_budget": 3_000},
        "moving_mnist": {"pixel_output": "sigmoid"},  # as in the paper, whose metric it trains on directly
    }
    presets: ClassVar[dict[str, Values]] = {
        "medium": {
            "channels": 48,
            "dilations": (1, 2, 4, 8),
            "conv_lstm_filters": 192,
            "decoder_blocks": 6,
            "context_frames": 10,
            "truncated_steps": 10,
            "free_steps": 10,
            "batch_size": 8,
            "learning_rate": 0.003,
            "example_budget": 200_000,
        },
        "paper": {
            "channels": 128,
            "dilations": (1, 2, 4, 8, 1, 2, 4, 8),
            "conv_lstm_filters": 256,
            "decoder_blocks": 12,
            "motion_range": 0,
            "coarse_path": False,
            "context_frames": 10,
            "truncated_steps": 10,
            "batch_size": 4,
            "learning_rate": 0.001,
            "example_budget": 200_000,
        },
    }
    gpu_preset = "medium"

    batch_size = 4  # a clip holds tens of thousands of pixels, and more steps beat larger ones
    learning_rate = 0.005
    grad_clip = 1000.0  # the loss is a sum over a frame, so its gradients are large
    example_budget = 24_000  # about 40 minutes on two cores with bfloat16
    test_every = 1

    frame_size: tuple[int, ...] = setting(
        (64,),
        "The model's frame: 64 for as many pixels as 64x64, in the videos' shape; or 48x64.",
        minimum=2,
        maximum=512,
    )
    crop: bool = setting(False, "Fill that frame with the middle of each video, and forecast only that.")
    array_order: str = data_setting(
        "auto",
        "Where time lies in an array: after the axis of clips, before it, or after the rows and columns.",
        choices=("auto", "clip_first", "time_first", "time_last"),
    )
    frame_number: str = data_setting(
        "auto",
        "Which number in a frame's name counts time; the others tell films apart. With none, a folder is one film.",
        choices=("auto", "first", "last", "none"),
    )
    fps: float | None = setting(
        None,
        "Videos are taken at this rate, by their timestamps; by default the slow ones'. 0 takes frames as they come.",
        minimum=0,
        maximum=10_000,
    )
    frame_stride: int = setting(1, "Take every Nth frame, after --fps.", minimum=1, free_in=("predict",))
    color: bool = setting(False, "Train on red, green and blue, and not on grey.")
    value_range: tuple[float, ...] = setting(
        (), "The lowest and highest value, as in 0,200. By default 16-bit and float data get theirs."
    )
    value_scale: str = setting(
        "auto",
        "How 256 levels are spread over that range; log keeps both drizzle and downpours.",
        choices=("auto", "linear", "log"),
    )
    missing_value: float | None = setting(
        None,
        "The value of pixels that were not measured, as NaN is; they are not scored.",
        free_in=("predict",),
    )
    mirror: bool = setting(False, "Flip half of the training clips from left to right.")
    channels: int = setting(16, "Channels inside a multiplicative block; twice as many run between blocks.", minimum=1)
    dilations: tuple[int, ...] = setting((1,), "One encoder block for each, with that dilation.", minimum=1, maximum=64)
    coarse_path: bool = setting(True, "Run the LSTM at an eighth of the frame's size, where it forecasts whole frames.")
    conv_lstm_filters: int = setting(64, "Channels of the convolutional LSTM.", minimum=1)
    decoder_blocks: int = setting(3, "Masked blocks in the decoder.", minimum=1)
    motion_range: int = setting(
        4,
        "How far block matching searches to guess the next frame, in pixels; 0 for no guess.",
        minimum=0,
        maximum=16,
    )
    pixel_output: str = setting(
        "logistics",
        "logistics (a mixture) and softmax are distributions over 256 values; sigmoid is one grey level.",
        choices=("softmax", "sigmoid", "logistics"),
    )
    context_frames: int = setting(4, "Frames that set the LSTM's state before the decoder is trained.", minimum=1)
    truncated_steps: int = setting(3, "Frames that the decoder is trained on after those.", minimum=1)
    free_steps: int = setting(
        7, "Frames after those that the coarse path forecasts from its own.", minimum=0, maximum=200
    )
    overfitting: bool = setting(False, "Train and test on one batch, as a check of the model.")
    test_set: str = option(
        "generated", "The test clips of moving_mnist: ours, or the paper's.", choices=("generated", "tfds")
    )
    frames: int = option(10, "How many frames to generate.", minimum=1, maximum=100_000)
    temperature: float = option(
        0.0, "0 takes each likeliest pixel; 1 draws as the model predicts, as --samples does.", minimum=0
    )
    samples: int = option(1, "Draw this many, and give their mean and spread.", minimum=1, maximum=10_000)

    def _finalize(self) -> None:
        if len(self.frame_size) not in (1, 2):
            raise UserError(f"--frame_size must be one side, or height x width; it is {show(self.frame_size)}.")
        if self.crop:
            self._fill(frame_size=(self.frame_size[0], self.frame_size[-1]))
        if not self.coarse_path:
            if self.free_steps and "free_steps" in self.given:
                raise UserError("--free_steps needs --coarse_path. Leave one of them out.")
            self._fill(free_steps=0)
        if self.color and "example_budget" not in self.given:  # a step takes nearly twice as long
            self._fill(example_budget=self.example_budget // 2)
        if self.overfitting and self.steps_per_epoch is None:
            self._fill(steps_per_epoch=250)  # one pass would be one step
        if self.value_range and (len(self.value_range) != 2 or self.value_range[0] >= self.value_range[1]):
            raise UserError(
                f"--value_range must be a low and a high value, as in 0,200; it is {show(self.value_range)}."
            )
        if self.samples > 1 and "temperature" not in self.given:
            self._fill(temperature=1.0)
        if self.samples > 1 and not self.temperature:
            raise UserError(f"At --temperature=0 all --samples={self.samples} are the same. Leave one of them out.")
        self._refuse_unused_settings()

    def _refuse_unused_settings(self) -> None:
        if self.dataset == "moving_mnist" or (self.dataset == "demo" and self.data_dir is None):
            declared = self.settings()
            for name in ("frame_number", "fps", "frame_stride", "color", "value_range", "value_scale", "missing_value"):
                if getattr(self, name) != declared[name].default and (name, self.fps) != ("fps", 0):
                    raise UserError(f"--{name} is for your own clips, not --dataset={self.dataset}. Leave it out.")
