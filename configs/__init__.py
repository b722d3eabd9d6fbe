"""Each task's settings and presets. Nothing here imports a framework, so that `--help` and mistakes answer at once."""

from typing import Any

from .base import Config as Config
from .cifar_crnn import CifarConfig as CifarConfig
from .motion_rnn import MotionConfig as MotionConfig
from .ocr_ctc import OcrConfig as OcrConfig
from .settings import option as option
from .settings import setting as setting
from .video_pixel import VideoConfig as VideoConfig

CONFIGS: dict[str, type[Config]] = {one.task: one for one in (CifarConfig, OcrConfig, MotionConfig, VideoConfig)}
OWN_TASKS: dict[str, Any] = {}  # users' subclasses of `Task`, by name. Each adds itself when its module is imported.


def config_class_of(task: str) -> type[Config] | None:
    """By the name that a run stores. It imports nothing."""
    return OWN_TASKS[task].config_class if task in OWN_TASKS else CONFIGS.get(task)
