"""Reading lines of text."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import KerasTensor, ops

from ..callbacks import Summaries
from ..configs.ocr_ctc import OcrConfig
from ..core.atomic import check_outputs, write_text
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.pictures import save_png
from ..data.corpus import Corpus
from ..data.labels.options import LabelOptions
from ..data.pages.corpus import read_pages
from ..data.pages.page_files import page_files
from ..data.pages.training_pages import TrainingPage, pages_of, with_images
from ..data.pages.typed_pages import cut_pairs, recut
from ..data.splits import Splits, evenly_spaced
from ..data.stream import Example, Examples, SampleContext, evaluation_stream
from ..data.text.augmentation import distort_line
from ..data.text.demo import demo_lines
from ..data.text.direction import detect_order, prevailing_direction, to_visual, without_direction_marks
from ..data.text.language_texts import language_texts, lines_with, read_text_file
from ..data.text.lines import LINES, LineFormat, TextLine, frames_needed, read_line, read_text_lines
from ..models.language_model import LanguageModel, NGrams
from ..models.language_model_tuning import tune
from ..models.layers.scaling import resize_line
from ..models.line_reader import LABEL_MULTIPLE, PIXELS_PER_FRAME, WIDTH_MULTIPLE, LineReader, frames_in
from ..reports.line_errors import Reading, error_rate, error_rates, error_report
from ..reports.line_exports import compare_readings, export_notes
from ..reports.line_sheets import draw_labels, draw_readings, list_readings
from ..reports.page_errors import report_pages
from ..reports.suspects import SHEET_SUSPECTS, Suspect, write_suspects
from ..reports.tables import write_csv
from ..reports.text_order import check_readings, describe_order
from ..reports.transcripts import write_transcripts
from ..reports.typed_pairs import draw_pairs, report_pairs
from . import ocr_pages
from .task import DataSummary, Export, Serve, Stages, Task

FIRST_MODEL_STEPS = 800
PREVIEW_LINES = 12
EXPORT_CHECK_LINES = 200
AGREEMENT_IN_8_BITS = 0.998  # so the error rate moves by 0.2 points at most
MAX_LISTED_CHARACTERS = 300
# Of the validation texts, for choosing a language model: fewer cannot show that it helps, and more only take time.
MIN_TUNING_CHARACTERS = 200
MAX_TUNING_CHARACTERS = 8_000
MIN_CHOOSING_CHARACTERS = 1000  # of the validation texts, for choosing the best epoch


class LineReading(Task[OcrConfig, LineReader, TextLine]):
    model_class = LineReader
    monitor = ("cer", "min")
    unit = "lines"
    kind = LINES
    tuning_settings = ("language_model",)

    @property
    def label_options(self) -> LabelOptions:
        return dataclasses.replace(super().label_options, label_format=self.config.label_format)

    @property
    def line_format(self) -> LineFormat:
        return LineFormat(self.config.line_height, resize_line, frames_in)

    def read(self) -> Corpus[TextLine]:
        config = self.config
        if config.mode == "train" and config.language_file is not None:
            read_text_file(config.language_file)  # it is needed only after training, which is too late for an error
        if config.data_dir is None:
            return demo_lines(self.line_format, config.cache_dir)
        path = Path(config.data_dir)
        if files := page_files(path, self.label_options):
            return read_pages(path, files, self.line_format, ocr_pages.marker(), self.read_options, self.label_options)
        return read_text_lines(path, self.line_format, self.read_options, self.label_options)

    def preset_for_data(self) -> str | None:
        files = page_files(Path(self.config.data_dir), self.label_options) if self.config.data_dir else None
        return "handwriting" if files and ocr_pages.looks_handwritten(files) else None

    def model_arguments(self, corpus: Corpus[TextLine], splits: Splits[TextLine]) -> dict[str, Any]:
        direction = self._direction(splits["train"])
        characters = {character for line in splits["train"] for character in to_visual(line.text, direction)}
        settings = self.settings("line_height", "widths", "rnn_size", "num_layers", "dropout")
        return settings | {"alphabet": "".join(sorted(characters)), "direction": direction}

    def _direction(self, lines: Sequence[TextLine]) -> str | None:
        """The model's `direction`. Texts are taken to be in logical order unless the flag or the data say otherwise."""
        direction = prevailing_direction(line.text for line in lines)
        order = self.config.text_order
        if order == "auto" and direction is not None and (found := detect_order(with_images(lines), direction)):
            order = found.name
        return None if order == "visual" else direction

    def describe(self, model: LineReader, splits: Splits[TextLine]) -> str:
        more = " and more" if len(model.alphabet) > MAX_LISTED_CHARACTERS else ""
        lines = [f"Alphabet of {len(model.alphabet):,}: {model.alphabet[:MAX_LISTED_CHARACTERS]!r}{more}"]
        for name in ("validation", "test"):
            if unknown := _unknown_characters(model, splits[name]):
                lines.append(f"Only in the {name} part, and so errors there: {listing(map(repr, unknown), 100)}")
        alphabet = set(model.alphabet)
        labels = [to_visual(line.text, model.direction) for line in splits["validation"]]
        if labels and not any(map(alphabet.issuperset, labels)):
            lines.append("Every validation line has such a character, so there is a val_cer but no val_loss.")
        lines += describe_order(model, with_images(splits["train"]), is_given=self.config.text_order != "auto")
        if self.config.language_model != "none" and _characters(splits["validation"]) < MIN_TUNING_CHARACTERS:
            lines.append(
                f"No language model: choosing one takes {MIN_TUNING_CHARACTERS} characters of validation text."
            )
        return "\n".join(lines)

    def summarize(self, splits: Splits[TextLine]) -> DataSummary:
        lines = with_images([line for items in splits.values() for line in items])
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
        if training and not (items := with_images(items)):
            raise UserError("No line of the training pages fits a typed one. Type a line for a line, of upright pages.")

        def load(index: int, context: SampleContext | None) -> Example:
            line = items[index]
            label = to_visual(line.text, model.direction)
            image = line.images[0 if context is None else context.epoch % len(line.images)]
            if context is not None and self.config.augment_data:
                min_width = PIXELS_PER_FRAME * frames_needed(label)
                image = distort_line(image, context.rng, min_width, self.config.warp, self.config.erase)
            return {
                "line": image,
                "label": np.array(model.label_of(label), np.int32),
                "width": np.array(image.shape[1], np.int32),
                "length": np.array(len(label), np.int32),
            }

        widths = np.array([line.images[0].shape[1] for line in items])
        return Examples(len(items), load, lengths=widths, ragged={"line": WIDTH_MULTIPLE, "label": LABEL_MULTIPLE})

    def draw_batch(self, model: LineReader, batch: dict[str, np.ndarray]) -> np.ndarray:
        lines = [line[:, :width] for line, width in zip(batch["line"], batch["width"], strict=True)]
        labels = [label[:length] for label, length in zip(batch["label"], batch["length"], strict=True)]
        return draw_labels(lines, [model.text_of(label) for label in labels], model.direction)

    def preview(self, model: LineReader, items: Sequence[TextLine], stem: Path, summaries: Summaries) -> None:
        shown = evenly_spaced(items, PREVIEW_LINES)
        readings = [_reading(model, line, text) for line in shown for text, _ in model.read_resized(line.images[:1])]
        sheet = draw_readings(readings, model.direction)
        save_png(Path(f"{stem}.png"), sheet)
        write_text(Path(f"{stem}.txt"), f"{list_readings(readings)}\n")  # the picture's font lacks many scripts
        summaries.image("predictions", sheet)
        summaries.text("texts", list_readings(readings))

    def show_data(self, splits: Splits[TextLine], samples: Path) -> str:
        pages = ocr_pages.typed_pages([line for items in splits.values() for line in items])
        if not pages:
            return ""
        draw_pairs(pages, samples / "pairs")
        unpaired = sum(page.pairs.count([]) for page in pages)
        return (
            f"Typed lines under their pairs, which go by length until a first model checks them ({unpaired:,} have "
            f"none): {samples / 'pairs'}"
        )

    def prepare(self, model: LineReader, splits: Splits[TextLine], stages: Stages) -> Splits[TextLine]:
        if pages := ocr_pages.typed_pages([*splits["train"], *splits["validation"]]):
            pages = self._checked_pairs(model, splits["train"], pages, stages)
            cut = cut_pairs(pages, "checked pairs", self.line_format, self.read_options)
            splits = splits | {name: with_images(recut(splits[name], cut)) for name in ("train", "validation")}
        if self.config.line_finder == "adapted":
            model.finder_weights = ocr_pages.adapt_finder(pages_of(splits["train"]), stages)
        return splits

    def _checked_pairs(
        self, model: LineReader, lines: Sequence[TextLine], pages: Sequence[TrainingPage], stages: Stages
    ) -> list[TrainingPage]:
        """A first model learns from the pairs by length, and reads the pages. `model` goes on from its weights."""

        def make_first() -> LineReader:
            first = type(model).from_config(model.get_config())
            first.take_weights(model)
            return first

        examples = functools.partial(self.examples, model, lines, training=True)
        first = stages.fit("first_model", make_first, examples, self.config.batch_size, FIRST_MODEL_STEPS)
        if not stages.main_has_begun:
            model.take_weights(first)

        def check() -> dict[str, Any]:
            checked = ocr_pages.check_pairs(pages, ocr_pages.recognizer_of(first, self.config))
            report_pairs(checked, stages.samples, self.name_in_data)
            return {page.digest: page.geometry() for page in checked}

        geometries = stages.once("pairs", check)
        return [page.with_geometry(geometries[page.digest]) for page in pages]

    def best_is_luck(self, splits: Splits[TextLine]) -> bool:
        return _characters(splits["validation"]) < MIN_CHOOSING_CHARACTERS <= _characters(splits["train"])

    def can_tune(self, splits: Splits[TextLine]) -> bool:
        return _characters(splits["validation"]) >= MIN_TUNING_CHARACTERS

    def tune(self, best: LineReader, final: LineReader, splits: Splits[TextLine]) -> bool:
        earlier = best.language_model
        is_tried = self.config.language_model != "none"
        best.language_model = final.language_model = self._choose_language_model(best, splits) if is_tried else None
        return best.language_model is not earlier

    def _choose_language_model(self, model: LineReader, splits: Splits[TextLine]) -> LanguageModel | None:
        texts = language_texts(splits, self.config.language_file)
        ngrams = NGrams.count((to_visual(text, model.direction) for text in texts), model.alphabet)
        lines = lines_with(splits["validation"], MAX_TUNING_CHARACTERS)
        probabilities = (one for line in lines for one in model.frame_probabilities(line.images[:1]))
        trial = tune(ngrams, probabilities, [model.label_of(to_visual(line.text, model.direction)) for line in lines])
        verdict = "is kept" if trial.clearly_helps else "does not clearly help, and is not kept"
        log.info(f"A language model of {ngrams.order}-grams from {len(texts):,} lines {verdict}: {trial}.")
        return trial.language_model if trial.clearly_helps else None

    def evaluate(self, model: LineReader, items: Sequence[TextLine], stem: Path) -> dict[str, Any]:
        files, report = Path(f"{stem}-files.csv"), Path(f"{stem}-errors.txt")
        check_outputs(files, report)
        readings, losses = self._read_lines(model, self._paired(model, items))
        check_readings(readings, model.direction)
        rows = [
            [self.name_in_data(one.line.name), one.true, one.read, round(error_rate([(one.true, one.read)]), 4)]
            for one in readings
        ]
        write_csv(files, [["file", "label", "predicted", "cer"], *rows])
        write_text(report, error_report(readings))
        log.info(f"Wrote {files} and {report}")
        finite = losses[np.isfinite(losses)]
        return {
            "examples": len(items),
            "loss": float(finite.mean()) if finite.size else None,
            **error_rates(readings),
            "unknown_characters": "".join(_unknown_characters(model, items)),
            **report_pages(readings, stem),
        }

    def _paired(self, model: LineReader, lines: Sequence[TextLine]) -> list[TextLine]:
        """Typed lines are looked for as prediction would find them. One that is not found gets a blank image."""
        recognizer = ocr_pages.recognizer_of(model, self.config)
        pages = [ocr_pages.found_and_paired(page, recognizer) for page in ocr_pages.typed_pages(lines)]
        return recut(lines, cut_pairs(pages, "scored pairs", recognizer.line_format, self.read_options))

    def _read_lines(self, model: LineReader, items: Sequence[TextLine]) -> tuple[list[Reading], np.ndarray]:
        """Also gives each text's loss, which is infinite if it has a character from outside the alphabet."""
        self._log_decoding(model)
        texts = [""] * len(items)
        losses = np.zeros(len(items))
        for batch in evaluation_stream(self.examples(model, items, training=False), self.config.batch_size):
            logits = model.infer(batch["line"], batch["width"])
            results = model.transcribe(logits, batch["width"], self.config.beam_width)
            for index, (text, _) in zip(batch["index"], results, strict=True):
                texts[index] = text
            scores = model.label_losses(logits, batch["width"], batch["label"], batch["length"])
            batch_losses, is_finite = map(ops.convert_to_numpy, scores)
            losses[batch["index"]] = np.where(is_finite > 0, batch_losses, np.inf)
        return [_reading(model, line, text) for line, text in zip(items, texts, strict=True)], losses

    def audit(self, model: LineReader, stem: Path) -> None:
        """By the CTC loss of each text. Characters that the model lacks are left out, as it cannot judge those."""
        corpus = self.read()
        items = self._paired(model, corpus.items)
        unknown = dict.fromkeys(map(ord, _unknown_characters(model, items)))
        lines = [dataclasses.replace(line, text=line.text.translate(unknown)) for line in items]
        readings, losses = self._read_lines(model, lines)
        suspects = [
            Suspect(index, readings[index].read, float(losses[index]))
            for index in np.argsort(-losses, kind="stable").tolist()
            if readings[index].read != readings[index].true
        ]
        shown = suspects[:SHEET_SUSPECTS]
        worst = [_reading(model, items[one.index], one.suggested) for one in shown]
        names = [corpus.name_of(corpus.rows[one.index]) for one in shown]
        write_suspects(stem, corpus, suspects, draw_readings(worst, model.direction, names))

    def file_reader(self, model: LineReader) -> Callable[[Path], np.ndarray]:
        return functools.partial(read_line, line_format=LineFormat(model.line_height, lambda line, _: line, frames_in))

    def predict(self, model: LineReader, samples: Path) -> None:
        config = self.config
        self._log_decoding(model)
        recognizer = ocr_pages.recognizer_of(model, config)
        write_transcripts(config.input, config.output, samples, recognizer, self.read_options, config.xml_format)

    def _log_decoding(self, model: LineReader) -> None:
        if model.language_model is not None and self.config.beam_width != 1:
            log.info("Decoding with the model's language model; --beam_width=1 decodes greedily, without it.")

    def export(self, model: LineReader) -> Export:
        from ..models.backends import tf_lines  # which imports TensorFlow

        is_saved_model = self.config.format == "saved_model"
        notes = export_notes(model, gives_text=is_saved_model)
        if is_saved_model:
            files = KerasTensor([None], "string", name="images")
            return Export(functools.partial(tf_lines.read_files, model), [files], notes)
        lines = KerasTensor([1 if self.config.format == "litert" else None, None, None], "uint8", name="lines")
        return Export(functools.partial(tf_lines.read_greedily, model), [lines], notes, AGREEMENT_IN_8_BITS)

    def check_export(self, model: LineReader, serve: Serve, items: Sequence[TextLine]) -> dict[str, float]:
        lines = evenly_spaced(with_images(items), EXPORT_CHECK_LINES)
        results = compare_readings(model, serve, lines, gives_text=self.config.format == "saved_model")
        if model.language_model is not None:
            log.warning(
                f"The export decodes greedily, without the language model. On {len(lines):,} validation lines its "
                f"character error rate is {results['export_cer']:.2%}, and that of --mode=predict is "
                f"{results['predict_cer']:.2%}."
            )
        return {"examples": len(lines), **results}


def _characters(lines: Sequence[TextLine]) -> int:
    return sum(len(line.text) for line in lines)


def _unknown_characters(model: LineReader, lines: Sequence[TextLine]) -> list[str]:
    characters = {character for line in lines for character in to_visual(line.text, model.direction)}
    return sorted(characters - set(model.alphabet))


def _reading(model: LineReader, line: TextLine, text: str) -> Reading:
    return Reading(line, line.text if model.direction is None else without_direction_marks(line.text), text)


TASK = LineReading
