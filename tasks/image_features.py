"""A pretrained backbone's features of images, and the audit that finds wrong classes by cross-validation on them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from keras import ops

from ..configs.cifar_crnn import CifarConfig
from ..core.errors import UserError
from ..core.log import log
from ..data.images.features import Extractor, cached_features
from ..data.images.labelled import Images, LabelledImage
from ..data.images.photographs import View
from ..models.backbones.pretrained import Pretrained
from ..models.backends import backend
from ..models.image_classifier import ImageClassifier
from ..models.linear_probe import held_out_probabilities
from ..models.pretrained_classifier import PretrainedClassifier
from ..reports.suspects import Suspect, draw_suspect_images, write_suspects


def untrained_judge(model: ImageClassifier, config: CifarConfig) -> PretrainedClassifier:
    """A model whose backbone has trained on none of the data. Any other has learnt the training labels by heart."""
    if isinstance(model, PretrainedClassifier) and not model.backbone.trainable:
        return model
    if config.backbone is None:
        config = CifarConfig(preset="photos")
    name = str(config.backbone)
    source = model.source if isinstance(model, PretrainedClassifier) else Pretrained.find(name)
    backbone = dataclasses.asdict(source)
    judge = PretrainedClassifier(model.class_names, config.image_size, backbone, 0, 0, model.value_range, model.crop)
    dataclasses.replace(source, name=name).load_into(judge.backbone)
    return judge


def audit_classes(judge: PretrainedClassifier, corpus: Images, stem: Path, cache_dir: str | None) -> None:
    log.info(f"Each image is judged by a linear layer on {judge.source} that was fitted to other images.")
    groups = [row.group or row.content for row in corpus.rows]  # copies would vouch for each other
    names, labels = np.unique([image.class_name for image in corpus.items], return_inverse=True)
    if len(names) < 2 or len(set(groups)) < 2:
        raise UserError(f"{corpus.root} has only one class or one group, so no label can be compared.")
    features = backbone_features(judge, [(image, View()) for image in corpus.items], cache_dir)
    probabilities = held_out_probabilities(features, labels, groups)
    losses = -np.log(probabilities[np.arange(len(labels)), labels] + 1e-30)
    best = probabilities.argmax(axis=1)
    suspects = [
        Suspect(index, str(names[best[index]]), float(losses[index]))
        for index in np.argsort(-losses, kind="stable").tolist()
        if best[index] != labels[index]
    ]
    write_suspects(stem, corpus, suspects, draw_suspect_images(corpus, suspects))


def backbone_features(
    model: PretrainedClassifier, views: Sequence[tuple[LabelledImage, View]], cache_dir: str | None
) -> np.ndarray:
    device = f"{keras.config.backend()}, {'GPU' if backend.has_gpu() else 'CPU'}"
    identity = f"{model.backbone_digest()} in {model.compute_dtype} on {device}"
    extractor = Extractor(identity, lambda images: ops.convert_to_numpy(model.features(images)))
    return cached_features([(image.pixels, view) for image, view in views], extractor, cache_dir)
