"""Keras 3 training that resumes bit for bit. Importing this package loads nothing heavy."""

__version__ = "1.0.0"
