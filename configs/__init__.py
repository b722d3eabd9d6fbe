"""Each task's settings and presets. Nothing here imports TensorFlow, so that `--help` and mistakes answer at once."""

import importlib

from .base import Config

TASK_NAMES = ("cifar_crnn", "ocr_ctc", "motion_rnn", "video_pixel")

for _name in TASK_NAMES:
    importlib.import_module(f"{__name__}.{_name}")

CONFIGS: dict[str, type[Config]] = {config.task: config for config in Config.__subclasses__()}
