"""Reports all that is wrong with a data set at once, grouped by cause.

A problem is one line, `<place>: <cause>`. Whatever a cause takes from its own file must be a number, or stand in quotes
or parentheses. Problems that differ only in those parts have the same cause.
"""

import collections
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..core.atomic import write_text
from ..core.errors import UserError
from ..core.log import log
from ..core.text import printable
from .cache import cache_folder
from .examples import fingerprint
from .files import ReadOptions

EXAMPLES_PER_CAUSE = 3
MAX_CAUSES = 20
MAX_LINE_LENGTH = 500
# A file's name may hold a colon too, so a place that ends in a suffix, a line number or the like is tried first.
PLACE = re.compile(r"""[^"]*?(\.\w{2,6}(\[.*?\])?|, [a-z]+ [\d,]+): |.*?: """)
QUOTED = r"""(".*?"|'.*?')(?!\w)|\(.*\)"""
NUMBER = r"-?\d([\d,.x]*\d)?(e[+-]\d+)?|nan\b|-?inf\b"
DETAIL = rf"(?<!\w)({QUOTED}|{NUMBER})"
DETAILS = re.compile(rf"{DETAIL}(, {DETAIL})*( and [\d,]+ more)?")  # one, or a list of them


def report_problems(problems: Sequence[str], usable: int, unit: str, source: Path, options: ReadOptions) -> None:
    """Stops with a report of the problems, or only warns if the user has chosen to skip bad files.

    Args:
        usable: How many items have no problem.
        unit: What the items are called, such as "images".
        source: The data's folder or file. The full list of problems is kept out of it.
    """
    if not problems:
        return
    lines = [printable(problem) for problem in problems]
    report = f"{_summarize(lines)}\n{_save_list(lines, source, options)}"
    count = f"{len(problems):,} problem{'s' if len(problems) > 1 else ''}"
    if not usable:
        raise UserError(f"None of the {unit} can be used:\n{report}")
    if not options.skip_bad_files:
        way_out = f"Mend them, or pass --skip_bad_files to go on with the other {usable:,} {unit}."
        raise UserError(f"The data has {count}:\n{report}\n{way_out}")
    log.warning(f"Going on with {usable:,} {unit}, and skipping {count}:\n{report}")


def _summarize(problems: Sequence[str]) -> str:
    groups = collections.defaultdict(list)
    for problem in problems:
        problem = problem if len(problem) <= MAX_LINE_LENGTH else f"{problem[:MAX_LINE_LENGTH]}..."
        groups[DETAILS.sub("...", _split(problem)[1])].append(problem)
    commonest = sorted(groups.values(), key=len, reverse=True)
    lines = [line for group in commonest[:MAX_CAUSES] for line in _describe(group)]
    if len(groups) > MAX_CAUSES:
        lines.append(f"... and {len(groups) - MAX_CAUSES:,} more causes.")
    return "\n".join(lines)


def _split(problem: str) -> tuple[str, str]:
    """The place and the cause."""
    place = PLACE.match(problem)
    return (place[0].removesuffix(": "), problem[place.end() :]) if place else (problem, problem)


def _describe(problems: Sequence[str]) -> list[str]:
    """The lines for problems of one cause. A wording that they all share is given once."""
    if len(problems) == 1:
        return [problems[0]]
    heading = f"{len(problems):,} like these:"
    examples = problems[:EXAMPLES_PER_CAUSE]
    wordings = {_split(problem)[1] for problem in problems}
    if len(wordings) == 1:
        heading = f"{len(problems):,} times: {wordings.pop()}"
        examples = [_split(problem)[0] for problem in examples]
    return [heading, *(f"    {example}" for example in examples)]


def _save_list(problems: Sequence[str], source: Path, options: ReadOptions) -> str:
    """Writes the problems to the cache folder, or to a temporary one if that is among the data, and says where."""
    folder = cache_folder(options.cache_dir)
    path = folder / f"problems-{fingerprint(os.path.abspath(source))}.txt"
    try:
        if folder.resolve().is_relative_to(source.resolve() if source.is_dir() else source.resolve().parent):
            path = Path(tempfile.mkdtemp(prefix="reprise-"), "problems.txt")
        write_text(path, "".join(f"{problem}\n" for problem in problems))
    except (OSError, UserError) as error:
        return f"The full list could not be saved in {path}: {error}"
    return f"The full list is in {path}"
