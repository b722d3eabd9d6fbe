"""The `Task` interface, and one file for each task. A task of your own is written with the names here."""

from ..data.corpus import Corpus, corpus_of
from ..data.files import named_inputs
from ..data.labels.options import Kind
from ..data.stream import Examples
from ..models.base import Scores
from ..models.custom_model import CustomModel
from ..reports.tables import write_predictions
from .task import DataSummary, Export, Task

__all__ = [
    "Corpus",
    "CustomModel",
    "DataSummary",
    "Examples",
    "Export",
    "Kind",
    "Scores",
    "Task",
    "corpus_of",
    "named_inputs",
    "write_predictions",
]
