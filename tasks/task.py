"""What a task supplies to the shared path."""

import abc
import collections
import dataclasses
import importlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import keras
import numpy as np

from ..callbacks import Summaries
from ..configs import CONFIGS, OWN_TASKS
from ..configs.base import Config
from ..core.errors import UserError
from ..core.log import quiet
from ..data.corpus import Corpus, read_files
from ..data.examples import SPLITS, Row
from ..data.files import ReadOptions, with_suffix
from ..data.labels.listing import DataFolder, list_examples
from ..data.labels.options import Kind, LabelOptions
from ..data.splits import Assignment, Splits, assign_splits, items_by_split
from ..data.stream import Examples, evaluation_stream
from ..models.base import BaseModel
from ..models.layers.lstm import lstm_kernels
from ..models.optimizers.muon import Muon, WarmUpAndDecay

ConfigT = TypeVar("ConfigT", bound=Config)
ModelT = TypeVar("ModelT", bound=BaseModel)
ItemT = TypeVar("ItemT")
Serve = Callable[..., dict[str, np.ndarray]]  # runs a written export, from named inputs to named outputs


@dataclass(frozen=True)
class Export:
    """What `--mode=export` writes.

    Attributes:
        function: From the inputs to named outputs. An input is optional if its argument has an array as its default.
        notes: What a user of the outputs needs, such as class names. Each is written as `<name>.json`.
        agreement_in_8_bits: Below this, a LiteRT file keeps its weights in float32.
    """

    function: Callable[..., dict[str, Any]]
    inputs: list[keras.KerasTensor]
    notes: dict[str, Any]
    agreement_in_8_bits: float = 1.0


@dataclass(frozen=True)
class DataSummary:
    """What `--dry_run` prints of the data. Users' text goes in as it is; the runner escapes it.

    Attributes:
        ranges: The minimum and maximum of each named value or size, as in `{"width in pixels": (40, 1200)}`.
        examples: Five inputs from all over the data: each one's file name, and the label that was read for it.
    """

    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    examples: Sequence[tuple[str, str]] = ()


class Stages(Protocol):
    """Work that comes before a run's main fit, and that the run keeps."""

    @property
    def samples(self) -> Path:
        """The run's folder for reports."""

    @property
    def main_has_begun(self) -> bool:
        """Whether the main fit has a checkpoint, and so takes its weights from there."""

    def fit(
        self, name: str, make_model: Callable[[], ModelT], examples: Callable[[], Examples], batch_size: int, steps: int
    ) -> ModelT:
        """Trains a further model, for no more steps than the run has. It resumes, and once finished is only loaded."""

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        """What `compute` gave in the first launch that came here, as JSON holds it."""


class Task(abc.ABC, Generic[ConfigT, ModelT, ItemT]):
    """Joins a task's data, model and reports. An item is one unit of its data, such as an image or a clip.

    A task of your own needs `config_class`, `model_class` and the three abstract methods; see `examples/sounds.py`.
    """

    config_class: ClassVar[type[Config]]
    model_class: type[ModelT]
    monitor: ClassVar[tuple[str, str]] = ("loss", "min")  # the validation metric that picks the best model; or "max"
    unit: ClassVar[str] = "examples"  # what its items are called, such as "images"
    kind: ClassVar[Kind | None] = None  # of the files that it learns from
    tuning_settings: ClassVar[tuple[str, ...]] = ()  # the settings that only `tune` depends on
    task_flag: ClassVar[str | None] = None  # what `--task` must be to import it, if it is a user's own

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """A subclass that names a config is a user's own, and `reprise.fit` finds it by that config."""
        super().__init_subclass__(**kwargs)
        if "config_class" in vars(cls):
            name = getattr(cls.config_class, "task", "")
            if not name or name in CONFIGS:
                raise UserError(f'{cls.config_class.__name__} needs a name of its own, as in: task = "sounds"')
            cls.task_flag = f"{'FILE.py' if cls.__module__ == '__main__' else cls.__module__}:{cls.__name__}"
            OWN_TASKS[name] = cls

    def __init__(self, config: ConfigT) -> None:
        self.config = config

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions(self.config.cache_dir, self.config.skip_bad_files)

    @property
    def label_options(self) -> LabelOptions:
        config = self.config
        flags = self.settings("labels", "encoding", "name_pattern", "split_names")
        columns = self.settings("image_column", "split_column", "group_column")
        return LabelOptions(**flags, **columns, label_column=config.class_column or config.text_column)

    @property
    def fractions(self) -> dict[str, float]:
        return {"validation": self.config.val_fraction, "test": self.config.test_fraction}

    def settings(self, *names: str) -> dict[str, Any]:
        """These settings by name, for those that a model takes as they are."""
        return {name: getattr(self.config, name) for name in names}

    @abc.abstractmethod
    def read(self) -> Corpus[ItemT]:
        """Reads and checks the data that the config names."""

    def read_for(self, model_arguments: Mapping[str, Any]) -> Corpus[ItemT]:
        """Like `read`, for a model that exists. What was chosen from the data, such as a scale, is in its arguments."""
        return self.read()

    def read_files(self, decode: Callable[[Row], ItemT]) -> Corpus[ItemT]:
        """The files of `kind` in `--data_dir`, labelled by folders, tables or names. `decode` makes a row's item."""
        if self.kind is None or self.config.data_dir is None:
            raise UserError(f"{self.config.task} needs a --data_dir." if self.kind else "`read_files` needs a `kind`.")
        return read_files(Path(self.config.data_dir), self.kind, decode, self.read_options, self.label_options)

    def preset_for_data(self) -> str | None:
        """The preset of a new run that names none, if the data calls for another than the default."""
        return None

    def defaults_on_gpu(self) -> dict[str, Any]:
        """The settings that a new run takes where there is a GPU."""
        return {}

    def name_in_data(self, name: str) -> str:
        """An item's name from the data's folder, since a run holds no absolute path."""
        data = Path(self.config.data_dir or "")
        return os.path.relpath(name, data if data.is_dir() else data.parent) if os.path.isabs(name) else name

    def listed_files(self) -> Iterator[Path]:
        """The files that the data's tables name. They may lie outside `--data_dir`; no output may replace one."""
        options = self.label_options
        if self.kind is None:
            return
        if self.config.data_dir is not None and Path(self.config.data_dir).exists():
            folder = DataFolder.open(Path(self.config.data_dir), self.kind, options)
        elif Path(options.labels or "").is_file():  # prediction needs no --data_dir
            folder = DataFolder.open(Path(str(options.labels)), self.kind, dataclasses.replace(options, labels=None))
        else:
            return
        files = with_suffix(folder.files, self.kind.suffixes)
        yield from files
        with quiet():
            listing = list_examples(folder, files, self.kind)
        yield from (*listing.files, *listing.label_files)

    def piece_length(self, item: ItemT, groups_in_class: int) -> int | None:
        """For a recording that is to be split by time, the fewest frames that a piece may have."""
        return None

    def assign(self, corpus: Corpus[ItemT]) -> Assignment:
        return assign_splits(corpus, self.fractions, self.config.seed, self.piece_length)

    def splits_of(self, assignment: Assignment) -> Splits[ItemT]:
        return items_by_split(assignment)

    def describe_sizes(self, rows: Sequence[Row]) -> str:
        counts = collections.Counter(row.split for row in rows)
        return ", ".join(f"{counts[split]:,} {split}" for split in SPLITS) + f" {self.unit}"

    @abc.abstractmethod
    def model_arguments(self, corpus: Corpus[ItemT], splits: Splits[ItemT]) -> dict[str, Any]:
        """What `model_class` is made from, as JSON can hold it."""

    def shape_of(self, model: ModelT) -> dict[str, Any]:
        """The settings that give a new model the shape of this one, so that it can take this one's weights."""
        defaults = {name: one.default for name, one in inspect.signature(type(model).__init__).parameters.items()}
        arguments = defaults | model.get_config()
        names = self.config.shape_settings or self.config.settings()
        return {name: arguments[name] for name in names if name in arguments}

    def adapt(self, model: ModelT, items: Sequence[ItemT]) -> None:
        """Sets whatever a new model takes from the training items' statistics."""

    def optimizer(self, model: ModelT, total_steps: int) -> keras.optimizers.Optimizer:
        config = self.config
        return Muon(
            WarmUpAndDecay(config.learning_rate, total_steps, config.warmup),
            adam_for=[weight for layer in model.outer_layers() for weight in layer.weights],
            decay_rate=config.weight_decay,
            gated=lstm_kernels(model) if config.muon_by_gate else (),
            pretrained=model.pretrained_weights(),
            global_clipnorm=config.grad_clip or None,
        )

    def describe(self, model: ModelT, splits: Splits[ItemT]) -> str:
        """The classes, alphabet or the like, for the log."""
        return ""

    def summarize(self, splits: Splits[ItemT]) -> DataSummary:
        """What lets a user see at a glance whether the data was read as they meant."""
        return DataSummary()

    @abc.abstractmethod
    def examples(self, model: ModelT, items: Sequence[ItemT], training: bool) -> Examples:
        """Turns items into what the model's steps take."""

    def draw_batch(self, model: ModelT, batch: dict[str, np.ndarray]) -> np.ndarray | None:
        """A picture of training examples, for `--dry_run`."""
        return None

    def preview(self, model: ModelT, items: Sequence[ItemT], stem: Path, summaries: Summaries) -> None:
        """Shows the model at work on validation items, in files that start with `stem` and in TensorBoard."""

    def prepare(self, model: ModelT, splits: Splits[ItemT], stages: Stages) -> Splits[ItemT]:
        """Runs any stages that come before the main fit, and returns the splits that it is to use."""
        return splits

    def show_data(self, splits: Splits[ItemT], samples: Path) -> str:
        """Writes any further files of `--dry_run`, and says what they are."""
        return ""

    def best_is_luck(self, splits: Splits[ItemT]) -> bool:
        """Whether the validation part is too small to tell the best epoch. The last then takes its place."""
        return False

    def can_tune(self, splits: Splits[ItemT]) -> bool:
        """Whether training ends with `tune`."""
        return False

    def tune(self, best: ModelT, final: ModelT, splits: Splits[ItemT]) -> bool:
        """Gives both trained models what suits the best one on validation. Returns whether to save that one again."""
        return False

    def evaluate(self, model: ModelT, items: Sequence[ItemT], stem: Path) -> dict[str, Any]:
        """Returns `examples`, `loss` and the task's metrics, and writes any reports to files that start with `stem`."""
        examples = self.examples(model, items, training=False)
        return {"examples": examples.count} | model.mean_scores(evaluation_stream(examples, self.config.batch_size))

    def predict(self, model: ModelT, samples: Path) -> None:
        """Does `--mode=predict`. `samples` is where files go that `--output` does not place."""
        raise UserError(f"{type(self).__name__} has no method `predict`. In Python, `reprise.load` gives the model.")

    def prediction_flags(self, model: ModelT) -> str | None:
        """For the command that training ends with."""
        return None if type(self).predict is Task.predict else "--input=FILE_OR_FOLDER"

    def file_reader(self, model: ModelT) -> Callable[[Path], Any] | None:
        """Reads a file as `predict` does, for the model's own methods."""
        return None

    def audit(self, model: ModelT, stem: Path) -> None:
        """Lists the examples whose labels are probably wrong, in files that start with `stem`."""
        raise UserError(f"--mode=audit checks the classes of images and the texts of lines, and not {self.unit}.")

    def export(self, model: ModelT) -> Export:
        """The function that `--format` is to hold."""
        raise UserError(f"{type(self).__name__} has no method `export`.")

    def check_export(self, model: ModelT, serve: Serve, items: Sequence[ItemT]) -> dict[str, float]:
        """Compares the export with the model on some of these validation items.

        Returns how many `examples` that took, the share of answers in `agreement`, and any metrics of both.
        """
        return {"examples": 0}


def task_of(config: Config, model_class: type | None = None) -> Task[Any, Any, Any]:
    """`model_class` replaces the task's own."""
    if config.task in CONFIGS:
        task = importlib.import_module(f"{__package__}.{config.task_module}").TASK(config)
    elif config.task in OWN_TASKS:
        task = OWN_TASKS[config.task](config)
    else:
        raise UserError(f"No subclass of reprise.tasks.Task has `config_class = {type(config).__name__}`.")
    if model_class is not None:
        task.model_class = model_class
    return task
