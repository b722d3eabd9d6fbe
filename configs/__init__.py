"""Each task's settings and presets. Nothing here imports TensorFlow, so that `--help` and mistakes answer at once."""

from .base import Config
from .cifar_crnn import CifarConfig as CifarConfig
from .motion_rnn import MotionConfig as MotionConfig
from .ocr_ctc import OcrConfig as OcrConfig
from .video_pixel import VideoConfig as VideoConfig

# A task is listed here as soon as its config is imported above.
CONFIGS: dict[str, type[Config]] = {config.task: config for config in Config.__subclasses__()}
