"""Callbacks for any Keras model on TensorFlow, JAX or PyTorch. They work alone or together, in any order."""

from .best_checkpoint import BestCheckpoint
from .diagnostics import Diagnostics
from .resume import Resume
from .summaries import Summaries

__all__ = ["BestCheckpoint", "Diagnostics", "Resume", "Summaries"]
