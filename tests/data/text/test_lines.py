import csv
import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import listed_texts, split, write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.labels.options import LabelOptions
from reprise.data.text.lines import LineFormat, read_text_lines
from reprise.models.layers.scaling import resize_line
from reprise.models.line_reader import frames_in

TEXTS = ["007", "NA", "1,50", '"No," he said; ok', "Grüße 你好", "1.50"]
ROWS = [(f"{number}.png", text) for number, text in enumerate(TEXTS)]


def images(*names, width=400):
    for name in names:
        write(f"data/{name}", np.random.RandomState(list(name.encode())).randint(0, 255, (32, width), np.uint8))


def read(labels=None, root="data", **options):
    return read_text_lines(
        Path(root), LineFormat(32, resize_line, frames_in), ReadOptions(**options), LabelOptions(labels)
    )


def texts(corpus):
    return [line.text for line in corpus.items]


def table(rows, **dialect):
    content = io.StringIO()
    csv.writer(content, **dialect).writerows(rows)
    return content.getvalue()


LABEL_FILES = {
    "easyocr.csv": table([("filename", "words"), *ROWS]),
    "unquoted.csv": "".join(f"{name},{text}\n" for name, text in ROWS),
    "spreadsheet.CSV": "\ufeffMy lines;;\r\n;;\r\n"
    + table([("Text", "File", ""), *((text, name.upper(), "") for name, text in ROWS), ("", "", "")], delimiter=";"),
    "pandas.csv": table(
        [("", "path", "width", "label"), *((n, f"/home/me/img/{name}", 9, text) for n, (name, text) in enumerate(ROWS))]
    ),
    "ids.csv": table([("id", "text"), *((name[0], text) for name, text in ROWS)], quoting=csv.QUOTE_ALL),
    "paddle.txt": "".join(f"C:\\crops\\{name}\t{text}\n\n" for name, text in ROWS),
    "excel.tsv": table(ROWS, delimiter="\t"),
    "spaces.txt": "".join(f"img/{name} {text}\n" for name, text in ROWS).replace("ü", "u\u0308"),
    "mmocr.json": json.dumps(
        {"metainfo": {}, "data_list": [{"img_path": name, "instances": [{"text": text}]} for name, text in ROWS]}
    ),
    "mapping.json": json.dumps(dict(ROWS)).replace('"1.50"', "1.50"),
    "lines.jsonl": "".join(json.dumps({"filename": name, "text": text}) + "\n" for name, text in ROWS),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_every_kind_of_label_file_gives_the_texts_as_typed(name):
    images(*(f"img/{image}" for image, _ in ROWS))
    write(f"data/{name}", LABEL_FILES[name])
    corpus = read()
    assert texts(corpus) == TEXTS
    assert name in corpus.layout
    assert texts(read(root=f"data/{name}")) == TEXTS


@given(
    st.lists(st.text("ab1 ,;\"'|é", min_size=1, max_size=9).map(lambda text: f"x{text}x"), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_writes_is_read_back(labels, separator):
    path = write("labels.csv", table([(f"{n}.png", text) for n, text in enumerate(labels)], delimiter=separator))
    assert [label.label for label in listed_texts(path)] == labels


@given(st.text('a.png,;\t\n"{}[]: text', max_size=60), st.sampled_from(["a.txt", "a.json"]), st.integers(0, 60))
def test_any_file_gives_labels_or_a_message(content, name, place):
    try:
        labels = listed_texts(write(name, f"{content[:place]}1.png{content[place:]}"))
    except UserError as error:
        assert name in str(error) or "no texts for them" in str(error)
    else:
        assert all(name in label.place for label in labels)


def test_quotes_in_a_tab_separated_file_are_text():
    images("0.png", "1.png")
    write("data/gt.txt", '0.png\t"Hello"\n1.png\tworld\n')
    assert texts(read()) == ['"Hello"', "world"]


def test_label_files_that_agree_merge_and_others_ask():
    images(*(image for image, _ in ROWS))
    for name in ("easyocr.csv", "lines.jsonl"):
        write(f"data/{name}", LABEL_FILES[name])
    assert texts(read()) == TEXTS
    write("data/old.txt", "0.png 7\n")
    with pytest.raises(UserError, match=r"0.png disagree: '007' in data/easyocr.csv, line 2, and '7'.*--labels"):
        read()
    assert texts(read("lines.jsonl")) == TEXTS


def test_texts_beside_images_with_parts_and_several_images_of_a_line():
    for part, count in (("training", 6), ("testing", 2)):
        for number in range(count):
            images(f"{part}/{number}.bin.png", f"{part}/{number}.nrm.png")
            write(f"data/{part}/{number}.gt.txt", f"{part} {number}\n")
    write("data/training/0.txt", "what an OCR engine read")
    splits = split(read(), 0.2, 0.2, 0)
    assert [line.text for line in splits["test"]] == ["testing 0", "testing 1"]
    assert sorted(line.text for line in splits["train"] + splits["validation"]) == [f"training {n}" for n in range(6)]
    assert {len(line.images) for line in splits["train"]} == {2}


def test_parallel_folders_pair_by_their_paths():
    images("Images/a/1.png", "Images/b/1.png")
    write("data/Text/a/1.txt", "first")
    write("data/Text/b/1.TXT", "second")
    assert texts(read()) == ["first", "second"]


def test_a_missing_image_is_not_taken_from_another_part():
    images("train/1.png", "test/1.png", "test/2.png")
    write("data/train/labels.csv", "1.png,a\n2.png,b\n")
    write("data/test.txt", "/old/test/1.png c\n/old/test/2.png b\n/old/train/2.png b\n")
    with pytest.raises(UserError, match=r"(?s)2 problems.*test.txt, line 3.*labels.csv, line 2"):
        read()


def test_labels_in_file_names():
    images("2b8n4.png", "7xyfe.png", "mm3pd (1).png")
    assert texts(read()) == ["2b8n4", "7xyfe", "mm3pd"]


@pytest.mark.parametrize("form", ["{:04}", "img_{}", "page1-line{}", "{}f684ec492d755c118f"])
def test_numbered_files_are_not_taken_for_labels(form):
    images(*(f"{form.format(number)}.png" for number in range(4)))
    with pytest.raises(UserError, match=r"no texts for them.*--labels=filenames"):
        read()


def test_numbers_can_be_insisted_on():
    images("0042.png", "7001.png")
    assert texts(read("filenames")) == ["0042", "7001"]


def test_one_report_lists_every_problem(capsys):
    images("good.png", "unlisted.png", "empty.png")
    images("tight.png", "fits.png", width=8)  # four frames with the margins
    write("data/broken.png", "?")
    write("data/wide.png", np.zeros((2, 2000), np.uint8))
    write(
        "data/labels.csv", "good.png,a\ngone.png,b\ntight.png,aaa\nbroken.png,c\nempty.png,\nfits.png,aab\nwide.png,a\n"
    )
    with pytest.raises(UserError) as error:
        read()
    for part in (
        'line 2: "gone.png"',
        "unlisted.png: it has no text",
        "line 3: the text needs 5 frames",
        "broken.png",
        "line 5",
        "500 times",
        "other 2 lines",
    ):
        assert part in str(error.value)
    assert texts(read(skip_bad_files=True)) == ["aab", "a"]
    assert "gone.png" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", '{"file": "1.png", "text": "a"}\n{"file": ', "line 2: it is not JSON"),
        ("a.csv", "1.png,é".encode("latin-1"), "line 1: it is not UTF-8"),
        ("a.csv", "1.png,12,ab\n", "unclear which column has the text"),
        ("1.gt.txt", "a" * 2001, "limit of 2,000 characters"),
        ("1.gt.txt", "two\nlines", "several lines"),
        ("2.gt.txt", "lost", "2.gt.txt: it has no image"),
    ],
    ids=range(7),
)
def test_bad_labels_are_named(name, content, message):
    images("1.png")
    write(f"data/{name}", content)
    with pytest.raises(UserError, match=message):
        read()


@pytest.mark.parametrize(
    ("name", "start", "repeated", "message"),
    [
        ("a.csv", "1.png", ",ab", "line 1: it is over the limit of 1,000,000 characters"),
        ("a.txt", "1.png", " ab", "line 1: it is over the limit of 1,000,000 characters"),
        ("a.csv", "1.png,a", "x\n" * 3, "over the limit of 10,000,000 lines"),
        ("a.json", "[", "[{},", "over the limit of 10,000,000 values"),
    ],
)
def test_a_label_file_past_the_limits_is_refused_before_it_is_parsed(name, start, repeated, message):
    path = write(name, start + repeated * 3_400_000)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            listed_texts(path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * path.stat().st_size


def test_json_lines_may_hold_more_values_than_one_document(monkeypatch):
    monkeypatch.setattr("reprise.data.labels.json_tables.MAX_VALUES", 5)
    path = write("lines.jsonl", LABEL_FILES["lines.jsonl"])
    assert [label.label for label in listed_texts(path)] == TEXTS


def test_odd_spaces_are_spaces_and_a_line_break_in_a_cell_is_reported():
    images("0.png", "1.png", "2.png")
    write("data/gt.tsv", '0.png\t"a\tb"\n1.png\t"two\nlines"\n2.png\tc\u00a0d\n')
    with pytest.raises(UserError, match=r"1 problem:\ndata/gt.tsv, line 2: the text has several lines"):
        read()
    assert texts(read(skip_bad_files=True)) == ["a b", "c d"]
