"""Image classification."""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from keras import KerasTensor, ops

from ..callbacks import Summaries
from ..configs.cifar_crnn import CifarConfig
from ..core.atomic import check_outputs
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.pictures import save_png
from ..data.files import IMAGE_SUFFIXES, named_inputs, with_suffix
from ..data.images.augmentation import augment_images, is_mirrored
from ..data.images.balancing import balanced_order, class_weights
from ..data.images.decoding import read_in_batches
from ..data.images.demo import demo_images
from ..data.images.labelled import IMAGES, Images, LabelledImage, read_labelled_images, read_tfds_images
from ..data.images.photographs import are_photographs
from ..data.images.squares import SquareFormat, SquareReader
from ..data.labels.usable import ways_to_label
from ..data.splits import Splits, evenly_spaced
from ..data.stream import Example, Examples, SampleContext, evaluation_stream
from ..models.calibration import fit_temperature
from ..models.image_classifier import ImageClassifier
from ..models.layers.scaling import resize_squares
from ..reports.class_scores import balanced_accuracy, class_scores, format_scores
from ..reports.plots import draw_confusion, draw_sheet
from ..reports.tables import write_csv, write_predictions
from .image_features import audit_classes, untrained_judge
from .task import DataSummary, Export, Serve, Task

SHEET_IMAGES = 24
EXPORT_CHECK_IMAGES = 200
AGREEMENT_IN_8_BITS = 0.98
SAME_PROBABILITY = 0.01  # runtimes round in their own ways
WHITENING_IMAGES = 500  # about this many give the first layer its statistics
MAX_MATRIX_CLASSES = 1000  # with more, the confusion matrix is nearly all zeros, and is written as a list
UNEQUAL_RATIO = 5  # of the largest class to the smallest, from which there is a warning
# Of the validation part, for calibration: fewer say too little, and more only take time.
MIN_CALIBRATION_IMAGES = 10
MAX_CALIBRATION_IMAGES = 2000
OWN_NETWORK_SETTINGS = ("architecture", "widths", "blocks", "rnn_size", "mirror", "shift", "erase")


class ImageClassification(Task[CifarConfig, ImageClassifier, LabelledImage]):
    model_class = ImageClassifier
    monitor = ("accuracy", "max")
    unit = "images"
    kind = IMAGES
    tuning_settings = ("calibrate",)

    def read(self) -> Images:
        given = self.config.value_range
        value_range = None if given is None else (given[0], given[1])
        return self._read(SquareFormat(self.config.image_size, resize_squares, value_range, crop=self.config.crop))

    def read_for(self, model_arguments: Mapping[str, Any]) -> Images:
        return self._read(_format_of(model_arguments))

    def _read(self, square_format: SquareFormat) -> Images:
        config = self.config
        if config.data_dir is not None:
            return read_labelled_images(Path(config.data_dir), square_format, self.read_options, self.label_options)
        if config.dataset == "demo":
            return demo_images(square_format.size, config.cache_dir)
        return read_tfds_images(config.dataset, square_format, self.read_options)

    def preset_for_data(self) -> str | None:
        """Photographs get a pretrained network, unless the command says something of the model."""
        config = self.config
        if config.fine_tune or config.views:
            return "photos"
        if config.given.keys() & {*OWN_NETWORK_SETTINGS, "image_size", "checkpoint"} or config.data_dir is None:
            return None
        with contextlib.suppress(UserError):  # `read` will report it, unless the images are packed
            if are_photographs(with_suffix(self.listed_files(), IMAGE_SUFFIXES)):
                log.info("These are photographs, so the run starts from a pretrained network.")
                return "photos"
        return None

    def model_arguments(self, corpus: Images, splits: Splits[LabelledImage]) -> dict[str, Any]:
        class_names = corpus.facts["class_names"]
        self._check_class_sizes(splits["train"])
        settings = self.settings(
            "image_size", "architecture", "widths", "blocks", "rnn_size", "dropout", "label_smoothing", "crop"
        )
        if value_range := corpus.facts.get("value_range"):
            settings["value_range"] = list(value_range)
        return settings | {"class_names": class_names, "mirror": self.config.augment_data and self.config.mirror}

    def _check_class_sizes(self, images: Sequence[LabelledImage]) -> None:
        counts = collections.Counter(image.class_name for image in images).most_common()
        largest, most = counts[0]
        smallest, fewest = counts[-1]
        if len(counts) < 2:
            raise UserError(
                f"The data has only one class, {largest!r}, and a classifier needs two or more. "
                + ways_to_label([Path(image.name) for image in images], IMAGES, self.label_options)
            )
        if most >= UNEQUAL_RATIO * fewest and not self.config.balance_classes:
            log.warning(
                f"The classes are very unequal: {largest!r} has {most:,} training images, and {smallest!r} has "
                f"{fewest:,}. The model may neglect the small ones and still be accurate, so look at balanced_accuracy "
                "in --mode=eval. --balance_classes shows all classes equally often."
            )

    def adapt(self, model: ImageClassifier, items: Sequence[LabelledImage]) -> None:
        model.adapt([image.pixels for image in items[:: max(len(items) // WHITENING_IMAGES, 1)]])

    def describe(self, model: ImageClassifier, splits: Splits[LabelledImage]) -> str:
        mirroring = "with mirror images" if model.mirror else "never mirrored"
        lines = [f"{len(model.class_names):,} classes, {mirroring}: {listing(model.class_names, 100)}"]
        if model.value_range is not None:
            lines.append("In images of over eight bits, {:g} is black and {:g} is white.".format(*model.value_range))
        if self.config.balance_classes:
            lines.append("All classes are shown equally often, and weigh the same in val_loss and val_accuracy.")
        if self.config.calibrate and not self.can_tune(splits):
            lines.append(f"Confidences will not be calibrated: that takes {MIN_CALIBRATION_IMAGES} validation images.")
        return "\n".join(lines)

    def summarize(self, splits: Splits[LabelledImage]) -> DataSummary:
        images = [image for items in splits.values() for image in items]
        darkest = min(int(image.pixels.min()) for image in images)
        brightest = max(int(image.pixels.max()) for image in images)
        return DataSummary({"pixel values": (darkest, brightest)})

    def examples(self, model: ImageClassifier, items: Sequence[LabelledImage], training: bool) -> Examples:
        config = self.config
        labels = {name: np.array(label, np.int32) for label, name in enumerate(model.class_names)}
        if unknown := {image.class_name for image in items} - labels.keys():
            raise UserError(f"The model does not know {listing(sorted(unknown))}. Its classes: {listing(labels)}.")

        classes = [image.class_name for image in items]
        image_at = balanced_order(classes, config.seed) if config.balance_classes and training else None
        weights = class_weights(classes) if config.balance_classes and not training else None
        views = np.array(0, np.int32), np.array(1, np.int32)

        def load(index: int, context: SampleContext | None) -> Example:
            image = items[image_at(index, context.epoch) if image_at and context else index]
            example = {"image": image.pixels, "label": labels[image.class_name]}
            if context is not None and config.augment_data and model.mirror:
                example["mirrored"] = views[int(is_mirrored(index, context))]
            if weights:
                example["class_weight"] = np.array(weights[image.class_name], np.float32)
            return example

        augment = functools.partial(augment_images, shift=config.shift, erase=config.erase)
        return Examples(len(items), load, augment=augment if config.augment_data else None)

    def draw_batch(self, model: ImageClassifier, batch: dict[str, np.ndarray]) -> np.ndarray:
        captions = [model.class_names[label][:18] for label in batch["label"]]
        return draw_sheet(list(batch["image"]), captions, 8, (1.2, 1.4))

    def preview(self, model: ImageClassifier, items: Sequence[LabelledImage], stem: Path, summaries: Summaries) -> None:
        shown = evenly_spaced(items, SHEET_IMAGES)
        probabilities = ops.convert_to_numpy(model.softmax(self._logits(model, shown)))
        sheet = _draw_predictions(shown, [(model.class_names[row.argmax()], row.max()) for row in probabilities])
        save_png(Path(f"{stem}.png"), sheet)
        summaries.image("predictions", sheet)

    def can_tune(self, splits: Splits[LabelledImage]) -> bool:
        return len(splits["validation"]) >= MIN_CALIBRATION_IMAGES

    def tune(self, best: ImageClassifier, final: ImageClassifier, splits: Splits[LabelledImage]) -> bool:
        """Each model gets its own temperature, since logits grow as training goes on."""
        earlier = best.temperature
        best.temperature = self._choose_temperature(best, splits["validation"])
        is_same = int(final.trained_steps.numpy()) == int(best.trained_steps.numpy())
        final.temperature = best.temperature if is_same else self._choose_temperature(final, splits["validation"])
        if self.config.calibrate:
            log.info(f"Confidences are calibrated on validation, with a temperature of {best.temperature:.3g}.")
        return best.temperature != earlier

    def _choose_temperature(self, model: ImageClassifier, items: Sequence[LabelledImage]) -> float:
        if not self.config.calibrate:
            return 1.0
        images = evenly_spaced(items, MAX_CALIBRATION_IMAGES)
        labels = {name: label for label, name in enumerate(model.class_names)}
        return fit_temperature(self._logits(model, images), np.array([labels[image.class_name] for image in images]))

    def _logits(self, model: ImageClassifier, items: Sequence[LabelledImage]) -> np.ndarray:
        batches = evaluation_stream(
            self.examples(model, items, training=False), min(self.config.batch_size, len(items))
        )
        return np.concatenate([ops.convert_to_numpy(model.infer(batch["image"])) for batch in batches])[: len(items)]

    def evaluate(self, model: ImageClassifier, items: Sequence[LabelledImage], stem: Path) -> dict[str, Any]:
        endings = ("files.csv", "classes.csv", "confusion.csv", "confusion.png", "mistakes.png")
        files, scores_file, table, plot, sheet = (Path(f"{stem}-{ending}") for ending in endings)
        check_outputs(files, scores_file, table, plot, sheet)

        def evaluate_batch(batch: Example) -> list[np.ndarray]:
            logits = model.infer(batch["image"])
            losses, _ = model.losses_and_hits(logits, ops.convert_to_tensor(batch["label"]))
            scores, losses, probabilities = map(ops.convert_to_numpy, (logits, losses, model.softmax(logits)))
            ranks = np.sum(scores > np.take_along_axis(scores, batch["label"][:, None], axis=1), axis=1)
            return [batch["label"], losses, ranks, scores.argmax(axis=1), probabilities.max(axis=1)]

        batches = evaluation_stream(self.examples(model, items, training=False), self.config.batch_size)
        columns = zip(*map(evaluate_batch, batches), strict=True)
        labels, losses, ranks, predictions, confidences = (np.concatenate(column)[: len(items)] for column in columns)

        names = model.class_names
        answers = (
            [self.name_in_data(image.name), image.class_name, names[label], f"{confidence:.4f}", f"{loss:.4f}"]
            for image, label, confidence, loss in zip(items, predictions, confidences, losses, strict=True)
        )
        write_csv(files, [["file", "label", "predicted", "confidence", "loss"], *answers])
        scores = class_scores(labels, predictions, names)
        for line in format_scores(scores):
            log.info(line)
        rows = [[name, score.precision, score.recall, score.count] for name, score in scores.items()]
        write_csv(scores_file, [["class", "precision", "recall", "count"], *rows])
        write_csv(table, _confusion_rows(labels, predictions, names))
        save_png(plot, draw_confusion(labels, predictions, names))
        worst = [index for index in np.argsort(-losses) if predictions[index] != labels[index]][:SHEET_IMAGES]
        mistakes = [(names[predictions[index]], confidences[index]) for index in worst]
        save_png(sheet, _draw_predictions([items[index] for index in worst], mistakes))
        log.info(f"Wrote {files}, {scores_file}, {table}, {plot} and {sheet}")
        return {
            "examples": len(items),
            "loss": float(losses.mean()),
            "accuracy": float(np.mean(predictions == labels)),
            "top5_accuracy": float(np.mean(ranks < 5)),
            "balanced_accuracy": balanced_accuracy(scores),
            "classes": {name: dataclasses.asdict(score) for name, score in scores.items()},
        }

    def predict(self, model: ImageClassifier, samples: Path) -> None:
        config = self.config
        paths = named_inputs(config.input, IMAGE_SUFFIXES, "images")
        reader = SquareReader(_format_of(model.get_config()))
        count = min(config.top_k, len(model.class_names))
        if config.calibrate and model.temperature == 1:
            log.info("These confidences are not calibrated. Only the .keras files of a finished run can be.")

        def rows() -> Iterator[list[Any]]:
            for files, images in read_in_batches(paths, reader.read, config.batch_size, self.read_options):
                for path, guesses in zip(files, model.top_classes(images, count, config.batch_size), strict=True):
                    yield [str(path), *(cell for name, confidence in guesses for cell in (name, round(confidence, 4)))]

        runners_up = [f"{column}_{rank}" for rank in range(2, count + 1) for column in ("class", "confidence")]
        try:
            write_predictions(["file", "class", "confidence", *runners_up], rows(), config.output)
        finally:
            reader.report()

    def file_reader(self, model: ImageClassifier) -> Callable[[Path], np.ndarray]:
        def read(path: Path) -> np.ndarray:
            reader = SquareReader(_format_of(model.get_config()))
            pixels = reader.read(path)
            reader.report()
            return pixels

        return read

    def audit(self, model: ImageClassifier, stem: Path) -> None:
        judge = untrained_judge(model, self.config)
        audit_classes(judge, self.read_for(judge.get_config()), stem, self.config.cache_dir)

    def export(self, model: ImageClassifier) -> Export:
        notes: dict[str, Any] = {"classes": model.class_names}
        if model.value_range is not None:
            notes["value_range"] = model.value_range
        if self.config.format == "litert":
            image = KerasTensor([1, model.image_size, model.image_size, 3], "uint8", name="images")
            notes["scaling"] = {"image_size": model.image_size, "crop": model.crop}
            return Export(
                lambda images: {"probabilities": model.softmax(model(images))}, [image], notes, AGREEMENT_IN_8_BITS
            )
        images = KerasTensor([None, None, None, 3], "uint8", name="images")
        return Export(lambda images: {"probabilities": model.probabilities(images)}, [images], notes)

    def check_export(self, model: ImageClassifier, serve: Serve, items: Sequence[LabelledImage]) -> dict[str, float]:
        """Weights of 8 bits move the probabilities, so a LiteRT file is held only to the class."""
        images = evenly_spaced(items, EXPORT_CHECK_IMAGES)
        served = np.concatenate([serve(images=np.array([image.pixels]))["probabilities"] for image in images])
        predicted = np.asarray(model.softmax(self._logits(model, images)))
        if self.config.format == "litert":
            agrees = served.argmax(axis=1) == predicted.argmax(axis=1)
        else:
            agrees = np.abs(served - predicted).max(axis=1) < SAME_PROBABILITY
        return {"examples": len(images), "agreement": float(agrees.mean())}


def _format_of(model_arguments: Mapping[str, Any]) -> SquareFormat:
    size, crop = model_arguments["image_size"], model_arguments.get("crop", False)
    value_range = model_arguments.get("value_range")
    return SquareFormat(size, resize_squares, value_range and tuple(value_range), is_fixed=True, crop=crop)


def _confusion_rows(labels: np.ndarray, predictions: np.ndarray, names: Sequence[str]) -> Iterator[list[Any]]:
    counts = collections.Counter(zip(labels.tolist(), predictions.tolist(), strict=True))
    if len(names) > MAX_MATRIX_CLASSES:
        yield ["true", "predicted", "count"]
        for (true, predicted), count in sorted(counts.items()):
            yield [names[true], names[predicted], count]
    else:
        yield ["true \\ predicted", *names]
        for true, name in enumerate(names):
            yield [name, *(counts[true, predicted] for predicted in range(len(names)))]


def _draw_predictions(images: Sequence[LabelledImage], predictions: Sequence[tuple[str, float]]) -> np.ndarray:
    captions = [
        f"is {image.class_name[:14]}\n{confidence:.0%} {name[:12]}"
        for image, (name, confidence) in zip(images, predictions, strict=True)
    ]
    return draw_sheet([image.pixels for image in images], captions, 8, (1.2, 1.55))


TASK = ImageClassification
