"""Brings the input of a new `fit` to where a checkpoint was taken, by the cheapest way that its batches confirm.

The cheap way starts from the last restart point. If the first batch there is not the one that was noted, or the input
is known to have hidden state, all of it is read again from the start, without training.
"""

import dataclasses
import math
import sys
import time
from collections.abc import Callable
from typing import Any

from tqdm import tqdm

from ..core.log import log
from . import examples, values
from .backends.base import Backend, Batches
from .input_position import InputPosition
from .input_source import moved_between
from .keras_internals import RunningFit
from .state import InputState, RestartPoint, TrainingState

QUIET_SECONDS = 3  # before progress is shown
SEARCH_SECONDS = 60  # for the examples that were trained on, once the batches are known to differ
LOG_SECONDS = 30  # between lines of progress, where there is no terminal for a bar


class Replay:
    """
    Args:
        build: Takes a real step on the first batches that are read, where one is needed.
        after_step: Called after each step that is read.

    Attributes:
        is_exact: No batch was found to differ.
        has_other_examples: Some that it was trained on are no longer there, in any order.
    """

    def __init__(
        self,
        fit: RunningFit,
        backend: Backend,
        inputs: InputPosition,
        saved: TrainingState,
        build: Callable[[Batches, Any], None] | None,
        after_step: Callable[[], None],
    ) -> None:
        self._fit = fit
        self._epochs = fit.epochs
        self._backend = backend
        self._inputs = inputs
        self._source = inputs.training
        self._saved = saved
        self._input = saved.input
        self._build = build
        self._after_step = after_step
        self._last = saved.epoch - saved.first_epoch  # the index of the checkpoint's epoch
        self._baseline: InputState | None = None
        self._moved: set[str] = set()  # by reading, in the current pass
        self._progress = _Progress(saved.step)
        self.is_exact = True
        self.has_other_examples = False

    def run(self, finished: bool, same_data: bool) -> None:
        """Afterwards the input is at the checkpoint, and if that is within an epoch, the epoch is under way.

        Args:
            finished: Nothing will be trained, so the input need only be left as a later fit expects it.
            same_data: The input's fingerprint is the same. If not, an iterator's checkpoint would hide that.
        """
        points = filter(None, (self._input.restart, self._input.epoch_end))
        restores_iterator = any(point.iterator is not None for point in points)
        try:
            if finished and self._input.start is None:
                self._read_only_to_build()
            elif self._input.has_hidden_state or (restores_iterator and not same_data):
                self._read_from_start()
            else:
                self._replay_from_restart_point(finished)
        finally:
            self._progress.close()
        self._note_changed_state()

    def restore_state(self) -> None:
        """Sets what callbacks and other readers had done to the input's state by the time of the checkpoint.

        Threads that read ahead have brought what they draw from to the right state, and are drawing even now.
        """
        is_reading = self._epochs.kept_iterator is not None or not self._saved.epoch_ended
        in_background = self._backend.reads_in_background or self._source.pipeline is not None
        left_alone = self._moved if is_reading and in_background else set()
        current = self._input.current
        state = dataclasses.replace(
            current,
            generators={name: one for name, one in current.generators.items() if name not in left_alone},
            variables={name: one for name, one in current.variables.items() if name not in left_alone},
        )
        is_saved = self._input.start is not None
        if self._inputs.validation is not None and self._input.validation is not None:
            epochs_done = range(self._saved.first_epoch, self._saved.epoch + self._saved.epoch_ended)
            if any(map(self._fit.validates_after, epochs_done)):
                self._fit.validation_epochs()  # Keras reads samples to make this, which the saved state includes
            self._inputs.validation.restore(self._input.validation)
        self._source.restore(state, with_attributes=is_saved and "attributes" not in left_alone)

    def _replay_from_restart_point(self, finished: bool) -> None:
        restart = self._input.restart
        end = self._input.epoch_end
        is_conclusive = restart is not None and restart.index > 0  # a first epoch repeats whatever state is hidden
        if restart is None or not (is_conclusive or (finished and end is not None)):
            self._read_from_start()
            return
        if self._source.pipeline and self._source.pipeline.has_cache and restart.iterator is None:
            if self._fit.steps_per_epoch is not None:
                self._read_from_start()
                return
            self._read_epoch(0, self._input.start)  # fills the cache in the order in which it was filled before
        if finished and end is not None:
            if self._restore_restart_point(restart) and self._verify_first_step(restart.index):
                self._restore_restart_point(end)
            else:
                self._skip_to_checkpoint()
        elif not (self._restore_restart_point(restart) and self._verify_first_step(restart.index)):
            self._fall_back_to_full_replay(restart)
        elif end is not None and self._restore_restart_point(end):
            return
        else:
            self._finish_epoch(restart.index)
            self._read_from(restart.index + 1)

    def _fall_back_to_full_replay(self, restart: RestartPoint) -> None:
        """Reads everything after all. The pass just begun has moved the hidden state, so it counts as the first."""
        if self._fit.steps_per_epoch is not None or self._input.start is None:
            self._skip_to_checkpoint()
            return
        length = self._epochs.counts.length
        for _ in range(math.ceil(length / self._fit.model.steps_per_execution) - 1 if length else 0):
            self._read_step()
        self._source.restore(self._input.start)
        while self._read_step():
            pass
        counts = self._epochs.counts
        self._epochs.counts = dataclasses.replace(counts, epoch=counts.epoch - restart.index)
        self._validate(0)
        self._read_from(1)

    def _read_from_start(self) -> None:
        if self._input.start is not None and not self._backend.has_peers:
            self._source.restore(self._input.start)
            if self._inputs.validation is not None and self._input.validation_start is not None:
                self._inputs.validation.restore(self._input.validation_start)
        self._read_from(0)

    def _read_from(self, first: int) -> None:
        for index in range(first, self._last + 1):
            if not self._read_epoch(index, self._state_at(index)):
                self._skip_to_checkpoint()
                return

    def _read_epoch(self, index: int, state: InputState | None) -> bool:
        is_drawing = self._epochs.kept_iterator is not None and self._backend.reads_in_background
        if state is not None and not is_drawing:
            self._source.restore(state, with_attributes=bool(state.attributes.settings))
        if not self._verify_first_step(index):
            return False
        self._finish_epoch(index)
        return True

    def _state_at(self, index: int) -> InputState | None:
        """What is known of the state at an epoch's start."""
        if self._backend.has_peers or index >= len(self._input.epochs):
            return None
        if self._input.restart is not None and self._input.restart.index == index:
            return self._input.restart.state
        state = InputState(shuffles=self._input.epochs[index].shuffles)
        for record in self._input.epochs[: index + 1]:
            state.generators |= record.generators
        return state

    def _restore_restart_point(self, restart: RestartPoint) -> bool:
        self._epochs.abandon_epoch()
        self._epochs.counts = restart.counts
        self._epochs.loaded_ahead = [values.unpack(batch) for batch in restart.loaded_ahead]
        if restart.before_iterator is not None:
            self._source.restore(restart.before_iterator)
            self._epochs.begin_pass()
        self._source.restore(restart.state)
        self._baseline = self._source.capture(with_shuffles=False)
        if restart.iterator is None:
            return True
        iterator = self._epochs.begin_pass()
        self._epochs.counts = restart.counts
        return self._source.pipeline is not None and self._source.pipeline.restore_iterator(iterator, restart.iterator)

    def _verify_first_step(self, index: int) -> bool:
        """Reads an epoch's first step, and says whether its batches are those that were noted."""
        if self._epochs.kept_iterator is None or self._baseline is None:
            self._moved = set()
            self._baseline = self._source.capture(with_shuffles=False)
        self._epochs.begin_epoch()
        step = self._epochs.next_step(lambda iterator: (self._backend.take_batches(iter(iterator)), iterator))
        if step is None:
            return False
        if self._build is not None:
            self._note_changed_state()
            self._build(*step)
            self._build = None
            self._baseline = self._source.capture(with_shuffles=False)
        noted = self._input.epochs[index].digest if index < len(self._input.epochs) else None
        is_same = self._backend.digest(step[0]) == noted or not self._backend.is_chief
        return all(self._backend.all_gather(int(is_same)))

    def _finish_epoch(self, index: int) -> None:
        """Reads on from the first step, to the epoch's end or to the checkpoint."""
        if index == self._last and not self._saved.epoch_ended:
            for _ in range(self._steps_to_checkpoint() - 1):
                self.is_exact &= self._read_step()
            return
        while self._read_step():
            pass
        self._validate(index)

    def _steps_to_checkpoint(self) -> int:
        """The epoch may have been made shorter since."""
        batches = min(self._saved.batch, self._fit.params.get("steps") or self._saved.batch)
        return math.ceil(batches / self._fit.model.steps_per_execution)

    def _read_step(self) -> bool:
        return self._read_batches() is not None

    def _read_batches(self) -> Batches | None:
        batches = self._epochs.next_step(lambda iterator: self._backend.take_batches(iter(iterator)))
        self._progress.advance(len(batches or ()))
        self._after_step()
        return batches

    def _validate(self, index: int) -> None:
        """Reads the validation input too, if that is the only way to bring back its state."""
        validation = self._inputs.validation
        if validation is None or not self._fit.validates_after(self._saved.first_epoch + index):
            return
        if self._input.start is None or validation.has_hidden_state():
            epochs = self._fit.validation_epochs()
            epochs.inner.reset()
            epochs.begin_epoch()
            while epochs.next_step(lambda iterator: self._backend.take_batches(iter(iterator))):
                self._after_step()

    def _read_only_to_build(self) -> None:
        if self._build is not None:
            self._verify_first_step(0)
            self._epochs.abandon_epoch()

    def _skip_to_checkpoint(self) -> None:
        """Counts up to the checkpoint without reading: the batches will differ anyway."""
        self.is_exact = False
        self._epochs.abandon_epoch()
        if self._build is not None:  # there was no batch to be had where it was tried
            self._read_only_to_build()
        self._search_for_trained_rows()
        if not self._saved.epoch_ended:
            self._epochs.begin_epoch()
            for _ in range(self._steps_to_checkpoint()):
                self._epochs.skip_step()

    def _search_for_trained_rows(self) -> None:
        """Reads up to two passes."""
        rows = self._input.first_rows
        if rows is None or self._fit.steps_per_epoch is not None or self._backend.has_peers:
            return
        counts = self._epochs.counts
        deadline = time.monotonic() + SEARCH_SECONDS
        missing = set(rows.tolist())
        passes: list[set[int]] = [set(), set()]
        for hashes in passes:
            self._epochs.begin_epoch()
            while missing and time.monotonic() < deadline and (batches := self._read_batches()):
                for batch in batches:
                    found = examples.row_hashes(self._backend.arrays_of(batch)).tolist()
                    hashes.update(found)
                    missing.difference_update(found)
            self._epochs.abandon_epoch()
        self._epochs.counts = counts
        self.has_other_examples = time.monotonic() < deadline and examples.are_missing(rows, *passes)

    def _note_changed_state(self) -> None:
        if self._baseline is not None:
            self._moved |= moved_between(self._baseline, self._source.capture(with_shuffles=False))


class _Progress:
    """Shows a replay that takes a while: as a bar on a terminal, and else as lines in the log."""

    def __init__(self, step: int) -> None:
        self._step = step
        self._count = 0
        self._show_at = time.monotonic() + QUIET_SECONDS
        self._bar: tqdm | None = None

    def advance(self, batches: int) -> None:
        self._count += batches
        if self._bar is not None:
            self._bar.update(batches)
        elif time.monotonic() > self._show_at:
            log.info(f"Reading the input up to step {self._step}, without training: {self._count:,} batches so far.")
            self._show_at = time.monotonic() + LOG_SECONDS
            if sys.stderr.isatty():
                self._bar = tqdm(desc="Reading", initial=self._count, unit="batch", leave=False)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
