"""How well lines of text were read: error rates, confusions and the worst lines."""

import collections
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Levenshtein

from ..data.text.lines import TextLine

REPORT_LENGTH = 30  # confusions, and lines


@dataclass(frozen=True, slots=True)
class Reading:
    line: TextLine
    true: str  # the line's text, without what no image shows
    read: str


def error_rate(pairs: Sequence[tuple[Sequence[object], Sequence[object]]]) -> float:
    """All edits over all true characters or words, for pairs of what is true and what was read."""
    return sum(Levenshtein.distance(true, read) for true, read in pairs) / max(sum(len(true) for true, _ in pairs), 1)


def error_rates(readings: Sequence[Reading]) -> dict[str, float]:
    return {
        "cer": error_rate([(one.true, one.read) for one in readings]),
        "wer": error_rate([(one.true.split(), one.read.split()) for one in readings]),
        "line_accuracy": sum(one.true == one.read for one in readings) / len(readings),
    }


def error_report(readings: Sequence[Reading]) -> str:
    wrong = [one for one in readings if one.true != one.read]
    wrong.sort(key=lambda one: -Levenshtein.distance(one.true, one.read))
    confusions = collections.Counter(
        (one.true[edit.src_start : edit.src_end], one.read[edit.dest_start : edit.dest_end])
        for one in wrong
        for edit in Levenshtein.opcodes(one.true, one.read)
        if edit.tag != "equal"
    )
    report = ["The commonest confusions (count, true, read)", ""]
    report += [f"{count:6}  {true!r} -> {read!r}" for (true, read), count in confusions.most_common(REPORT_LENGTH)]
    report += ["", f"The worst lines, of {len(wrong)} with errors"]
    folder = shared_folder(one.line.name for one in readings)
    for one in wrong[:REPORT_LENGTH]:
        report.append(f"\n{one.line.name.removeprefix(folder)!r}\n  true: {one.true}\n  read: {one.read}")
    return "\n".join(report) + "\n"


def shared_folder(names: Iterable[str]) -> str:
    """The folder that absolute names start with. Reports leave it out, as a run holds no absolute path."""
    folders = {os.path.dirname(name) for name in names if os.path.isabs(name)}
    return os.path.join(os.path.commonpath(folders), "") if folders else ""
