"""The settings that all tasks have."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar

from ..core.errors import UserError, listing
from .setting import UNSET, Scope, Setting, setting

DATA, LAUNCH, COMMAND = Scope.DATA, Scope.LAUNCH, Scope.COMMAND
Values = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Config:
    """A setting takes the value given, or else its preset's, its data set's, its task's or its own default."""

    task: ClassVar[str]
    summary: ClassVar[str]
    public_dataset: ClassVar[str | None] = None
    formats: ClassVar[tuple[str, ...]]  # what it exports
    task_defaults: ClassVar[Values] = {}
    dataset_defaults: ClassVar[dict[str, Values]] = {}
    presets: ClassVar[dict[str, Values]] = {}
    gpu_preset: ClassVar[str] = "large"

    mode: str = setting("train", "What to do.", COMMAND, choices=("train", "eval", "predict", "export"))
    run_dir: str | None = setting(
        None,
        "Where the run lives; by default runs/<task>-<data>. The other modes need only this.",
        COMMAND,
        aliases=("train_dir", "save_dir", "checkpoint_dir"),
    )
    fresh: bool = setting(False, "Start over. The old run is renamed, not deleted.", COMMAND)
    dry_run: bool = setting(False, "Check and describe the data, draw some examples, and train nothing.", COMMAND)
    checkpoint: str | None = setting(
        None, "latest, best or a file. By default latest to train, and best otherwise.", COMMAND
    )

    data_dir: str | None = setting(None, "Your data: a folder or a file.", DATA)
    dataset: str = setting("auto", "A named set, demo, or auto: your data, else the public set, else the demo.", DATA)
    skip_bad_files: bool = setting(False, "List the files that cannot be used, and go on without them.", DATA)
    cache_dir: str | None = setting(None, "Where converted data goes; by default your cache folder.", LAUNCH)
    val_fraction: float = setting(
        0.05, "Share cut for validation, where the data has no such part.", least=0, most=0.45
    )
    test_fraction: float = setting(0.1, "Share cut for testing, where the data has no such part.", least=0, most=0.45)
    augment_data: bool = setting(True, "Vary the training examples at random.")

    preset: str = setting("default", "Model size and recipe. Other flags override it.")
    epochs: int | None = setting(
        None, "By default, chosen from the amount of data.", LAUNCH, least=1, aliases=("num_epochs", "epochs_num")
    )
    steps_per_epoch: int | None = setting(
        None, "By default, one pass over the data.", LAUNCH, least=1, aliases=("iters_per_epoch",)
    )
    max_steps: int | None = setting(None, "End at this step, whatever --epochs says.", LAUNCH, least=1)
    example_budget: int = setting(
        100_000, "Without --epochs, show about this many examples, in 3 to 100 epochs.", LAUNCH, least=1
    )
    batch_size: int = setting(32, "Examples a step, over all devices.", least=1, free_in=("eval", "predict"))
    learning_rate: float = setting(0.005, "The rate's peak. It rises to this, then falls to zero.", least=0)
    warmup: float = setting(0.05, "Share of the run over which the rate rises.", least=0, most=1)
    weight_decay: float = setting(0.1, "Each step shrinks kernels by this times the learning rate.", least=0)
    grad_clip: float = setting(0.0, "The largest norm of a step's gradient; 0 for no limit.", least=0)
    seed: int = setting(0, "Fixes all that is random.", least=0, most=2**31 - 1, free_in=("predict",))

    save_every: int = setting(500, "Steps between checkpoints. Each epoch's end is saved too.", LAUNCH, least=0)
    max_to_keep: int = setting(3, "How many of the newest checkpoints stay.", LAUNCH, least=1)
    keep_every: int = setting(0, "Keep every Nth epoch's checkpoint for good; 0 for none.", LAUNCH, least=0)
    best_from_epoch: int = setting(1, "The first epoch that may be best.", LAUNCH, least=0)
    log_every: int = setting(100, "Steps between lines in the log.", LAUNCH, least=0)
    summary_every: int = setting(50, "Steps between points in TensorBoard.", LAUNCH, least=0)
    summary_dir: str | None = setting(None, "TensorBoard's folder; by default logs/ in the run.", LAUNCH)
    test_every: int = setting(5, "Epochs between previews in samples/. The last always has one.", LAUNCH, least=1)

    split: str = setting("test", "The part to evaluate.", COMMAND, choices=("train", "validation", "val", "test"))
    input: tuple[str, ...] = setting((), "Files or folders to predict from.", COMMAND)
    output: str | None = setting(None, "Where predictions, an evaluation's files or an export go.", COMMAND)
    format: str = setting("saved_model", "What to export.", COMMAND, choices=("saved_model", "onnx", "graph"))

    device: str = setting("auto", "auto, cpu, gpu, or some GPUs, as in gpu:0,2.", LAUNCH)
    strategy: str = setting(
        "auto", "How to spread training.", LAUNCH, choices=("auto", "single", "mirrored", "multi_worker")
    )
    precision: str = setting(
        "auto", "The arithmetic.", LAUNCH, choices=("auto", "float32", "mixed_float16", "mixed_bfloat16")
    )
    jit_compile: bool | None = setting(None, "Compile the whole step with XLA; by default where that pays.", LAUNCH)
    deterministic: bool = setting(False, "Repeat bit for bit on a GPU too, at some cost in speed.", LAUNCH)
    log_device_placement: bool = setting(False, "Log the device of every operation.", COMMAND)
    verbosity: int = setting(0, "1 or more shows TensorFlow's own messages.", COMMAND, aliases=("v",))

    def __post_init__(self) -> None:
        given = {name: value for name, value in vars(self).items() if value is not UNSET}
        preset = given.get("preset", "default")
        if preset != "default" and preset not in self.presets:
            raise UserError(f"--preset cannot be {preset!r}. {self.task} has: {listing(['default', *self.presets])}.")
        for_dataset = self.dataset_defaults.get(given.get("dataset", ""), {})
        values = self.task_defaults | for_dataset | self.presets.get(preset, {}) | given
        for name, (kind, declared) in self.settings().items():
            object.__setattr__(self, name, declared.read(name, kind, values.get(name, declared.default)))
        object.__setattr__(self, "_given", tuple(given))
        if self.format not in self.formats:
            raise UserError(f"{self.task} cannot export --format={self.format}. Choose from: {listing(self.formats)}.")

    @classmethod
    def settings(cls) -> dict[str, tuple[Any, Setting]]:
        return {field.name: (field.type, field.metadata["setting"]) for field in dataclasses.fields(cls)}

    @property
    def trains(self) -> bool:
        return self.mode == "train" and not self.dry_run

    def given(self) -> Values:
        """The settings that were chosen, as opposed to filled in."""
        return {name: getattr(self, name) for name in vars(self)["_given"]}

    def stored(self) -> Values:
        return {name: getattr(self, name) for name, (_, one) in self.settings().items() if one.scope is not COMMAND}

    def epochs_for(self, steps_per_epoch: int) -> int:
        """A fixed number of epochs would leave a small data set with too few steps to learn from."""
        return self.epochs or min(max(math.ceil(self.example_budget / self.batch_size / steps_per_epoch), 3), 100)
