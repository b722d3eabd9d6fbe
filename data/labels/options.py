"""What a listing is told: by the task, and by the user's flags."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .parts import PartNames


@dataclass(frozen=True)
class Kind:
    """The files that a task learns from.

    Attributes:
        noun: What messages call one of them.
        label: What a user says of each. Videos have no labels, and pages and packed images bring their own.
        labels_in_names: For `--labels=filenames`, where a label is not just the name without its serial number.
        default_label: Of a file that nothing gives a class. It is told whether any other file has one.
    """

    noun: str
    suffixes: Set[str]
    label: Literal["class", "text"] | None = None
    labels_in_names: Callable[[Sequence[Path], "LabelOptions"], list[str]] | None = None
    default_label: Callable[[Path, bool], str] | None = None

    @property
    def label_flag(self) -> str:
        return "--text_column" if self.label == "text" else "--class_column"

    def has_suffix(self, name: str) -> bool:
        return name[name.rfind(".") :].lower() in self.suffixes


@dataclass(frozen=True)
class LabelOptions:
    """The flags of the same names. `label_column` is `--text_column` or `--class_column`."""

    labels: str | None = None
    encoding: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    split_names: str | None = None
    name_pattern: str | None = None
    label_format: str = "auto"

    @property
    def part_names(self) -> PartNames:
        return PartNames.parse(self.split_names)

    @property
    def reads_names(self) -> bool:
        return self.labels == "filenames" or self.name_pattern is not None

    @property
    def chooses_columns(self) -> bool:
        return bool({self.image_column, self.label_column, self.split_column, self.group_column} - {None, "none"})


NO_FLAGS = LabelOptions()
