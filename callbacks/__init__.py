"""Callbacks for any Keras model on the TensorFlow backend. They work alone or together, in any order."""

from .best_checkpoint import BestCheckpoint
from .diagnostics import Diagnostics
from .resume import Resume
from .summaries import Summaries

__all__ = ["BestCheckpoint", "Diagnostics", "Resume", "Summaries"]
