"""Image classification."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..callbacks import Summaries
from ..configs.cifar_crnn import CifarConfig
from ..core.atomic import check_outputs
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.pictures import save_png
from ..data.files import named_inputs, natural_key
from ..data.images.augmentation import augment_image
from ..data.images.decoding import IMAGE_SUFFIXES, read_in_batches
from ..data.images.demo import demo_images
from ..data.images.labelled import Images, LabelledImage, read_labelled_images, read_photo, read_tfds_images
from ..data.splits import Splits, evenly_spaced
from ..data.stream import Example, Examples, SampleContext, evaluation_stream
from ..models.image_classifier import ImageClassifier
from ..models.layers.scaling import resize_squares
from ..reports.plots import draw_confusion, draw_sheet
from ..reports.tables import write_csv, write_predictions
from .task import DataSummary, Export, Task

SHEET_IMAGES = 24
WHITENING_IMAGES = 500  # about this many give the first layer its statistics
MAX_MATRIX_CLASSES = 1000  # with more, the confusion matrix is nearly all zeros, and is written as a list


class ImageClassification(Task[CifarConfig, ImageClassifier, LabelledImage]):
    model_class = ImageClassifier
    monitor = ("accuracy", "max")
    unit = "images"

    def read(self) -> Images:
        config = self.config
        if config.data_dir is not None:
            return read_labelled_images(Path(config.data_dir), config.image_size, resize_squares, self.read_options)
        if config.dataset == "demo":
            return demo_images(config.image_size)
        return read_tfds_images(config.dataset, config.image_size, resize_squares, self.read_options)

    def model_arguments(self, corpus: Images, splits: Splits[LabelledImage]) -> dict[str, Any]:
        class_names = corpus.facts["class_names"]
        if len({image.class_name for image in splits["train"]}) < 2:
            raise UserError(
                f"The data has only one class, {splits['train'][0].class_name!r}, and a classifier needs two or more. "
                "Point --data_dir at the folder that holds a folder for each class."
            )
        mirror = self.config.mirror
        if mirror is None:  # a mirrored 2 or b is something else
            mirror = not all(len(name) == 1 or name.isdigit() for name in class_names)
        settings = self.settings(
            "image_size", "architecture", "widths", "blocks", "rnn_size", "dropout", "label_smoothing"
        )
        return settings | {"class_names": class_names, "mirror": self.config.augment_data and mirror}

    def adapt(self, model: ImageClassifier, items: Sequence[LabelledImage]) -> None:
        model.adapt([image.pixels for image in items[:: max(len(items) // WHITENING_IMAGES, 1)]])

    def describe(self, model: ImageClassifier, splits: Splits[LabelledImage]) -> str:
        mirroring = "with mirror images" if model.mirror else "never mirrored"
        return f"{len(model.class_names):,} classes, {mirroring}: {listing(model.class_names, 100)}"

    def summarize(self, splits: Splits[LabelledImage]) -> DataSummary:
        images = [image for items in splits.values() for image in items]
        by_class = collections.defaultdict(list)
        for image in images:
            by_class[image.class_name].append(image)
        class_names = sorted(by_class, key=natural_key)
        # The examples are of as many classes as there is room for.
        candidates = [evenly_spaced(by_class[name], 5) for name in evenly_spaced(class_names, 5)]
        examples = [image for turn in itertools.zip_longest(*candidates) for image in turn if image][:5]
        counts = {split: collections.Counter(image.class_name for image in items) for split, items in splits.items()}
        darkest = min(int(image.pixels.min()) for image in images)
        brightest = max(int(image.pixels.max()) for image in images)
        return DataSummary(
            class_counts={split: {name: counts[split][name] for name in class_names} for split in splits},
            ranges={"pixel values": (darkest, brightest)},
            examples=[(image.name, image.class_name) for image in examples],
        )

    def examples(self, model: ImageClassifier, items: Sequence[LabelledImage], training: bool) -> Examples:
        config = self.config
        labels = {name: label for label, name in enumerate(model.class_names)}
        if unknown := {image.class_name for image in items} - labels.keys():
            raise UserError(f"The model does not know {listing(sorted(unknown))}. Its classes: {listing(labels)}.")

        def load(index: int, context: SampleContext | None) -> Example:
            pixels = items[index].pixels
            if context is not None and config.augment_data:
                pixels = augment_image(pixels, index, context, config.shift, model.mirror, config.erase)
            return {"image": pixels, "label": np.array(labels[items[index].class_name], np.int32)}

        return Examples(len(items), load)

    def draw_batch(self, model: ImageClassifier, batch: dict[str, np.ndarray]) -> np.ndarray:
        captions = [model.class_names[label][:18] for label in batch["label"]]
        return draw_sheet(list(batch["image"]), captions, 8, (1.2, 1.4))

    def preview(self, model: ImageClassifier, items: Sequence[LabelledImage], stem: Path, summaries: Summaries) -> None:
        shown = evenly_spaced(items, SHEET_IMAGES)
        sheet = _draw_predictions(shown, model.classify((image.pixels for image in shown), self.config.batch_size))
        save_png(Path(f"{stem}.png"), sheet)
        summaries.image("predictions", sheet)

    def evaluate(self, model: ImageClassifier, items: Sequence[LabelledImage], stem: Path) -> dict[str, Any]:
        table, plot, sheet = (Path(f"{stem}-{name}") for name in ("confusion.csv", "confusion.png", "mistakes.png"))
        check_outputs(table, plot, sheet)

        @tf.function(autograph=False)
        def evaluate_batch(batch: dict[str, tf.Tensor]) -> list[tf.Tensor]:
            logits = model(batch["image"])
            labels = batch["label"]
            losses, _ = model.losses_and_hits(logits, labels)
            ranks = tf.math.count_nonzero(logits > tf.gather(logits, labels, batch_dims=1)[:, None], axis=1)
            return [labels, losses, ranks, tf.argmax(logits, axis=1), tf.reduce_max(tf.nn.softmax(logits), axis=1)]

        batches = evaluation_stream(self.examples(model, items, training=False), self.config.batch_size)
        columns = zip(*map(evaluate_batch, batches), strict=True)
        labels, losses, ranks, predictions, confidences = (np.concatenate(column)[: len(items)] for column in columns)

        names = model.class_names
        write_csv(table, _confusion_rows(labels, predictions, names))
        save_png(plot, draw_confusion(labels, predictions, names))
        worst = [index for index in np.argsort(-losses) if predictions[index] != labels[index]][:SHEET_IMAGES]
        mistakes = [(names[predictions[index]], confidences[index]) for index in worst]
        save_png(sheet, _draw_predictions([items[index] for index in worst], mistakes))
        log.info(f"Wrote {table}, {plot} and {sheet}")
        return {
            "examples": len(items),
            "loss": float(losses.mean()),
            "accuracy": float(np.mean(predictions == labels)),
            "top5_accuracy": float(np.mean(ranks < 5)),
        }

    def predict(self, model: ImageClassifier, samples: Path) -> None:
        config = self.config
        paths = named_inputs(config.input, IMAGE_SUFFIXES, "images")
        read = functools.partial(read_photo, size=model.image_size, resize=resize_squares)

        def rows() -> Iterator[list[Any]]:
            for files, images in read_in_batches(paths, read, config.batch_size, self.read_options):
                for path, (name, confidence) in zip(files, model.classify(images, config.batch_size), strict=True):
                    yield [str(path), name, round(confidence, 4)]

        write_predictions(["file", "class", "confidence"], rows(), config.output)

    def export(self, model: ImageClassifier) -> Export:
        return Export(
            lambda images: {"probabilities": model.probabilities(images)},
            inputs=[tf.TensorSpec([None, None, None, 3], tf.uint8, "images")],
            notes={"classes": model.class_names},
        )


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
