"""The settings that all tasks have."""

import dataclasses
import math
from dataclasses import InitVar, dataclass
from typing import Any, ClassVar, Self

from ..core.errors import UserError, listing
from .label_flags import check_label_flags
from .setting import Scope, Setting, setting

DATA = Scope.DATA
LAUNCH = Scope.LAUNCH
COMMAND = Scope.COMMAND
Values = dict[str, Any]  # by the settings' names
MIN_EPOCHS = 3
MAX_EPOCHS = 100


@dataclass(frozen=True, kw_only=True)
class Config:
    """A setting takes the value given, or else its preset's, its data set's, its task's or its own default.

    `dataclasses.replace` keeps the values that were given, and fills in the others anew.
    """

    task: ClassVar[str]
    summary: ClassVar[str]  # one line, for --help
    public_dataset: ClassVar[str | None] = None  # what it trains on when no data is named
    formats: ClassVar[tuple[str, ...]]  # what it exports
    task_defaults: ClassVar[Values] = {}
    dataset_defaults: ClassVar[dict[str, Values]] = {}
    presets: ClassVar[dict[str, Values]] = {}
    gpu_preset: ClassVar[str] = "large"  # the one to suggest where there is a GPU
    cpu_bfloat16_pays: ClassVar[bool] = False  # whether it makes a step faster on a CPU that has it
    muon_by_gate: ClassVar[bool] = False  # whether the optimizer orthogonalises an LSTM's four gates one by one
    shape_settings: ClassVar[tuple[str, ...]] = ()  # the model's arguments that its weights depend on

    _given: InitVar[tuple[str, ...]] = ()  # the names of the given settings; it must come before them, see `__new__`

    mode: str = setting("train", "What to do.", COMMAND, choices=("train", "eval", "predict", "audit", "export"))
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
    labels: str | None = setting(
        None, "Where the labels are: a table, such as an edited examples.csv; `filenames`; or `folders`.", DATA
    )
    encoding: str | None = setting(None, "Of label files that are neither UTF-8 nor marked by a BOM: cp1252.", DATA)
    image_column: str | None = setting(None, "The table's column of files: its name, or its number from 1.", DATA)
    class_column: str | None = setting(None, "The table's column of classes.", DATA)
    text_column: str | None = setting(None, "The table's column of texts.", DATA)
    split_column: str | None = setting(None, "The table's column of splits, or none.", DATA)
    group_column: str | None = setting(None, "The table's column of groups, each kept in one split, or none.", DATA)
    split_names: str | None = setting(None, "What other names of splits and parts mean: unseen:test,*:train.", DATA)
    name_pattern: str | None = setting(
        None, r"A regular expression for the files' names, whose group is the label: (.+)_\d+", DATA
    )
    skip_bad_files: bool = setting(False, "List the files that cannot be used, and go on without them.", DATA)
    cache_dir: str | None = setting(None, "Where converted data goes; by default your cache folder.", Scope.DESTINATION)
    val_fraction: float = setting(
        0.05, "Share cut for validation, where the data has no such part.", minimum=0, maximum=0.45
    )
    test_fraction: float = setting(
        0.1, "Share cut for testing, where the data has no such part.", minimum=0, maximum=0.45
    )
    augment_data: bool = setting(True, "Vary the training examples at random.")

    preset: str = setting("default", "Model size and recipe. Other flags override it.")
    epochs: int | None = setting(
        None, "By default, chosen from the amount of data.", LAUNCH, minimum=1, aliases=("num_epochs", "epochs_num")
    )
    steps_per_epoch: int | None = setting(
        None, "By default, one pass over the data.", LAUNCH, minimum=1, aliases=("iters_per_epoch",)
    )
    max_steps: int | None = setting(None, "End at this step, whatever --epochs says.", LAUNCH, minimum=1)
    example_budget: int = setting(
        100_000, "Without --epochs, show about this many examples, in 3 to 100 epochs.", Scope.UNTIL_CHANGED, minimum=1
    )
    batch_size: int = setting(32, "Examples a step, over all devices.", minimum=1, free_in=("eval", "predict", "audit"))
    learning_rate: float = setting(0.005, "The rate's peak. It rises to this, then falls to zero.", minimum=0)
    warmup: float = setting(0.05, "Share of the run over which the rate rises.", minimum=0, maximum=1)
    weight_decay: float = setting(0.1, "Each step shrinks kernels by this times the learning rate.", minimum=0)
    grad_clip: float = setting(0.0, "The largest norm of a step's gradient; 0 for no limit.", minimum=0)
    seed: int = setting(0, "Fixes all that is random.", minimum=0, maximum=2**31 - 1, free_in=("predict",))

    save_every: int = setting(500, "Steps between checkpoints. Each epoch's end is saved too.", LAUNCH, minimum=0)
    save_every_seconds: float | None = setting(
        None, "Also save by the clock: seconds, or as in 10m.", LAUNCH, minimum=0, is_duration=True
    )
    # Not stored: it is the time that one job has, which says nothing about the next.
    time_limit: float | None = setting(
        None,
        "Save, and exit with status 75, before this much time has passed: seconds, or as in 23h or 1h30m.",
        COMMAND,
        minimum=0,
        is_duration=True,
    )
    max_to_keep: int = setting(3, "How many of the newest checkpoints stay.", LAUNCH, minimum=1)
    keep_every: int = setting(0, "Keep every Nth epoch's checkpoint for good; 0 for none.", LAUNCH, minimum=0)
    best_from_epoch: int = setting(1, "The first epoch that may be best.", LAUNCH, minimum=0)
    log_every: int = setting(100, "Steps between lines in the log.", LAUNCH, minimum=0)
    summary_every: int = setting(50, "Steps between points in TensorBoard.", LAUNCH, minimum=0)
    summary_dir: str | None = setting(None, "TensorBoard's folder; by default logs/ in the run.", Scope.DESTINATION)
    test_every: int = setting(5, "Epochs between previews in samples/. The last always has one.", LAUNCH, minimum=1)

    split: str = setting("test", "The part to evaluate.", COMMAND, choices=("train", "validation", "val", "test"))
    input: tuple[str, ...] = setting((), "Files or folders to predict from.", COMMAND)
    output: str | None = setting(None, "Where predictions, reports or an export go.", COMMAND)
    format: str = setting("saved_model", "What to export.", COMMAND, choices=("saved_model", "onnx", "graph", "litert"))

    backend: str = setting(
        "tensorflow",
        "The framework. Without the flag, KERAS_BACKEND says which, or else the run.",
        LAUNCH,
        choices=("tensorflow", "jax", "torch"),
    )
    device: str = setting("auto", "auto, cpu, gpu, or some GPUs, as in gpu:0,2.", LAUNCH)
    strategy: str = setting(
        "auto", "How to spread training.", LAUNCH, choices=("auto", "single", "mirrored", "multi_worker")
    )
    precision: str = setting(
        "auto", "The arithmetic.", LAUNCH, choices=("auto", "float32", "mixed_float16", "mixed_bfloat16")
    )
    jit_compile: bool | None = setting(None, "Compile the whole step with XLA; by default where that pays.", LAUNCH)
    deterministic: bool | None = setting(
        None, "Repeat bit for bit on a GPU too, as by default; without it, steps are faster.", LAUNCH
    )
    log_device_placement: bool = setting(False, "Log the device of every operation.", COMMAND)
    verbosity: int = setting(0, "1 or more shows the framework's own messages.", COMMAND, aliases=("v",))

    def __new__(cls, **arguments: Any) -> Self:
        """Notes which settings were given.

        `dataclasses.replace` passes its changes first, and then copies every other field, starting with `_given`.
        """
        names = list(arguments)
        if "_given" in names:
            names = [*names[: names.index("_given")], *arguments["_given"]]
        config = super().__new__(cls)
        object.__setattr__(config, "_given", tuple(dict.fromkeys(names)))
        return config

    def __post_init__(self, _given: tuple[str, ...]) -> None:
        given = self.read_values(self.given())
        preset = given.get("preset", "default")
        if preset != "default" and preset not in self.presets:
            raise UserError(f"--preset cannot be {preset!r}. {self.task} has: {listing(['default', *self.presets])}.")
        defaults = self.defaults(preset, given.get("dataset", "auto"))
        for name, value in (defaults | given).items():
            object.__setattr__(self, name, value)
        if self.format not in self.formats:
            raise UserError(f"{self.task} cannot export --format={self.format}. Choose from: {listing(self.formats)}.")
        if self.time_limit == 0:
            raise UserError("--time_limit must be above 0. For no limit, leave it out.")
        check_label_flags(self.labels, self.name_pattern, self.encoding, self.class_column, self.text_column)
        self._finalize()

    def _finalize(self) -> None:
        """Where a task checks its settings against each other, and fills in those that follow from others."""

    @classmethod
    def settings(cls) -> dict[str, tuple[Any, Setting]]:
        """Each setting's type and declaration."""
        return {field.name: (field.type, field.metadata["setting"]) for field in dataclasses.fields(cls)}

    @classmethod
    def names_in(cls, *scopes: Scope) -> list[str]:
        return [name for name, (_, declared) in cls.settings().items() if declared.scope in scopes]

    @classmethod
    def stored_names(cls) -> list[str]:
        return cls.names_in(*(set(Scope) - {COMMAND}))

    @classmethod
    def defaults(cls, preset: str, dataset: str) -> Values:
        declared = {name: one.default for name, (_, one) in cls.settings().items()}
        overrides = cls.task_defaults | cls.dataset_defaults.get(dataset, {}) | cls.presets.get(preset, {})
        return cls.read_values(declared | overrides)

    @classmethod
    def read_values(cls, values: Values) -> Values:
        """Turns flags' text or Python values into the settings' types, and checks each by itself."""
        return {
            name: declared.read(name, annotation, values[name])
            for name, (annotation, declared) in cls.settings().items()
            if name in values
        }

    @property
    def trains(self) -> bool:
        return self.mode == "train" and not self.dry_run

    def given(self) -> Values:
        """The settings that the user gave, as opposed to those filled in."""
        return {name: getattr(self, name) for name in vars(self)["_given"]}

    def stored(self) -> Values:
        """The settings that `config.json` holds."""
        return {name: getattr(self, name) for name in self.stored_names()}

    def epochs_for(self, steps_per_epoch: int) -> int:
        """`--epochs`, or what the budget buys: a fixed number would leave a small data set too few steps to learn."""
        within_budget = math.ceil(self.example_budget / self.batch_size / steps_per_epoch)
        return self.epochs or min(max(within_budget, MIN_EPOCHS), MAX_EPOCHS)
