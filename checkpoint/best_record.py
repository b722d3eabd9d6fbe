"""How good a saved model is. That is stored inside the model's file, so that the two always agree."""

import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import h5py

RECORD_NAME = "reprise_best.json"  # a member of a .keras file, or an attribute of a .weights.h5 file


@dataclass(frozen=True)
class Record:
    monitor: str
    value: float
    loss: float  # the validation loss, which breaks ties
    step: int
    experiment: dict[str, Any] = field(default_factory=dict, compare=False)  # the model, loss and data

    def is_better_than(self, other: "Record", mode: str) -> bool:
        sign = 1 if mode == "min" else -1
        return (sign * self.value, self.loss) < (sign * other.value, other.loss)


def add_record(path: Path, record: Record) -> None:
    text = json.dumps(asdict(record))
    if path.suffix == ".keras":
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(RECORD_NAME, text)
    else:
        with h5py.File(path, "a") as weights:
            weights.attrs[RECORD_NAME] = text


def read_record(path: Path) -> Record | None:
    """None for a file that is damaged, or that something else saved."""
    try:
        if path.suffix == ".keras":
            with zipfile.ZipFile(path) as archive:
                fields = json.loads(archive.read(RECORD_NAME))
        else:
            with h5py.File(path, "r") as weights:
                fields = json.loads(weights.attrs[RECORD_NAME])
        numbers = float(fields["value"]), float(fields["loss"]), int(fields["step"])
        return Record(fields["monitor"], *numbers, dict(fields.get("experiment", {})))
    except (KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile):
        return None
