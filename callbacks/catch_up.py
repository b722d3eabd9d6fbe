"""Brings a new `fit` to where a checkpoint was taken, unseen by the other callbacks.

`fit` runs its own loop up to that place, with steps that only read their batches. So every shuffle, every hook of a
`PyDataset` and the validation input go as they went before. Skipping ahead instead is wrong for shuffled input.
"""

from collections.abc import Callable
from typing import Any

from ..checkpoint import keras_internals
from ..checkpoint.input_trail import Batches, Step, generator_states, intercept, set_generator_states
from ..checkpoint.store import Checkpoint
from ..core.log import log
from .progress import Logs, Progress, Scaffold

STATEFUL_RANDOM_OPS = {"RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "Multinomial"}


class CatchUp(Scaffold):
    """Stands in for all other callbacks until the checkpoint's place, then restores it and gives way.

    Args:
        positioned: The input already starts at the checkpoint's step, so nothing is read.
        finished: There is nothing left to train, so nothing is read either.
        restore: Puts the checkpoint's state back. It is given the global generators' states.
        after_step: Called after each step that is passed over.
    """

    def __init__(
        self,
        progress: Progress,
        checkpoint: Checkpoint,
        positioned: bool,
        finished: bool,
        restore: Callable[[dict[str, Any]], None],
        after_step: Callable[[], None],
    ) -> None:
        super().__init__()
        self.set_model(progress.model)
        self.progress, self.saved, self.restore, self.after_step = progress, checkpoint.state, restore, after_step
        self.positioned, self.finished = positioned, finished
        self.reading = not (positioned or finished)
        self.built = False
        self.borrowed: Batches | None = None  # a positioned input's first batches, owed to the first real step
        self.epoch = self.batch = 0
        self.generators: dict[str, Any] = {}
        self.drawn_from: set[str] = set()
        start = self.saved["first_epoch"] if self.reading else min(self.saved["epoch"], progress.params["epochs"] - 1)
        keras_internals.start_at_epoch(self.model, max(start, 0))
        progress.fit.callback_list.callbacks = [self]

    @property
    def noted(self) -> dict[str, Any]:
        """What the earlier launches noted of this epoch's input."""
        trail, index = self.saved["input"], self.epoch - self.saved["first_epoch"]
        return trail[index] if 0 <= index < len(trail) else {"digest": None, "batches": None, "generators": {}}

    def on_epoch_begin(self, epoch: int, logs: Logs | None = None) -> None:
        keras_internals.start_at_epoch(self.model, None)
        self.epoch = epoch
        if self.reading:
            self.generators = self.noted["generators"] or self.generators
            set_generator_states(self.generators)
        self.baseline, self.drawn_from = generator_states(), set()

    def on_train_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        self.batch = batch
        intercept(self.model, "train_function", self._pass_over)

    def on_train_batch_end(self, batch: int, logs: Logs | None = None) -> None:
        self.after_step()
        if self.positioned:
            self.progress.fit.forget_steps_taken()
        last = min(self.saved["batch"], self.progress.params.get("steps") or self.saved["batch"])
        if self.finished:
            self.model.stop_training = True
        elif self.epoch == self.saved["epoch"] and not self.saved["epoch_ended"] and batch + 1 >= last:
            self._give_way_within_epoch()

    def on_test_batch_begin(self, batch: int, logs: Logs | None = None) -> None:
        intercept(self.model, "test_function", self._pass_over_validation)

    def on_epoch_end(self, epoch: int, logs: Logs | None = None) -> None:
        if self.finished:
            self.restore(self.saved["generators"])
        elif epoch >= self.saved["epoch"]:
            if not self.saved["epoch_ended"]:
                self._stop_reading()  # it ran out sooner than before
            self.restore(self.saved["generators"])
            self._give_way()

    def on_train_end(self, logs: Logs | None = None) -> None:
        keras_internals.start_at_epoch(self.model, None)
        self._give_way()
        for callback in self.progress.callbacks:
            callback.on_train_end(self.saved["logs"])

    def _pass_over(self, step: Step, iterator: Any) -> Logs:
        if self.reading or not self.built:
            batches = Batches(iterator, self.model)
            if self.reading and self.batch == 0 and batches.digest() != self.noted["digest"]:
                self._stop_reading()
            if not self.built:
                self._build(step, batches)
        elif not self.positioned and self.batch >= (self.noted["batches"] or 0):
            raise StopIteration
        return self.saved["step_logs"]

    def _pass_over_validation(self, step: Step, iterator: Any) -> Logs:
        if self.reading:
            Batches(iterator, self.model)
        else:
            self.model.stop_evaluating = True
        return {}

    def _build(self, step: Step, batches: Batches) -> None:
        """Takes one real step, whose results the restore overwrites: only a step creates all the variables."""
        self._note_draws()
        batches.feed(step)
        self.built, self.baseline = True, generator_states()
        if self.positioned:
            self.borrowed = batches
        graph = keras_internals.traced_graph(self.model)
        nodes = [] if graph is None else [*graph.node, *(n for f in graph.library.function for n in f.node_def)]
        if not self.finished and any(node.op in STATEFUL_RANDOM_OPS for node in nodes):
            log.warning(
                "The training step draws from `tf.random`, whose state TensorFlow does not give out, so its noise will "
                "differ from an uninterrupted run's. Use `keras.random` with a `keras.random.SeedGenerator`."
            )

    def _note_draws(self) -> None:
        self.drawn_from |= {name for name, state in generator_states().items() if state != self.baseline[name]}

    def _stop_reading(self) -> None:
        if self.reading:
            log.warning(
                "The input does not give the batches that it gave before. The weights, optimizer and callbacks are "
                "restored, but the batches from here on, and so the results, will differ from an uninterrupted run's. "
                "To repeat them, call `keras.utils.set_random_seed` before making the input, and make a generator anew."
            )
        self.reading = False

    def _give_way_within_epoch(self) -> None:
        # Input that draws from a global generator is drawing ahead even now, and has brought it to the right state.
        self._note_draws()
        states = {name: state for name, state in self.saved["generators"].items() if name not in self.drawn_from}
        self.restore(states)
        for callback in self.progress.callbacks:
            callback.on_epoch_begin(self.epoch, {})
        self.restore(states)  # what they have just changed, such as the learning rate, the checkpoint already holds
        self._give_way()

    def _give_way(self) -> None:
        self.progress.fit.callback_list.callbacks = self.progress.callbacks
