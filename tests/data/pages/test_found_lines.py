"""The general finder, the order of the lines that it finds, and their pairs with typed ones."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sample_pages import FONT, LINE_FORMAT, count_strokes, page_lines, page_xml, printed_page, write_page
from samples import write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.labels.options import LabelOptions
from reprise.data.pages.baselines import Baseline, find_baselines
from reprise.data.pages.corpus import read_pages
from reprise.data.pages.line_pairs import pair_by_length, pair_by_text
from reprise.data.pages.page_files import page_files
from reprise.data.pages.reading_order import blocks_of, reading_order
from reprise.models.line_finder import GENERAL_WEIGHTS
from reprise.tasks.ocr_pages import marker

MARK = marker()
TEXTS = ["The ship came in on Monday", "with salt", "and forty barrels of herring", "for the market", "at Leith"]


@pytest.mark.parametrize(("zoom", "degrees"), [(1, 0), (0.5, 0), (4, 0), (1, 4)])
def test_the_general_finder_finds_each_line_of_two_columns_at_any_size(zoom, degrees):
    """In a font that it has not learnt from."""
    image = Image.fromarray(printed_page(TEXTS * 2, TEXTS * 2)).rotate(degrees, Image.Resampling.BICUBIC, fillcolor=235)
    lines = find_baselines(np.asarray(image.resize((int(900 * zoom), int(640 * zoom)))), MARK)
    tips = np.array([lines[index].points[[0, -1]] @ [1, 1j] for index in reading_order(lines)]) / zoom
    upright = (tips - (450 + 320j)) * np.exp(1j * np.radians(degrees)) + (450 + 320j)
    starts = np.array([50 + 420 * column + 1j * (80 + 36 * row) for column in range(2) for row in range(10)])
    np.testing.assert_allclose(
        upright, np.column_stack([starts, starts + np.tile([*map(FONT.getlength, TEXTS)], 4)]), atol=8
    )
    assert GENERAL_WEIGHTS.stat().st_size < 2_000_000


def lines_at(*rows):
    return [Baseline(np.array([[left, y], [right, y]], float), 10) for left, right, y in rows]


@pytest.mark.parametrize("right_to_left", [False, True])
@pytest.mark.parametrize("slope", [0, 0.08])
def test_columns_under_headings_come_before_the_facing_page(right_to_left, slope):
    def column(left, *ys):
        return [(left, left + 200, y) for y in ys]

    rows = [(50, 370, 0), *column(0, 20, 35, 50), *column(215, 21, 36), (0, 415, 80), *column(0, 100, 115)]
    rows += [*column(215, 100), (450, 850, 0), (450, 500, 15)]
    lines = lines_at(*((-right, -left, y) if right_to_left else (left, right, y) for left, right, y in rows))
    lines = [Baseline(line.points @ [[1, slope], [-slope, 1]], 10) for line in lines]
    shuffled = np.random.default_rng(0).permutation(len(lines))
    assert shuffled[reading_order([lines[index] for index in shuffled], right_to_left)].tolist() == list(
        range(len(rows))
    )
    assert [len(block) for block in blocks_of(lines_at(*rows))] == [4, 2, 3, 1, 2]


def test_a_tables_cells_are_joined_where_its_rows_were_typed_and_not_where_its_columns_were():
    widths = [(60, 200), (60, 80), (60, 300), (60, 140)]
    lines = lines_at(*((0, left, 20 * row) for row, (left, _) in enumerate(widths)))
    lines += lines_at(*((100, 100 + right, 20 * row) for row, (_, right) in enumerate(widths)))
    assert pair_by_length(lines, ["x" * ((100 + right) // 5) for _, right in widths]) == [
        [0, 4],
        [1, 5],
        [2, 6],
        [3, 7],
    ]
    assert pair_by_length(lines, ["x" * int(line.length / 5) for line in lines]) == [[index] for index in range(8)]


def test_readings_pair_lines_past_omissions_and_out_of_order():
    lines = lines_at(*((0, 200, 20 * row) for row in range(5)))
    readings = ["page 12", "the shlp came in", "a note in the margin", "with sa1t and", "forty barrcls"]
    texts = ["the ship came in", "torn off at the fold", "with salt and", "forty barrels", "a note in the margin"]
    pairs, misfits = pair_by_text(lines, texts, readings)
    assert pairs == [[1], [], [3], [4], [2]]
    assert misfits == pytest.approx([1 / 16, 1, 1 / 13, 1 / 13, 0])


def read(labels=None, encoding=None):
    flags = LabelOptions(labels, encoding)
    return read_pages(Path("data"), page_files(Path("data"), flags), LINE_FORMAT, MARK, ReadOptions("cache"), flags)


@pytest.mark.parametrize(
    ("scan", "text", "encoding"),
    [("p.png", "p.txt", "utf-8-sig"), ("p.pdf", "p.gt.txt", "utf-16"), ("b.tif", "b-02.txt", "cp1252")],
)
def test_typed_lines_get_the_images_of_their_pairs(scan, text, encoding):
    typed = [
        "The ship came in on Monday",
        "",
        "with\tsalt ",
        "and forty barrels of hérring",
        "for the market",
        "at Leith",
        "",
    ]
    write(f"data/{text}", "\r\n".join(typed).encode(encoding))
    page = Image.fromarray(printed_page(["12", *TEXTS]))
    page.save(f"data/{scan}", dpi=(200, 200), **({"save_all": True, "append_images": [page]} if "tif" in scan else {}))
    corpus = read(encoding="cp1252")
    assert [(row.item, row.label) for row in corpus.rows[:2]] == [("line 1", TEXTS[0]), ("line 3", "with salt")]
    assert "hérring" in corpus.items[2].text
    widths = np.array([line.images[0].shape[1] / FONT.getlength(line.text) for line in corpus.items])
    np.testing.assert_allclose(widths, widths.mean(), rtol=0.1)


def test_typed_texts_go_into_the_lines_of_xml_and_are_never_dropped_for_other_texts():
    write_page(texts=["", "", ""])
    write("data/p.txt", "one\ntwo\nsix")
    assert [(line.text, count_strokes(line.images[0])) for line in read().items] == [("one", 3), ("two", 5), ("six", 7)]
    write("data/p.xml", page_xml(page_lines()))
    with pytest.raises(UserError, match=r"different texts .* --labels='\*.txt' or --labels='\*.xml'"):
        read()
    assert [read(labels).items[0].text for labels in ("*.txt", "*.xml")] == ["one", "a"]


def test_one_text_for_many_pages_is_refused_with_the_names_to_use():
    page = Image.fromarray(printed_page(TEXTS))
    write("data/book.txt", "\n".join(TEXTS))
    page.save("data/book.pdf", save_all=True, append_images=[page])
    with pytest.raises(UserError, match=r'has 2 pages.*"book-0002.txt"'):
        read()
