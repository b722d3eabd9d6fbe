"""The models and their layers. Importing this package lets `keras.saving.load_model` open their files."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
