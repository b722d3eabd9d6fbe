"""What `--mode=audit` writes: the examples whose labels are probably wrong."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.atomic import check_outputs
from ..core.console import print_result
from ..core.log import log
from ..core.pictures import save_png
from ..data.corpus import Corpus
from .plots import draw_sheet
from .tables import Row, write_csv

SHEET_SUSPECTS = 24
NAME_WIDTH = 26  # characters in each of a name's two lines


class Suspect(NamedTuple):
    """An example that a model labels otherwise.

    Attributes:
        index: Its place in the corpus.
        loss: Of its own label, in nats. The higher, the worse that fits.
    """

    index: int  # type: ignore[assignment]
    suggested: str
    loss: float


def write_suspects(stem: Path, corpus: Corpus, suspects: Sequence[Suspect], sheet: np.ndarray) -> None:
    table, picture = stem.with_suffix(".csv"), stem.with_suffix(".png")
    check_outputs(table, picture)
    rows: list[Row] = [["file", "label", "suggested", "loss", "item"]]
    for suspect in suspects:
        row = corpus.rows[suspect.index]
        rows.append([corpus.file_of(row), row.label, suspect.suggested, round(suspect.loss, 4), row.item])
    write_csv(table, rows)
    save_png(picture, sheet)
    log.info(f"{len(suspects):,} of {len(corpus.rows):,} labels are in doubt. {picture} shows the worst.")
    print_result(str(table))


def draw_suspect_images(corpus: Corpus, suspects: Sequence[Suspect]) -> np.ndarray:
    """Each under the end of its file's name."""
    captions = []
    for suspect in suspects[:SHEET_SUSPECTS]:
        row = corpus.rows[suspect.index]
        name = textwrap.fill(corpus.name_of(row)[-2 * NAME_WIDTH :], NAME_WIDTH)
        captions.append(f"{name}\nlabelled {row.label[:18]}\nlooks like {suspect.suggested[:16]}")
    return draw_sheet([corpus.items[one.index].pixels for one in suspects[:SHEET_SUSPECTS]], captions, 6, (2.1, 2.8))
