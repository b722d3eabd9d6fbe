"""The settings of `motion_rnn`."""

from typing import ClassVar

from ..core.errors import UserError
from .base import Config
from .settings import Values, option, setting

MAX_FRAMES = 1_000_000  # in a take


class MotionConfig(Config):
    task = "motion_rnn"
    short_name = "motion"
    summary = "Generates motion by class, learnt from BVH files or tables of numbers."
    example = "--data_dir=mocap"
    has_demo = True
    formats = ("saved_model", "onnx")
    shape_settings = ("rnn_size", "num_layers", "joint_inputs")
    dataset_defaults: ClassVar[dict[str, Values]] = {"demo": {"rnn_size": 64, "example_budget": 25_000}}
    presets: ClassVar[dict[str, Values]] = {
        "large": {
            "num_layers": 3,
            "rnn_size": 256,
            "seq_length": 60,
            "free_steps": 30,
            "batch_size": 128,
            "example_budget": 2_000_000,
        },
    }

    batch_size = 32
    learning_rate = 0.005
    weight_decay = 0.6  # motion capture is scarce, and the network would soon memorise it
    grad_clip = 5.0  # a glitch in a recording is a huge error
    example_budget = 170_000
    val_fraction = 0.1  # a class has few clips
    test_fraction = 0.15

    columns: str | None = setting(
        None, "The columns of number tables to learn, as in ax,ay,az. By default all but time."
    )
    mirror: str = setting(
        "by_class", "by_class mirrors the classes with no left or right in their names.", choices=("by_class", "none")
    )
    fps: float = setting(30.0, "Frames a second that BVH clips are resampled to.", minimum=2.5, maximum=1000)
    up_axis: str = setting(
        "auto", "The axis that points up in all BVH files; auto tells each file's.", choices=("auto", "y", "z")
    )
    seq_length: int = setting(30, "Frames in a training sequence.", minimum=3, maximum=10_000)
    free_steps: int | None = setting(
        None,
        "Frames at a sequence's end that the model predicts from its own outputs; by default half, at most 30.",
        minimum=1,
        maximum=200,
    )
    rnn_size: int = setting(192, "Units of each LSTM.", minimum=1)
    num_layers: int = setting(2, "Stacked LSTMs.", minimum=1)
    dropout: float = setting(0.2, "Share of the embedding's outputs dropped in training.", minimum=0, maximum=0.9)
    loss: str = setting(
        "gaussian",
        "gaussian is L1, the joints' distances, and a Gaussian likelihood that learns the scale of the noise. "
        "With squared_error there is no noise, and every take of a class is the same.",
        choices=("gaussian", "squared_error"),
    )
    key_poses: int = setting(
        512,
        "The most that a class gets. A take heads from one to the next, which keeps it moving; 0 for none.",
        minimum=0,
        maximum=4096,
    )
    joint_inputs: bool = setting(
        True, "For BVH: the network also sees the joints' positions, and learns foot contacts."
    )
    pin_feet: bool = option(True, "Hold planted feet in their places in a take.")
    motion: str | None = option(
        None, "The class to generate, a blend such as walk:0.7,run:0.3, or a sequence such as walk@2s,run."
    )
    frames: int = option(300, "How many frames to generate.", minimum=1, maximum=MAX_FRAMES)
    path: str | None = option(
        None, "A file of points on the ground, one a row, in the clips' units. The take follows them."
    )
    direction: str | None = option(None, "Which way a take goes along the ground, as in 1,0 for along x.")
    speed: float | None = option(None, "How fast a take goes, in the clips' units a second.", minimum=0)
    loop: bool = option(False, "Make a take of about --frames whose end runs into its start.")
    in_place: bool = option(False, "Keep a --loop on the spot, as on a treadmill.")
    metres_per_unit: float | None = option(
        None, "The clips' unit of length, for a .glb file. By default told by a human's height.", minimum=1e-9
    )
    temperature: float = option(
        0.7, "Scales a take's noise: 1 is as learnt, and 0 is a prediction that soon comes to rest.", minimum=0
    )

    @property
    def direction_vector(self) -> list[float] | None:
        try:
            return None if self.direction is None else [float(part) for part in self.direction.split(",")]
        except ValueError:
            raise UserError(f"--direction={self.direction} must be two numbers, as in --direction=1,0.") from None

    def _finalize(self) -> None:
        if self.free_steps is None:
            self._fill(free_steps=min(self.seq_length // 2, 30))
        elif self.free_steps > self.seq_length - 2:
            raise UserError(f"--free_steps={self.free_steps} needs a --seq_length of {self.free_steps + 2} or more.")
