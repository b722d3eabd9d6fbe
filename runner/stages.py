"""Fits beside a run's main one, such as that of a second model. Each resumes as the main one does."""

import functools
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..callbacks import Diagnostics, Resume
from ..checkpoint.store import CheckpointStore
from ..checkpoint.weights import load_weights
from ..core.atomic import write_text
from ..core.log import log
from ..core.storage import Url, full_name
from ..data.stream import Examples, training_stream
from ..tasks.task import ModelT, Task
from . import hardware
from .backends.base import Replicas
from .run_folder import RunFolder
from .time_limit import seconds_for_training

STEPS_PER_EPOCH = 100


@dataclass(frozen=True)
class RunStages:
    """The `Stages` of `tasks/task.py`, kept in the run's `stages/`."""

    task: Task
    folder: RunFolder
    replicas: Replicas
    started_at: float
    total_steps: int

    @property
    def samples(self) -> Path:
        return self.folder.samples

    @property
    def main_has_begun(self) -> bool:
        return bool(CheckpointStore(self.folder.checkpoints).paths())

    def fit(
        self, name: str, make_model: Callable[[], ModelT], examples: Callable[[], Examples], batch_size: int, steps: int
    ) -> ModelT:
        config = self.task.config
        checkpoints = full_name(self.folder.original(self.folder.stages / name))
        steps = min(steps, self.total_steps)
        with self.replicas.scope():
            model = make_model()
        # Once the main fit has built on it, a stage stays as it is, even if the run is made longer.
        done = CheckpointStore(checkpoints).newest_step() or 0
        if done >= steps or (done and self.main_has_begun):
            load_weights(model, checkpoints)
            return model
        log.info(f"Training the {name.replace('_', ' ')} to step {steps} in {self.folder.stages / name}")
        with self.replicas.scope():
            jit_compile = hardware.choose_compilation(config, model, self.replicas.count)
            model.compile(self.task.optimizer(model, steps), jit_compile=jit_compile)
            model.optimizer.build(model.trainable_weights)
        batch_size += -batch_size % self.replicas.count
        resume = Resume(
            checkpoints,
            config.save_every,
            max_to_keep=2,
            positioned=True,
            max_steps=steps,
            save_every_seconds=config.save_every_seconds or None,
            time_limit=seconds_for_training(config, self.started_at),
        )
        model.fit(
            self.replicas.feed(functools.partial(training_stream, examples(), batch_size, config.seed, resume.step)),
            epochs=math.ceil(steps / STEPS_PER_EPOCH),
            steps_per_epoch=STEPS_PER_EPOCH,
            callbacks=[Diagnostics(None, list_devices=False), resume],
            shuffle=False,
            verbose=0,
        )
        return model

    def once(self, name: str, compute: Callable[[], Any]) -> Any:
        place = self.folder.original(self.folder.stages / f"{name}.json")
        if self.replicas.is_chief and not place.exists():
            text = json.dumps(compute())
            if isinstance(place, Url):
                place.upload(text.encode())
            else:
                write_text(place, text)
        self.replicas.wait()  # the other workers wait here
        return json.loads(place.read_bytes())
