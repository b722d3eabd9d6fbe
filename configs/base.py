"""What the configs of all tasks share."""

import math
from typing import ClassVar

from ..core.errors import UserError, listing
from .label_flags import check_label_flags
from .options import CommandOptions, HardwareOptions, LengthOptions, SavingOptions
from .recipe import DataSettings, TrainingSettings
from .settings import Values

MIN_EPOCHS = 3
MAX_EPOCHS = 100


class Config(CommandOptions, DataSettings, TrainingSettings, LengthOptions, SavingOptions, HardwareOptions):
    """A task's recipe, and the options of one launch. Its arguments are the flags.

    A setting takes the value given, or else its preset's, its data set's, or its default. A subclass declares settings
    of its own with `setting` and `option`, and changes a default by assigning to its name.
    """

    task: ClassVar[str]  # its name in a run's folder and `config.json`
    short_name: ClassVar[str | None] = None  # for --task
    summary: ClassVar[str] = ""  # one line, for --help
    example: ClassVar[str] = ""  # of flags that train, for --help
    has_demo: ClassVar[bool] = False  # whether it reads --dataset=demo, and takes that when no data is named
    public_dataset: ClassVar[str | None] = None  # what it takes in place of the demo, if that can be had
    formats: ClassVar[tuple[str, ...]] = ()  # what it exports
    dataset_defaults: ClassVar[dict[str, Values]] = {}
    presets: ClassVar[dict[str, Values]] = {}
    gpu_preset: ClassVar[str] = "large"  # the one to suggest where there is a GPU
    muon_by_gate: ClassVar[bool] = False  # whether the optimizer orthogonalises an LSTM's four gates one by one
    shape_settings: ClassVar[tuple[str, ...]] = ()  # the model's arguments that its weights depend on

    @property
    def cpu_bfloat16_pays(self) -> bool:
        """Whether a step is faster in it, and learns as well, if this CPU has it."""
        return False

    def _resolve(self) -> None:
        if self.preset != "default" and self.preset not in self.presets:
            raise UserError(
                f"--preset cannot be {self.preset!r}. {self.task} has: {listing(['default', *self.presets])}."
            )
        self._fill(**self.defaults(self.preset, self.dataset) | self.given)
        if self.format not in self.formats and (self.mode == "export" or "format" in self.given):
            way_out = f"Choose from: {listing(self.formats)}." if self.formats else "Its config lists no `formats`."
            raise UserError(f"{self.task} cannot export --format={self.format}. {way_out}")
        if self.time_limit == 0:
            raise UserError("--time_limit must be above 0. For no limit, leave it out.")
        check_label_flags(self.labels, self.name_pattern, self.encoding, self.class_column, self.text_column)
        self._finalize()

    def _finalize(self) -> None:
        """Where a task checks its settings against each other, and fills in those that follow from others."""

    @classmethod
    def defaults(cls, preset: str, dataset: str) -> Values:
        declared = {name: one.default for name, one in cls.settings().items()}
        return cls.read_values(declared | cls.dataset_defaults.get(dataset, {}) | cls.presets.get(preset, {}))

    @classmethod
    def stored_names(cls) -> list[str]:
        return [name for name, one in cls.settings().items() if one.is_stored]

    @classmethod
    def data_names(cls) -> list[str]:
        return [name for name, one in cls.settings().items() if one.locates_data]

    @property
    def task_module(self) -> str:
        """For Reprise's own tasks: the file in `tasks/` whose `TASK` runs this config."""
        return self.task

    @property
    def trains(self) -> bool:
        return self.mode == "train" and not self.dry_run

    def stored(self) -> Values:
        """The settings that `config.json` holds."""
        return {name: getattr(self, name) for name in self.stored_names()}

    def epochs_for(self, steps_per_epoch: int) -> int:
        """`--epochs`, or what the budget buys: a fixed number would leave a small data set too few steps to learn."""
        within_budget = math.ceil(self.example_budget / self.batch_size / steps_per_epoch)
        return self.epochs or min(max(within_budget, MIN_EPOCHS), MAX_EPOCHS)
