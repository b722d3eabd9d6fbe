"""Reading lines of text."""

import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from rapidfuzz.distance import Levenshtein

from ..callbacks import Summaries
from ..configs.ocr_ctc import OcrConfig
from ..core.atomic import check_outputs, write_text
from ..core.errors import listing
from ..core.log import log
from ..core.pictures import save_png
from ..data.files import named_inputs
from ..data.images.decoding import IMAGE_SUFFIXES, read_in_batches
from ..data.splits import Corpus, Splits, evenly_spaced
from ..data.stream import Example, Examples, SampleContext, evaluation_stream
from ..data.text.augmentation import distort_line
from ..data.text.demo import demo_lines
from ..data.text.layouts import pair_lines
from ..data.text.lines import LineFormat, TextLine, frames_needed, read_line, read_text_lines
from ..models.layers.scaling import resize_line
from ..models.line_reader import PIXELS_PER_FRAME, WIDTH_MULTIPLE, LineReader, frames_in
from ..reports.plots import draw_sheet
from ..reports.tables import write_predictions
from .task import DataSummary, Export, Task

PREVIEW_LINES = 12
REPORT_LENGTH = 30  # confusions, and lines, in the report of errors
MAX_LISTED_CHARACTERS = 300


class LineReading(Task[OcrConfig, LineReader, TextLine]):
    model_class = LineReader
    monitor = ("cer", "min")
    unit = "lines"

    def read(self) -> Corpus[TextLine]:
        config = self.config
        line_format = LineFormat(config.line_height, resize_line, frames_in)
        if config.data_dir is None:
            return demo_lines(line_format)
        return read_text_lines(Path(config.data_dir), config.labels, line_format, self.read_options)

    def listed_files(self) -> Iterator[Path]:
        config = self.config
        if config.data_dir is not None and Path(config.data_dir).exists():
            pairing = pair_lines(Path(config.data_dir), config.labels)
        elif config.labels not in (None, "filenames"):  # prediction needs no --data_dir
            pairing = pair_lines(Path(str(config.labels)).expanduser(), None)
        else:
            return
        yield from pairing.accounted_for

    def model_arguments(self, corpus: Corpus[TextLine], splits: Splits[TextLine]) -> dict[str, Any]:
        alphabet = "".join(sorted({character for line in splits["train"] for character in line.text}))
        return self.settings("line_height", "widths", "rnn_size", "num_layers", "dropout") | {"alphabet": alphabet}

    def describe(self, model: LineReader, splits: Splits[TextLine]) -> str:
        more = " and more" if len(model.alphabet) > MAX_LISTED_CHARACTERS else ""
        lines = [f"Alphabet of {len(model.alphabet):,}: {model.alphabet[:MAX_LISTED_CHARACTERS]!r}{more}"]
        for name in ("validation", "test"):
            if unknown := _unknown_characters(model, splits[name]):
                lines.append(f"Only in the {name} part, and so errors there: {listing(map(repr, unknown), 100)}")
        alphabet = set(model.alphabet)
        if splits["validation"] and not any(alphabet.issuperset(line.text) for line in splits["validation"]):
            lines.append("Every validation line has such a character, so there is a val_cer but no val_loss.")
        return "\n".join(lines)

    def summarize(self, splits: Splits[TextLine]) -> DataSummary:
        lines = [line for items in splits.values() for line in items]
        widths = [line.images[0].shape[1] for line in lines]
        lengths = [len(line.text) for line in lines]
        return DataSummary(
            ranges={
                f"width in pixels, at height {self.config.line_height}": (min(widths), max(widths)),
                "characters in a text": (min(lengths), max(lengths)),
            },
            examples=[(line.name, line.text) for line in evenly_spaced(lines, 5)],
        )

    def examples(self, model: LineReader, items: Sequence[TextLine], training: bool) -> Examples:
        classes = {character: index for index, character in enumerate(model.alphabet)}

        def load(index: int, context: SampleContext | None) -> Example:
            line = items[index]
            image = line.images[0 if context is None else context.epoch % len(line.images)]
            if context is not None and self.config.augment_data:
                image = distort_line(image, context.rng, min_width=PIXELS_PER_FRAME * frames_needed(line.text))
            return {
                "line": image,
                "label": np.array([classes.get(character, -1) for character in line.text], np.int32),
                "width": np.array(image.shape[1], np.int32),
                "length": np.array(len(line.text), np.int32),
            }

        widths = np.array([line.images[0].shape[1] for line in items])
        return Examples(len(items), load, lengths=widths, ragged={"line": WIDTH_MULTIPLE, "label": 1})

    def draw_batch(self, model: LineReader, batch: dict[str, np.ndarray]) -> np.ndarray:
        lines = [line[:, :width] for line, width in zip(batch["line"], batch["width"], strict=True)]
        labels = [label[:length] for label, length in zip(batch["label"], batch["length"], strict=True)]
        captions = ["".join(model.alphabet[index] for index in label[:110]) for label in labels]
        return draw_sheet(lines, captions, 2, (7, 0.62))

    def preview(self, model: LineReader, items: Sequence[TextLine], stem: Path, summaries: Summaries) -> None:
        shown = evenly_spaced(items, PREVIEW_LINES)
        images = [line.images[0] for line in shown]
        texts = [text for image in images for text, _ in model.read_resized([image])]
        captions = [f"true: {line.text}\nread: {text}" for line, text in zip(shown, texts, strict=True)]
        sheet = draw_sheet(images, captions, 2, (6, 0.9))
        save_png(Path(f"{stem}.png"), sheet)
        write_text(Path(f"{stem}.txt"), "\n\n".join(captions) + "\n")  # the picture's font lacks many scripts
        summaries.image("predictions", sheet)
        summaries.text("texts", "\n\n".join(captions))

    def evaluate(self, model: LineReader, items: Sequence[TextLine], stem: Path) -> dict[str, Any]:
        report = Path(f"{stem}-errors.txt")
        check_outputs(report)
        texts = [""] * len(items)
        losses = []
        for batch in evaluation_stream(self.examples(model, items, training=False), self.config.batch_size):
            logits = model.infer(batch["line"], batch["width"])
            readings = model.transcribe(logits, batch["width"], self.config.beam_width)
            for index, (text, _) in zip(batch["index"].numpy(), readings, strict=True):
                texts[index] = text
            batch_losses, weights = model.finite_losses(logits, batch)
            losses += batch_losses[weights > 0].numpy().tolist()
        write_text(report, _error_report(items, texts))
        log.info(f"Wrote {report}")
        pairs = [(line.text, text) for line, text in zip(items, texts, strict=True)]
        return {
            "examples": len(items),
            "loss": float(np.mean(losses)) if losses else None,
            "cer": _error_rate(pairs),
            "wer": _error_rate([(true.split(), read.split()) for true, read in pairs]),
            "line_accuracy": sum(true == read for true, read in pairs) / len(pairs),
            "unknown_characters": "".join(_unknown_characters(model, items)),
        }

    def predict(self, model: LineReader, samples: Path) -> None:
        config = self.config
        paths = named_inputs(config.input, IMAGE_SUFFIXES, "images")
        read = functools.partial(read_line, line_format=LineFormat(model.line_height, resize_line, frames_in))

        def rows() -> Iterator[list[Any]]:
            for files, lines in read_in_batches(paths, read, config.batch_size, self.read_options):
                for path, (text, confidence) in zip(files, model.read_resized(lines, config.beam_width), strict=True):
                    yield [str(path), text, round(confidence, 4)]

        write_predictions(["file", "text", "confidence"], rows(), config.output)

    def export(self, model: LineReader) -> Export:
        notes = {"alphabet": list(model.alphabet)}
        if self.config.format == "saved_model":
            return Export(model.read_files, [tf.TensorSpec([None], tf.string, "images")], notes)
        return Export(model.read_greedily, [tf.TensorSpec([None, None, None], tf.uint8, "lines")], notes)


def _unknown_characters(model: LineReader, lines: Sequence[TextLine]) -> list[str]:
    return sorted({character for line in lines for character in line.text} - set(model.alphabet))


def _error_rate(pairs: Sequence[tuple[Sequence[str], Sequence[str]]]) -> float:
    """All edits over all true characters or words."""
    return sum(Levenshtein.distance(true, read) for true, read in pairs) / sum(len(true) for true, _ in pairs)


def _error_report(lines: Sequence[TextLine], texts: Sequence[str]) -> str:
    wrong = [(line, text) for line, text in zip(lines, texts, strict=True) if line.text != text]
    wrong.sort(key=lambda pair: -Levenshtein.distance(pair[0].text, pair[1]))
    confusions = collections.Counter(
        (line.text[edit.src_start : edit.src_end], text[edit.dest_start : edit.dest_end])
        for line, text in wrong
        for edit in Levenshtein.opcodes(line.text, text)
        if edit.tag != "equal"
    )
    report = ["The commonest confusions (count, true, read)", ""]
    report += [f"{count:6}  {true!r} -> {read!r}" for (true, read), count in confusions.most_common(REPORT_LENGTH)]
    report += ["", f"The worst lines, of {len(wrong)} with errors"]
    report += [f"\n{line.name!r}\n  true: {line.text}\n  read: {text}" for line, text in wrong[:REPORT_LENGTH]]
    return "\n".join(report) + "\n"


TASK = LineReading
