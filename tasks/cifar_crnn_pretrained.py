"""Image classification with `--backbone`: the same task, with a frozen network's features in place of pixels."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from ..checkpoint.store import CheckpointStore
from ..checkpoint.weights import load_weights
from ..core.errors import UserError, listing
from ..core.log import log
from ..data.images.features import Extractor, cached_features
from ..data.images.labelled import Images, LabelledImage
from ..data.images.photographs import View, nth_view
from ..data.splits import Splits, evenly_spaced
from ..data.stream import Examples
from ..models.backbones.pretrained import Pretrained
from ..models.backends import backend
from ..models.image_classifier import ImageClassifier
from ..models.pretrained_classifier import PretrainedClassifier
from .cifar_crnn import SHEET_IMAGES, ImageClassification

# Without --views, a set gets as many as this allows: nearly all of a run's time is the backbone's, once for each view.
VIEW_BUDGET = 2400
MAX_VIEWS = 8
OWN_NETWORK_SETTINGS = ("architecture", "widths", "blocks", "rnn_size", "mirror", "shift", "erase")


class PretrainedClassification(ImageClassification):
    model_class = PretrainedClassifier  # type: ignore[assignment]
    is_new_run = False

    def preset_for_data(self) -> str:
        return "photos"

    def model_arguments(self, corpus: Images, splits: Splits[LabelledImage]) -> dict[str, Any]:
        config = self.config
        assert config.backbone is not None
        usual = config.defaults(config.preset, config.dataset)
        if unused := [f"--{name}" for name in OWN_NETWORK_SETTINGS if getattr(config, name) != usual[name]]:
            log.warning(f"Not used with a --backbone: {listing(unused)}.")
        arguments = super().model_arguments(corpus, splits)
        arguments = {name: value for name, value in arguments.items() if name not in OWN_NETWORK_SETTINGS}
        self.is_new_run = True
        source = Pretrained.find(config.backbone)
        if source.revision is None:  # a model's files are shared, so they do not say where a local file lies
            source = dataclasses.replace(source, name=Path(source.name).name)
        return arguments | {"backbone": dataclasses.asdict(source)}

    def adapt(self, model: ImageClassifier, items: Sequence[LabelledImage]) -> None:
        """`examples` does this, as it takes the features."""

    def describe(self, model: ImageClassifier, splits: Splits[LabelledImage]) -> str:
        assert isinstance(model, PretrainedClassifier)
        views = self._views_of_each(splits["train"])
        seen = "each training image as it is" + (f", and varied: {views} views in all" if views > 1 else "")
        return f"{super().describe(model, splits)}\nBackbone: {model.source}, frozen. It sees {seen}."

    def examples(self, model: ImageClassifier, items: Sequence[LabelledImage], training: bool) -> Examples:
        """Each view is an example of its own."""
        assert isinstance(model, PretrainedClassifier)
        config = self.config
        numbers = range(self._views_of_each(items) if training else 1)
        views = [
            (image, nth_view(number, index, config.seed)) for index, image in enumerate(items) for number in numbers
        ]
        if config.dry_run:  # which draws a few, and has no use for features
            views = evenly_spaced(views, SHEET_IMAGES)
            inputs = np.stack([view.of(image.pixels) for image, view in views])
        elif training:
            self._load_backbone(model)
            inputs = self._features(model, views)
            model.adapt_to_features(inputs)
        else:
            inputs = self._features(model, views)
        ready = [dataclasses.replace(image, pixels=one) for (image, _), one in zip(views, inputs, strict=True)]
        return ImageClassification(dataclasses.replace(config, augment_data=False)).examples(model, ready, training)

    def _views_of_each(self, items: Sequence[LabelledImage]) -> int:
        if not self.config.augment_data:
            return 1
        return self.config.views or min(max(VIEW_BUDGET // len(items), 1), MAX_VIEWS)

    def _load_backbone(self, model: PretrainedClassifier) -> None:
        """The features are needed before training restores any checkpoint."""
        config = self.config
        try:
            dataclasses.replace(model.source, name=config.backbone or model.source.name).load_into(model.backbone)
        except UserError:
            checkpoints = Path(config.run_dir or "", "checkpoints")
            if self.is_new_run or not CheckpointStore(checkpoints).paths():
                raise
            log.info(f"{model.source} is not to be had here, so its weights come from the run's checkpoint.")
            load_weights(model, checkpoints)
        if self.is_new_run and config.checkpoint is not None and config.checkpoint.endswith(".ckpt"):
            own = model.backbone_digest()
            load_weights(model, config.checkpoint)
            if model.backbone_digest() != own:
                raise UserError(
                    f"--checkpoint={config.checkpoint} has another backbone than {model.source}. "
                    "Pass the --backbone that it was trained with."
                )

    def _features(self, model: PretrainedClassifier, views: Sequence[tuple[LabelledImage, View]]) -> np.ndarray:
        device = f"{keras.config.backend()}, {'GPU' if backend.has_gpu() else 'CPU'}"
        identity = f"{model.backbone_digest()} in {model.compute_dtype} on {device}"
        extractor = Extractor(identity, lambda images: ops.convert_to_numpy(model.features(images)))
        return cached_features([(image.pixels, view) for image, view in views], extractor, self.config.cache_dir)
