"""How each framework is given its devices and its input. `framework` is the module of the one in use."""

import importlib
from typing import Any

import keras

framework: Any = importlib.import_module(f"{__name__}.{keras.config.backend()}")
