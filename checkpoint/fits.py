"""Gives each of the fits that share a folder its own checkpoints, and finds them again by what was recorded.

The first fit's lie in the folder itself, the second's in `fit-2/` and so on, each with a `fit.json` that describes it.
A fit goes on from the first record that describes it and that this script, or this run of a cell, has not yet used.
"""

import dataclasses
import json
import re
import sys
from dataclasses import dataclass, field
from typing import Any

import keras

from ..core.errors import UserError, listing
from ..core.log import log
from . import keras_internals, migrations
from .description import Description, changes
from .memory import PerObject
from .store import CheckpointStore

NOTE = "fit.json"
WAYS_OUT = (
    "To start afresh, delete that folder or choose another. To go on from its checkpoint regardless, pass "
    "`ignore_changes=True`, or --ignore_changes to `reprise run`. If this is a further fit, give its `Resume` a `name`."
)


@dataclass(frozen=True)
class Record(Description):
    """
    Attributes:
        after: The number and the last step of the fit that this one came after.
        first_step: Where its steps are counted from.
    """

    after: list[Any] | None = None
    first_step: int = 0


@dataclass
class _Use:
    """This process's latest use of a record."""

    cell: tuple[str | None, int]
    errors: int  # how many fits had ended in one by then
    last_step: int | None = None  # None unless it came to its end


@dataclass
class _History:
    """What this process knows of a folder.

    Attributes:
        uses: By the record's number, the latest last.
        lineages: For each layer, the numbers of the fits that have trained it.
    """

    records: dict[int, Record] = field(default_factory=dict)
    uses: dict[int, _Use] = field(default_factory=dict)
    lineages: PerObject[list[int]] = field(default_factory=PerObject)
    errors: int = 0


_histories: dict[str, _History] = {}  # by the folder's key


def current_cell() -> tuple[str | None, int]:
    """The notebook's cell, where its front end names it, and the count of executions. A script is one execution."""
    shell = sys.modules["IPython"].get_ipython() if sys.modules.get("IPython") else None
    if shell is None:
        return None, 0
    return getattr(shell, "parent_header", {}).get("metadata", {}).get("cellId"), shell.execution_count


def newest_store(folder: CheckpointStore) -> CheckpointStore:
    """That of the last fit which has a checkpoint."""
    stores = (_store_of(folder, number) for number in reversed(_numbers_in(folder)))
    return next((store for store in stores if store.paths()), folder)


class RecordedFit:
    """Finds the record of a fit that begins, or makes one. It refuses to take the place of a fit that differs.

    Args:
        ignore_changes: Takes its place all the same.
        is_only_fit: Takes the folder's first record, whatever has been run before.

    Attributes:
        store: Its checkpoints.
        changes: What differs from the record, and is ignored.
        changed_settings: What differs, and may.
        same_order: Whether the examples are in the order that they were in.
    """

    def __init__(
        self, folder: CheckpointStore, model: keras.Model, now: Description, ignore_changes: bool, is_only_fit: bool
    ) -> None:
        self._history = history = _read_history(folder)
        self._folder = folder
        self._now = now
        self._cell = current_cell()
        self._layers = [layer for layer in keras_internals.all_layers(model) if layer is model or layer.weights]
        self._lineage = max((history.lineages.get(layer) or [] for layer in self._layers), key=len)
        self._previous = next(reversed(history.uses), -1)
        if history.uses and history.uses[self._previous].last_step is None:
            history.errors += 1
        self._number = 0 if is_only_fit else self._choose()
        self.store = _store_of(folder, self._number)
        self._record = record = self._updated_record()
        before = history.records.get(self._number, record) if self.store.paths() else record
        self.first_step = record.first_step
        self.changed_settings = list(changes(before.settings, now.settings).values())
        self.same_order = before.order in (None, now.order)
        self.changes: list[str] = []
        self._ignores_changes = ignore_changes
        if found := list(changes(before.fixed, now.fixed).values()):
            self.note_change(listing(found, 3))

    def note_change(self, change: str) -> None:
        if not self._ignores_changes:
            raise UserError(f"{self.store.folder} holds another fit: {change}.\n{WAYS_OUT}")
        self.changes.append(change)

    def begin(self, is_chief: bool) -> None:
        """Call it once the checkpoint, if there is one, has been found to fit."""
        history = self._history
        known = history.records.get(self._number)
        if is_chief and self._record.fixed and self._record != known:
            self.store.write_note(NOTE, json.dumps(dataclasses.asdict(self._record), indent=1).encode())
        # With the earlier settings, or a rate that is changed for all of a loop's fits would pass for a sweep.
        history.records[self._number] = dataclasses.replace(self._record, settings=(known or self._record).settings)
        history.uses.pop(self._number, None)
        history.uses[self._number] = _Use(self._cell, history.errors)
        lineage = [*(number for number in self._lineage if number < self._number), self._number]
        for layer in self._layers:
            history.lineages.set(layer, lineage)

    def end(self, step: int) -> None:
        self._history.uses[self._number].last_step = step

    def _choose(self) -> int:
        records, uses, now = self._history.records, self._history.uses, self._now
        current = self._current_records()
        alike = [number for number, record in records.items() if not changes(record.fixed, now.fixed)]
        # A setting in which the recorded fits differ among themselves, as in a sweep, is what tells them apart.
        swept = {name for number in alike for name in changes(records[alike[0]].settings, records[number].settings)}

        def distance(number: int) -> tuple[int, bool, bool]:
            record = records[number]
            return len(changes(record.settings, now.settings)), record.weights != now.weights, record.order != now.order

        if free := [number for number in alike if number in current and self._can_reuse(number, swept)]:
            return min(free, key=distance)
        if expected := [one for one in current if one > self._previous and one not in uses and one not in alike]:
            return min(expected, key=lambda number: len(changes(records[number].fixed, now.fixed)))
        if number := max(records, default=-1) + 1:
            found = changes(records[self._previous].fixed, now.fixed) if self._previous in records else {}
            reason = f" ({listing(found.values(), 1)})" if found else ""
            log.info(f"This is a new fit{reason}. Its checkpoints are in {_store_of(self._folder, number).folder}")
        return number

    def _current_records(self) -> list[int]:
        """Without those that started from a result which has changed since, as when an earlier fit was made longer."""
        records, uses = self._history.records, self._history.uses
        if self._lineage:
            after = self._predecessor(sys.maxsize)
            trained = set(self._lineage)
            return [number for number, record in records.items() if number in trained or record.after == after]
        outdated: set[int] = set()
        for number, record in records.items():
            earlier, step = record.after or (None, None)
            if earlier in outdated or (earlier in uses and uses[earlier].last_step != step):
                outdated.add(number)
        return [number for number in records if number not in outdated or records[number].weights == self._now.weights]

    def _can_reuse(self, number: int, swept: set[str]) -> bool:
        record, use = self._history.records[number], self._history.uses.get(number)
        changed = changes(record.settings, self._now.settings)
        if use is None:
            return swept.isdisjoint(changed)
        is_cell_run_again = use.cell[0] == self._cell[0] and use.cell != self._cell
        if use.last_step is None:
            return not changed or (is_cell_run_again and swept.isdisjoint(changed))
        is_retried = use.errors < self._history.errors and record.weights == self._now.weights
        return not changed and (is_cell_run_again or is_retried)

    def _predecessor(self, number: int) -> list[Any] | None:
        """The fit that last trained this model, or else the one before."""
        earlier = [one for one in self._lineage or [self._previous] if 0 <= one < number]
        return [earlier[-1], self._history.uses[earlier[-1]].last_step] if earlier else None

    def _updated_record(self) -> Record:
        now, after = self._now, self._predecessor(self._number)
        known = self._history.records.get(self._number)
        if known is None or not (self._number in self._history.uses or self.store.paths()):
            first_step = (after[1] or 0) if after and self._lineage else 0
            return Record(now.fixed, now.settings, now.weights, now.order, after, first_step)
        is_same_place = after and known.after and after[0] == known.after[0]
        weights = known.weights if known.fixed else now.weights
        return Record(
            now.fixed, now.settings, weights, now.order, after if is_same_place else known.after, known.first_step
        )


def _store_of(folder: CheckpointStore, number: int) -> CheckpointStore:
    return folder.substore(f"fit-{number + 1}") if number else folder


def _numbers_in(folder: CheckpointStore) -> list[int]:
    matches = (re.fullmatch(r"fit-([2-9]|[1-9]\d+)", name) for name in folder.substore_names())
    return [0, *sorted(int(match[1]) - 1 for match in matches if match)]


def _read_history(folder: CheckpointStore) -> _History:
    """Reads only the records that are new to this process. A folder that has been emptied is forgotten."""
    history = _histories.get(folder.key)
    if history is None or _store_of(folder, next(reversed(history.uses), 0)).read_note(NOTE) is None:
        history = _histories[folder.key] = _History()
    found = {number: history.records.get(number) or _read_record(folder, number) for number in _numbers_in(folder)}
    history.records = {number: record for number, record in found.items() if record is not None}
    return history


def _read_record(folder: CheckpointStore, number: int) -> Record | None:
    store = _store_of(folder, number)
    try:
        if (content := store.read_note(NOTE)) is not None:
            return Record(**json.loads(content))
        return Record(**migrations.fit_record(folder.read_note, number)) if store.paths() else None
    except (ValueError, LookupError, TypeError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(
            f"{NOTE} in {store.folder} is damaged, or is from a newer Reprise. If you delete it, the next fit at that "
            "place in the script goes on from there unchecked."
        ) from None
