"""The settings of `ocr_ctc`."""

import os
from pathlib import Path
from typing import ClassVar

from ..core.cpu import cpu_has_amx
from ..core.errors import UserError
from .base import Config
from .settings import Values, data_setting, option, setting


class OcrConfig(Config):
    task = "ocr_ctc"
    short_name = "ocr"
    summary = "Reads print or handwriting, learnt from lines or pages and their texts."
    example = "--data_dir=scans"
    has_demo = True
    formats = ("saved_model", "onnx", "graph", "litert")
    muon_by_gate = True  # whole, the LSTM's kernels would take a fifth of a step
    shape_settings = ("line_height", "widths", "rnn_size", "num_layers")
    dataset_defaults: ClassVar[dict[str, Values]] = {
        "demo": {"widths": (16, 32, 48), "rnn_size": 64, "example_budget": 8_000},
    }
    presets: ClassVar[dict[str, Values]] = {
        # Hands vary more than type, and their transcriptions are scarcer.
        "handwriting": {
            "line_height": 40,
            "widths": (24, 48, 96, 96),
            "num_layers": 2,
            "dropout": 0.3,
            "warp": 2.5,
            "erase": 0.04,
            "example_budget": 48_000,
        },
        "large": {
            "line_height": 48,
            "widths": (48, 96, 192, 192),
            "rnn_size": 256,
            "num_layers": 2,
            "batch_size": 32,
            "learning_rate": 0.002,
            "example_budget": 1_000_000,
        },
    }

    batch_size = 8  # a line holds dozens of characters, so a few lines are a large batch
    learning_rate = 0.004
    grad_clip = 50.0  # one mistranscribed line has a gradient hundreds of times the usual
    example_budget = 58_000  # for thousands of long lines, 15 to 30 minutes on two cores

    text_order: str = setting(
        "auto",
        "The order of right-to-left texts: logical as typed, visual from left to right, or auto to tell from the data.",
        choices=("auto", "logical", "visual"),
    )
    label_format: str = data_setting(
        "auto",
        "How texts are written down: plain takes them as they stand, however odd they look.",
        choices=("auto", "plain", "quoted", "tokens"),
    )
    line_height: int = setting(32, "Lines are scaled to this height, in pixels.", minimum=8, maximum=256)
    widths: tuple[int, ...] = setting((24, 48, 96), "Channels of each convolution; three or more.", minimum=1)
    rnn_size: int = setting(128, "Units in each direction of an LSTM.", minimum=1)
    num_layers: int = setting(1, "Stacked bidirectional LSTMs.", minimum=1)
    dropout: float = setting(0.2, "Fraction of each LSTM's output dropped in training.", minimum=0, maximum=0.9)
    language_model: str = setting(
        "auto",
        "What a character n-gram model learns from: auto for the training texts, a text file to add to them, or none. "
        "It is kept only where it clearly helps on validation.",
        free_in=("train",),
    )
    line_finder: str = setting(
        "adapted",
        "What finds the lines of pages without XML: a finder adapted to the training pages, or the general one.",
        choices=("adapted", "general"),
        free_in=("eval", "predict", "audit"),
    )
    warp: float = setting(1.0, "How far augmentation slants and bends a line; 1 suits print.", minimum=0, maximum=5)
    erase: float = setting(0.0, "Share of a line that augmentation hides, in small patches.", minimum=0, maximum=0.5)
    beam_width: int | None = option(
        None,
        "Width of the beam search; 1 decodes greedily. By default 16 with a language model, and else 1.",
        minimum=1,
        maximum=1000,
    )
    xml_format: str = option(
        "auto",
        "Of the XML that prediction writes. auto copies a page's own, and gives ALTO where it has none.",
        choices=("auto", "alto", "page"),
    )

    @property
    def language_file(self) -> Path | None:
        return None if self.language_model in ("auto", "none") else Path(self.language_model)

    @property
    def cpu_bfloat16_pays(self) -> bool:
        return cpu_has_amx()

    def _finalize(self) -> None:
        if len(self.widths) < 3:
            raise UserError(f"--widths needs three or more numbers, as in 24,48,96; it has {len(self.widths)}.")
        if self.language_file is not None:  # a later launch may start from another folder
            self._fill(language_model=os.path.abspath(os.path.expanduser(self.language_model)))
