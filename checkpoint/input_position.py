"""Notes, as training goes, what a later launch needs in order to bring the input to the same place."""

import time
from typing import Any

import numpy as np

from . import examples, values
from .backends.base import Backend, Batches
from .input_source import InputSource, moved_between
from .keras_internals import RunningFit
from .state import EpochRecord, InputState, RestartPoint, SavedInput

MAX_ITERATOR_BYTES = 2**28  # an iterator's checkpoint holds its shuffle buffer
# Taking one may cost this many seconds an epoch, or else this share of the time since the last.
FREE_SECONDS = 0.1
TIME_SHARE = 0.02
NOTED_ROWS = 64  # by which a restart can tell other examples from another order
ITERATOR_SAVE_ATTEMPTS = 20  # for the input's threads to fill their buffers and pause


class InputPosition:
    """The training input's record of epochs and its last restart point, and the validation input's state."""

    def __init__(self, fit: RunningFit, backend: Backend) -> None:
        self.training = InputSource(backend, fit.x)
        self.validation = None
        if fit.validation is not None:
            self.validation = InputSource(backend, fit.validation["x"], self.training)
        self._order_random_draws(fit)
        self._epochs = fit.epochs
        self._backend = backend
        self._records: list[EpochRecord] = []
        self._generators: dict[str, Any] = {}  # at the last epoch's start
        self._start: InputState | None = None
        self._validation_start: InputState | None = None
        self._restart: RestartPoint | None = None
        self._had_hidden_state = False
        self._first_rows: np.ndarray | None = None
        self._at_first_batch: dict[str, Any] | None = None  # for workers, which load on during the step
        self._rows: set[int] = set()  # noted in this launch
        # Arrays are compared whole, and a generator cannot be read again to look for its examples.
        has_passes = fit.epochs.kind not in ("Array", "Generator") and fit.steps_per_epoch is None
        self._steps_to_note = NOTED_ROWS if has_passes and not backend.has_peers else 0
        self._before_iterator: InputState | None = None
        self._next_iterator_at = 0.0
        if fit.steps_per_epoch is not None:
            self._epochs.before_each_pass(self._note_new_pass)

    @property
    def identities(self) -> set[int]:
        return self.training.identities | (self.validation.identities if self.validation else set())

    def begin_epoch(self) -> None:
        """Call it after every other callback, just before the epoch's first batch is read."""
        restart = self._restart_point()
        state = restart.state if restart else self.training.capture(with_shuffles=False)
        if not self._records:
            self._start = state
            self._validation_start = self._capture_validation()
        moved = {name: one for name, one in state.generators.items() if one != self._generators.get(name)}
        self._records.append(EpochRecord(None, moved, state.shuffles))
        self._generators = state.generators
        self._restart = restart or self._restart

    def notes_step(self, batch: int) -> bool:
        """Whether `note_batches` wants this step's: each epoch's first, and those of a launch's first examples."""
        return batch == 0 or self._steps_to_note > 0

    def note_batches(self, batches: Batches, batch: int) -> None:
        if batch == 0:
            self._records[-1].digest = self._backend.digest(batches)
            if self._epochs.num_workers > 1 and self.training.draws_in_python:
                self._at_first_batch = self._python_generators()
        if self._steps_to_note > 0:
            self._rows.update(examples.row_hashes(self._backend.arrays_of(batches[0]))[:NOTED_ROWS].tolist())
            self._first_rows = np.array(sorted(self._rows), np.uint64)
            self._steps_to_note = self._steps_to_note - 1 if len(self._rows) < NOTED_ROWS else 0

    def find_nondeterminism(self) -> str | None:
        """What is known to give other batches in another process."""
        pipeline = self.training.pipeline
        if pipeline and pipeline.is_unseeded:
            return "The input shuffles or draws with no seed. Call `keras.utils.set_random_seed` before making it."
        if pipeline and pipeline.has_nondeterministic_order():
            return "The input has `deterministic=False`. Take that out."
        if pipeline and self._backend.num_replicas > 1 and pipeline.draws_in_parallel(self.training.draws_in_python):
            return "The input draws in a parallel map. Call `tf.config.experimental.enable_op_determinism()` first."
        if self._at_first_batch is not None and self._at_first_batch != self._python_generators():
            return "The input's workers draw from one generator. Seed a generator from each batch's index."
        return None

    def capture(self, epoch_ended: bool) -> SavedInput:
        sources = filter(None, (self.training, self.validation))
        # Workers' inputs differ, and only the chief's state is saved.
        is_hidden = self._had_hidden_state or self._backend.has_peers or any(one.has_hidden_state() for one in sources)
        # Only where each epoch is a pass can a restart try the cheap way first, and still read everything after all.
        is_hidden |= self.training.has_iterators and self._epochs.kept_iterator is not None
        between_passes = epoch_ended and not self._is_within_pass()
        return SavedInput(
            epochs=list(self._records),
            has_hidden_state=is_hidden,
            start=self._start,
            current=self.training.capture(with_shuffles=between_passes or self._has_no_background_reads()),
            restart=self._restart,
            epoch_end=self._restart_point() if epoch_ended else None,
            validation_start=self._validation_start,
            validation=self._capture_validation(),
            first_rows=self._first_rows,
        )

    def restore(self, saved: SavedInput) -> None:
        self._first_rows = saved.first_rows
        self._records = list(saved.epochs)
        self._start = saved.start
        self._validation_start = saved.validation_start
        self._restart = saved.restart
        self._had_hidden_state = saved.has_hidden_state and saved.start is not None

    def note_changes(self) -> None:
        for source in filter(None, (self.training, self.validation)):
            source.note_changes()

    def _order_random_draws(self, fit: RunningFit) -> None:
        if (pipeline := self.training.pipeline) and pipeline.draws_in_parallel(self.training.draws_in_python):
            fit.epochs.change_dataset(pipeline.with_draws_in_order)
        pipeline = self.validation.pipeline if self.validation else None
        if (
            pipeline
            and self.validation
            and fit.validation
            and pipeline.draws_in_parallel(self.validation.draws_in_python)
        ):
            fit.validation["x"] = pipeline.with_draws_in_order(fit.validation["x"])

    def _python_generators(self) -> dict[str, Any]:
        """PyTorch's are left out, as the step draws from them too."""
        states = self.training.capture(with_shuffles=False).generators
        return {name: state for name, state in states.items() if not name.startswith("torch")}

    def _restart_point(self) -> RestartPoint | None:
        index = len(self._records)
        counts = self._epochs.counts
        if not self._is_within_pass():
            batches = self._epochs.loaded_ahead
            if not values.is_plain(batches) or values.size_of(batches) > MAX_ITERATOR_BYTES:
                return None
            before_iterator = None if self._epochs.kept_iterator is None else self._before_iterator
            packed = [values.pack(batch) for batch in batches]
            return RestartPoint(index, self.training.capture(), counts, before_iterator, loaded_ahead=packed)
        pipeline = self.training.pipeline
        began = time.monotonic()
        if pipeline is None or began < self._next_iterator_at:
            return None
        for _ in range(ITERATOR_SAVE_ATTEMPTS):
            before = self.training.capture(with_shuffles=False)
            content = pipeline.save_iterator(self._epochs.kept_iterator)
            state = self.training.capture(with_shuffles=pipeline.is_quiet)
            seconds = time.monotonic() - began
            if content is None or len(content) > MAX_ITERATOR_BYTES:
                self._next_iterator_at = float("inf")
                return None
            self._next_iterator_at = 0.0 if seconds < FREE_SECONDS else began + seconds / TIME_SHARE
            if not moved_between(before, state):  # else a thread drew from a generator in between
                return RestartPoint(index, state, counts, iterator=content)
            if seconds > FREE_SECONDS:
                break
        return None

    def _note_new_pass(self) -> None:
        self._before_iterator = self.training.capture()

    def _is_within_pass(self) -> bool:
        return self._epochs.kept_iterator is not None and self._epochs.counts.steps_seen > 0

    def _has_no_background_reads(self) -> bool:
        return self.training.pipeline is None or self.training.pipeline.is_quiet

    def _capture_validation(self) -> InputState | None:
        if self.validation is None:
            return None
        shares_stages = not {*map(id, self.validation.stages)}.isdisjoint(map(id, self.training.stages))
        return self.validation.capture(with_shuffles=self._has_no_background_reads() or not shares_stages)
