"""Image classification with `--backbone`: a linear layer on a pretrained network, frozen or fine-tuned."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..checkpoint.store import CheckpointStore
from ..checkpoint.weights import load_weights
from ..core.errors import UserError, listing
from ..core.log import log
from ..data.images.balancing import class_weights
from ..data.images.labelled import Images, LabelledImage
from ..data.images.photographs import View, fixed_views
from ..data.splits import Splits, evenly_spaced
from ..data.stream import Example, Examples, SampleContext
from ..models.backbones.pretrained import Pretrained
from ..models.image_classifier import ImageClassifier
from ..models.pretrained_classifier import PretrainedClassifier
from .cifar_crnn import OWN_NETWORK_SETTINGS, SHEET_IMAGES, ImageClassification
from .image_features import backbone_features

# Without --views, a set gets as many as this allows: nearly all of a run's time is the backbone's, once for each view.
VIEW_BUDGET = 2400
MAX_VIEWS = 8


class PretrainedClassification(ImageClassification):
    model_class = PretrainedClassifier  # type: ignore[assignment]
    is_new_run = False

    def preset_for_data(self) -> str:
        return "photos"

    def defaults_on_gpu(self) -> dict[str, Any]:
        return {} if self.config.given.keys() & {"fine_tune", "views", "checkpoint"} else {"fine_tune": True}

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
        return arguments | {"backbone": dataclasses.asdict(source), "fine_tune": config.fine_tune}

    def adapt(self, model: ImageClassifier, items: Sequence[LabelledImage]) -> None:
        """`examples` does this, as it takes the features."""

    def describe(self, model: ImageClassifier, splits: Splits[LabelledImage]) -> str:
        assert isinstance(model, PretrainedClassifier)
        views = self._views_of_each(splits["train"])
        use = "frozen. It sees each training image as it is" + f", and varied: {views} views in all" * (views > 1)
        if model.backbone.trainable:
            use = "fine-tuned once the linear layer is fitted. --nofine_tune would keep it frozen"
        return f"{super().describe(model, splits)}\nBackbone: {model.source}, {use}."

    def examples(self, model: ImageClassifier, items: Sequence[LabelledImage], training: bool) -> Examples:
        assert isinstance(model, PretrainedClassifier)
        if model.backbone.trainable:
            return self._images(model, items, training)
        return self._frozen_views(model, items, training)

    def _images(self, model: PretrainedClassifier, items: Sequence[LabelledImage], training: bool) -> Examples:
        """For fine-tuning, which sees a new view each time."""
        plain = self._unaugmented_examples(model, items, training)
        if training and not self.config.dry_run and not self._has_checkpoint():
            self._load_backbone(model)
            self._fit_head(model, items)

        def load(index: int, context: SampleContext | None) -> Example:
            example = plain.load(index, context)
            return example | {"image": View.at_random(context.rng).of(example["image"])} if context else example

        return dataclasses.replace(plain, load=load) if self.config.augment_data else plain

    def _fit_head(self, model: PretrainedClassifier, items: Sequence[LabelledImage]) -> None:
        classes = [image.class_name for image in items]
        labels = {name: label for label, name in enumerate(model.class_names)}
        weights = class_weights(classes) if self.config.balance_classes else dict.fromkeys(classes, 1.0)
        features = backbone_features(model, [(image, View()) for image in items], self.config.cache_dir)
        model.fit_head(
            features, np.array([labels[one] for one in classes]), np.array([weights[one] for one in classes])
        )

    def _frozen_views(self, model: PretrainedClassifier, items: Sequence[LabelledImage], training: bool) -> Examples:
        """Each view is an example of its own, with its features in place of its pixels."""
        config = self.config
        count = self._views_of_each(items) if training else 1
        views = [(image, view) for image in items for view in fixed_views(image.pixels, count, config.seed)]
        if config.dry_run:  # which draws a few, and has no use for features
            views = evenly_spaced(views, SHEET_IMAGES)
            inputs = np.stack([view.of(image.pixels) for image, view in views])
        elif training:
            self._load_backbone(model)
            inputs = backbone_features(model, views, self.config.cache_dir)
            model.adapt_to_features(inputs)
        else:
            inputs = backbone_features(model, views, self.config.cache_dir)
        ready = [dataclasses.replace(image, pixels=one) for (image, _), one in zip(views, inputs, strict=True)]
        return self._unaugmented_examples(model, ready, training)

    def _unaugmented_examples(self, model: ImageClassifier, items: Sequence[LabelledImage], training: bool) -> Examples:
        return ImageClassification(dataclasses.replace(self.config, augment_data=False)).examples(
            model, items, training
        )

    def _has_checkpoint(self) -> bool:
        return not self.is_new_run and bool(CheckpointStore(self._checkpoints).paths())

    @property
    def _checkpoints(self) -> Path:
        return Path(self.config.run_dir or "", "checkpoints")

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
            if not self._has_checkpoint():
                raise
            log.info(f"{model.source} is not to be had here, so its weights come from the run's checkpoint.")
            load_weights(model, self._checkpoints)
        if self.is_new_run and not config.fine_tune and (config.checkpoint or "").endswith(".ckpt"):
            own = model.backbone_digest()
            load_weights(model, str(config.checkpoint))
            if model.backbone_digest() != own:
                raise UserError(
                    f"--checkpoint={config.checkpoint} has another backbone than {model.source}. "
                    "Pass the --backbone that it was trained with."
                )


TASK = PretrainedClassification
