"""Image classification."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..callbacks import Summaries
from ..configs.cifar_crnn import CifarConfig
from ..core.errors import UserError, listing
from ..core.log import log
from ..core.pictures import save_png
from ..data.files import named_inputs
from ..data.images.augmentation import augment_image
from ..data.images.decoding import IMAGE_SUFFIXES, read_in_batches
from ..data.images.demo import demo_images
from ..data.images.labelled import Images, LabelledImage, read_labelled_images, read_photo, read_tfds_images
from ..data.splits import Splits
from ..data.stream import Example, Examples, SampleContext, evaluation_stream
from ..models.image_classifier import ImageClassifier
from ..models.layers.scaling import resize_squares
from ..reports.plots import draw_confusion, draw_sheet
from ..reports.tables import write_csv, write_predictions
from .task import Export, Task

SHOWN = 24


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
        names = corpus.facts["class_names"]
        if len({image.class_name for image in splits["train"]}) < 2:
            raise UserError(
                f"The data has only one class, {splits['train'][0].class_name!r}, and a classifier needs two or more. "
                "Point --data_dir at the folder that holds a folder for each class."
            )
        symbols = all(len(name) == 1 or name.isdigit() for name in names)  # a mirrored 2 or b is something else
        mirror = self.config.augment_data and (not symbols if self.config.mirror is None else self.config.mirror)
        shape = self.settings(
            "image_size", "architecture", "widths", "blocks", "rnn_size", "dropout", "label_smoothing"
        )
        return shape | {"class_names": names, "mirror": mirror}

    def adapt(self, model: ImageClassifier, items: Sequence[LabelledImage]) -> None:
        model.adapt(np.stack([image.pixels for image in items[:: max(len(items) // 500, 1)]]))

    def describe(self, model: ImageClassifier, splits: Splits[LabelledImage]) -> str:
        mirroring = "mirrored at random" if model.mirror else "never mirrored"
        return f"{len(model.class_names)} classes, {mirroring}: {listing(model.class_names, 100)}"

    def examples(self, model: ImageClassifier, items: Sequence[LabelledImage], training: bool) -> Examples:
        config, labels = self.config, {name: label for label, name in enumerate(model.class_names)}
        if unknown := {image.class_name for image in items} - labels.keys():
            raise UserError(f"The model does not know {listing(sorted(unknown))}. Its classes: {listing(labels)}.")

        def load(index: int, context: SampleContext | None) -> Example:
            pixels = items[index].pixels
            if context is not None and config.augment_data:
                pixels = augment_image(pixels, index, context, config.shift, model.mirror, config.erase)
            return {"image": pixels, "label": np.array(labels[items[index].class_name], np.int32)}

        return Examples(len(items), load)

    def draw_batch(self, model: ImageClassifier, batch: dict[str, np.ndarray]) -> np.ndarray:
        return draw_sheet(
            list(batch["image"]), [model.class_names[label][:18] for label in batch["label"]], 8, (1.2, 1.4)
        )

    def preview(self, model: ImageClassifier, items: Sequence[LabelledImage], stem: Path, summaries: Summaries) -> None:
        shown = items[:: max(len(items) // SHOWN, 1)][:SHOWN]
        sheet = _draw_answers(shown, model.classify(image.pixels for image in shown))
        save_png(Path(f"{stem}.png"), sheet)
        summaries.image("predictions", sheet)

    def evaluate(self, model: ImageClassifier, items: Sequence[LabelledImage], stem: Path) -> dict[str, Any]:
        @tf.function
        def judge(batch: dict[str, tf.Tensor]) -> list[tf.Tensor]:
            logits, labels = model(batch["image"]), batch["label"]
            rank = tf.math.count_nonzero(logits > tf.gather(logits, labels, batch_dims=1)[:, None], axis=1)
            answer, confidence = tf.argmax(logits, axis=1), tf.reduce_max(tf.nn.softmax(logits), axis=1)
            return [labels, model.score(logits, labels)[0], rank, answer, confidence]

        batches = evaluation_stream(self.examples(model, items, training=False), self.config.batch_size)
        columns = zip(*map(judge, batches), strict=True)
        labels, losses, ranks, answers, confidences = (np.concatenate(column)[: len(items)] for column in columns)
        names = model.class_names
        counts = np.zeros((len(names), len(names)), int)
        np.add.at(counts, (labels, answers), 1)
        rows = ([name, *row] for name, row in zip(names, counts.tolist(), strict=True))
        write_csv(Path(f"{stem}-confusion.csv"), [["true \\ predicted", *names], *rows])
        save_png(Path(f"{stem}-confusion.png"), draw_confusion(counts, names))
        worst = [index for index in np.argsort(-losses) if answers[index] != labels[index]][:SHOWN]
        sheet = _draw_answers([items[i] for i in worst], [(names[answers[i]], confidences[i]) for i in worst])
        save_png(Path(f"{stem}-mistakes.png"), sheet)
        log.info(f"Wrote {stem}-confusion.csv, {stem}-confusion.png and {stem}-mistakes.png")
        return {
            "examples": len(items),
            "loss": float(losses.mean()),
            "accuracy": float(np.mean(answers == labels)),
            "top5_accuracy": float(np.mean(ranks < 5)),
        }

    def predict(self, model: ImageClassifier, samples: Path) -> None:
        paths = named_inputs(self.config.input, IMAGE_SUFFIXES, "images")

        batch_size = self.config.batch_size

        def read(path: Path) -> np.ndarray:
            return read_photo(path, model.image_size, resize_squares)

        def rows() -> Iterator[list[Any]]:
            for files, images in read_in_batches(paths, read, batch_size, self.read_options):
                for path, (name, confidence) in zip(files, model.classify(images), strict=True):
                    yield [str(path), name, round(confidence, 4)]

        write_predictions(["file", "class", "confidence"], rows(), self.config.output)

    def export(self, model: ImageClassifier) -> Export:
        images = tf.TensorSpec([None, None, None, 3], tf.uint8, "images")
        return Export(
            lambda images: {"probabilities": model.probabilities(images)}, [images], {"classes": model.class_names}
        )


def _draw_answers(images: Sequence[LabelledImage], answers: Sequence[tuple[str, float]]) -> np.ndarray:
    captions = [
        f"is {image.class_name[:14]}\n{confidence:.0%} {name[:12]}"
        for image, (name, confidence) in zip(images, answers, strict=True)
    ]
    return draw_sheet([image.pixels for image in images], captions, 8, (1.2, 1.55))


TASK = ImageClassification
