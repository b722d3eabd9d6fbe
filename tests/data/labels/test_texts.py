"""Labels as public data sets and other tools write them."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from samples import listed_texts, split, write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.labels.options import LabelOptions
from reprise.data.text.lines import LineFormat, read_text_lines

WORDS = ["north", "river", "stone", "light", "mouse", "grant", "pilot", "sugar"]
TEXTS = [f"{word} {other}" for word, other in zip(WORDS, reversed(WORDS), strict=True)]
NUMBERED = [f"{number}.png" for number in range(8)]
UNSCALED = LineFormat(8, lambda image, _: image, frames_in=lambda width: width)


def pixels(name):
    return np.random.RandomState(list(name.encode())).randint(0, 255, (8, 80), np.uint8)


def png(name):
    content = io.BytesIO()
    Image.fromarray(pixels(name)).save(content, "PNG")
    return content.getvalue()


def images(names):
    for name in names:
        write(f"data/{name}", png(name))


def rows(path, form, texts, names=NUMBERED):
    """Writes a list, and the images of its rows."""
    images(names[: len(texts)])
    write(f"data/{path}", "".join(form.format(name, text) + "\n" for name, text in zip(names, texts, strict=False)))


def read(labels=None, root="data", skip_bad_files=False, text_column=None, **flags):
    options = LabelOptions(labels, label_column=text_column, **flags)
    return read_text_lines(Path(root), UNSCALED, ReadOptions(None, skip_bad_files), options)


def texts(*arguments, **flags):
    return [line.text for line in read(*arguments, **flags).items]


def tokens(text, space="<space>"):
    return " ".join(space if character == " " else character for character in text)


@pytest.fixture
def warnings(capsys):
    return lambda: "\n".join(re.findall("Warning: (.*)", capsys.readouterr().err))


@pytest.mark.parametrize("box", [",0,18,88,0,90,50,2,68", " 0 18 88 50"])
def test_icdar_with_its_escapes_and_its_file_of_boxes(box, warnings):
    images(f"word_{number}.png" for number in range(1, 7))
    write(
        "data/gt.txt",
        '\ufeffword_1.png, "Genaxis Theatre"\r\nword_2.png, "62-,03"\r\nword_3.png, "\\"Unsere"\r\n'
        'word_4.png, "a\\\\b"\r\nword_5.png, "5""\r\nword_6.png, "\\"Yes\\", \\"No\\""\r\n',
    )
    write("data/coords.txt", "".join(f"word_{number}.png{box}\n" for number in range(1, 7)))
    assert texts() == ["Genaxis Theatre", "62-,03", '"Unsere', "a\\b", '5"', '"Yes", "No"']
    assert not warnings()


@given(st.lists(st.text('ab ,;"\\', max_size=8).map("x{}".format), min_size=1, max_size=4))
def test_whatever_is_escaped_as_icdar_does_is_read_back(labels):
    path = write("gt.txt", "".join(f"{number}.png, {json.dumps(text)}\n" for number, text in enumerate(labels)))
    assert [row.label for row in listed_texts(path)] == [text.strip() for text in labels]


@pytest.mark.parametrize("form", ['{} "{}"', '{}\t"{}"'])
def test_quotes_after_a_space_or_a_tab_are_dropped_with_a_warning(form, warnings):
    rows("gt.txt", form, TEXTS)
    assert texts() == TEXTS
    assert "--label_format=plain" in warnings()


def test_icdar_with_a_column_of_scripts():
    rows("gt.txt", "{},Latin,{}", ["one", "two, three"])
    assert texts() == ["one", "two, three"]


def test_mjsynth_has_the_words_in_the_names_and_the_parts_in_the_lists(warnings):
    names = [f"{n % 2 + 1}/{n % 3}/{n}_{word.upper()}_{n + 70}.jpg" for n, word in enumerate(WORDS)]
    images(names)
    listed = [f"./{name} {n + 70}\n" for n, name in enumerate(names)]
    for name, chosen in {"": listed, "_train": listed[:6], "_val": listed[6:7], "_test": listed[7:]}.items():
        write(f"data/annotation{name}.txt", "".join(chosen))
    write("data/imlist.txt", "".join(f"./{name}\n" for name in names))
    write("data/lexicon.txt", "\n".join(["other"] * 70 + WORDS))
    corpus = read()
    assert sorted(line.text for line in corpus.part("train")) == sorted(word.upper() for word in WORDS[:6])
    assert [line.text for line in corpus.part("validation") + corpus.part("test")] == ["PILOT", "SUGAR"]
    assert not warnings()


def test_numbers_that_are_the_texts_stay(warnings):
    numbers = [str(4711 * n) for n in range(1, 9)]
    rows("labels.txt", "{} {}", numbers, [f"{n}_meter_{number}.png" for n, number in enumerate(numbers)])
    assert texts() == numbers
    assert not warnings()


def test_pylaia_with_bare_ids_short_part_names_and_symbols(warnings):
    wanted = {"tr": ["at 3, 4", "a<b", "c d", "2"], "va": ["solo", "one"], "te": ["x 12", "é üb"]}
    images(f"imgs/{name}" for name in NUMBERED)
    ids = iter(range(8))
    for part, its_texts in wanted.items():
        write(f"data/lang/{part}.txt", "".join(f"{next(ids)} {tokens(text)}\n" for text in its_texts))
    write("data/lang/syms.txt", "<ctc> 0\n" + "".join(f"{digit} {digit + 1}\n" for digit in range(8)))
    write("data/lang/tr_ids.txt", "0\n1\n2\n3\n")
    write("data/lang/te_text.txt", "6 x 12\n7 é üb\n")
    corpus = read()
    parts = [[line.text for line in corpus.part(part)] for part in ("train", "validation", "test")]
    assert parts == list(wanted.values())
    assert not warnings()


def test_another_sign_for_the_space_among_tokens(warnings):
    rows("train.txt", "{} {}", [tokens(text, "@") for text in TEXTS])
    write("data/syms.txt", "<eps> 0\n@ 1\n")
    assert texts() == TEXTS
    assert "'@' is taken for a space" in warnings()


def test_tokens_beside_the_images():
    images(NUMBERED)
    for number, text in enumerate(TEXTS):
        write(f"data/{number}.txt", tokens(text) + "\n")
    assert texts() == TEXTS


def write_iam(forms=("a01-000u", "a01-003", "b02-045x", "c03-007")):
    comment = "#--- lines.txt ---#\n# format: a01-000u-00 ok 154 19 408 746 1661 89 A|MOVE|to\n#\n"
    lines = [f"{form}-{number:02}" for form in forms for number in range(3)]
    verdicts = ["ok", "err", "ok"] * len(forms)
    listed = [
        f"{line} {verdict} 154 19 -1 746 1661 89 #|of|{line[:3]}|,"
        for line, verdict in zip(lines, verdicts, strict=True)
    ]
    write("data/ascii/lines.txt", comment + "\n".join(listed))
    words = ["00 ok 154 408 768 27 51 , ,", "01 err 154 1 408 768 27 51 CD 1958", "02 ok 9 -1 -1 -1 -1 NPTS M Ps"]
    write("data/ascii/words.txt", comment + "".join(f"{form}-00-{word}\n" for form in forms for word in words))
    write("data/ascii/sentences.txt", "".join(f"{form}-s00-00 0 ok 154 19 408 746 1661 89 A|b\n" for form in forms))
    write("data/ascii/forms.txt", "".join(f"{form} 000 2 prt 7 5 52 36\n" for form in forms))
    images(f"lines/{line[:3]}/{line[:-3]}/{line}.png" for line in lines)


def test_iam_keeps_a_form_in_one_split(warnings):
    write_iam()
    corpus = read()
    assert [line.text for line in corpus.items[::3]] == ["# of a01 ,", "# of a01 ,", "# of b02 ,", "# of c03 ,"]
    assert not warnings()
    for seed in range(3):
        splits = split(corpus, 0.1, 0.1, seed).values()
        assert [(len(part), len({Path(line.name).parent for line in part})) for part in splits] == [
            (6, 2),
            (3, 1),
            (3, 1),
        ]


def test_iam_with_one_form_still_has_three_splits(warnings):
    write_iam(["a01-000u"])
    assert all(split(read(), 0.1, 0.1, 0).values())
    assert "Too few forms" in warnings()


def test_the_whole_of_iam_gives_its_lines_or_the_words_if_asked(warnings):
    write_iam(["a01-000u"])
    images(["formsA-D/a01-000u.png", "sentences/a01/a01-000u/a01-000u-s00-00.png"])
    images(f"words/a01/a01-000u/a01-000u-00-0{number}.png" for number in range(3))
    assert texts() == ["# of a01 ,"] * 3
    assert texts("ascii/words.txt") == [",", "1958", "M Ps"]
    assert "1 words are marked `err`" in warnings()


def test_iam_takes_its_parts_from_lists_of_lines_or_forms():
    write_iam()
    write("data/task/trainset.txt", "a01-000u-00\r\na01-000u-01\r\n")
    write("data/task/validationset1.txt", "b02-045x-00\nb02-045x-01\nb02-045x-02\n")
    write("data/splits/test.uttlist", "c03-007\n")
    splits = split(read(), 0.1, 0.1, 0)
    assert [[line.text[5:8] for line in part] for part in splits.values()] == [["a01"] * 6, ["b02"] * 3, ["c03"] * 3]
    write("data/task/testset.txt", "a01-000u-01\n")
    with pytest.raises(UserError, match="both list a01-000u-01"):
        read()


def test_a_damaged_row_of_iam_is_reported():
    write_iam()
    path = Path("data/ascii/lines.txt")
    write(path, path.read_text().replace("a01-003-01 err 154 19", "a01-003-01 err"))
    with pytest.raises(UserError, match=r"1 problem:\n.*lines.txt, line 8"):
        read()


def test_a_list_that_was_made_from_iam_and_differs_needs_a_choice():
    write_iam(["a01-000u"])
    write("data/mine.csv", "".join(f"a01-000u-0{number}.png,mended\n" for number in range(3)))
    with pytest.raises(UserError, match=r"disagree.*--labels=mine\.csv"):
        read()
    assert texts("mine.csv") == ["mended"] * 3


def parquet(name, metadata=None, **columns):
    Path("data", name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns, metadata=metadata), f"data/{name}", row_group_size=5)


def embedded(names):
    return [{"bytes": png(name), "path": "same.png"} for name in names]


def test_parquet_shards_give_their_parts_and_each_row_its_own_image(warnings):
    names = [f"line {number}" for number in range(75)]
    parquet("data/train-00000-of-00002.parquet", image=embedded(names[:70]), text=names[:70])
    parquet("data/train-00001-of-00002.parquet", image=embedded(names[70:73]), text=names[70:73])
    parquet("data/validation-00000-of-00001-3fa9c1.parquet", text=names[73:74], image=embedded(names[73:74]))
    parquet("default/test/0000.parquet", image=[png(names[74])], text=names[74:])
    images(["figure.png"])
    corpus = read()
    assert [line.text for line in corpus.items] == names
    assert [row.split for row in corpus.rows] == ["train"] * 73 + ["validation", "test"]
    assert all(np.array_equal(line.images[0], pixels(line.text)) for line in corpus.items)
    assert not warnings()
    assert texts(root="data/data/train-00001-of-00002.parquet") == names[70:73]
    assert "1 of 2" in warnings()


def test_parquet_with_paths_and_rows_that_cannot_be_used():
    images(["img/0.png"])
    cells = [{"bytes": None, "path": "/home/me/img/0.png"}, {"bytes": b"?", "path": None}, None, *embedded("ab")]
    parquet("all.parquet", image=cells, text=["file", "broken", "none", None, "bytes"])
    with pytest.raises(
        UserError, match=r"(?s)3 problems.*row 3: it names no.*row 4: .* empty.*image 2: it is no image"
    ):
        read()
    assert texts(skip_bad_files=True) == ["bytes", "file"]


def test_parquet_gives_the_names_of_class_labels():
    features = {"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}
    parquet("a.parquet", {"huggingface": json.dumps(features)}, image=embedded("ab"), label=[1, 0])
    assert texts() == ["yes", "no"]


def test_parquet_asks_for_its_columns():
    parquet("a.parquet", grey=embedded("a"), binary=embedded("b"), diplomatic=["vnd"], modern=["und"], boxes=[[1]])
    with pytest.raises(UserError, match=r"--image_column from: 1 \('grey'\), 2 \('binary'\)"):
        read()
    with pytest.raises(UserError, match=r"--text_column from: .*4 \('modern'\)"):
        read(image_column="grey")
    with pytest.raises(UserError, match="column 5 is empty, or holds no text"):
        read(image_column="grey", text_column="boxes")
    for column, name in (("grey", "a"), ("2", "b")):
        (line,) = read(image_column=column, text_column="modern").items
        assert line.text == "und"
        np.testing.assert_array_equal(line.images[0], pixels(name))


def test_parquet_that_is_damaged_or_too_large(monkeypatch):
    write("data/a.parquet", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match=r"a.parquet: it cannot be read as Parquet.*git lfs pull"):
        read()
    parquet("a.parquet", image=embedded("ab"), text=["a", "b" * 1_000_001])
    with pytest.raises(UserError, match="limit of 1,000,000 characters"):
        read()
    monkeypatch.setattr("reprise.data.labels.parquet.MAX_CHUNK_BYTES", 1000)
    with pytest.raises(UserError, match="smaller row groups"):
        read()


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_hugging_faces_image_folders(suffix):
    for part in ("train", "test"):
        images([f"{part}/0.png"])
        if suffix == "parquet":
            parquet(f"{part}/metadata.parquet", file_name=["0.png"], text=[part])
        else:
            content = {
                "jsonl": json.dumps({"file_name": "0.png", "text": part}),
                "csv": f"file_name,text\n0.png,{part}",
            }
            write(f"data/{part}/metadata.{suffix}", content[suffix])
    corpus = read()
    assert [line.text for line in corpus.items] == [row.split for row in corpus.rows] == ["test", "train"]


@pytest.mark.parametrize(
    "entry",
    [
        lambda name, text: {"img": name, "reference": text},
        lambda name, text: {"id": 7, "crop": name, "sentence": text, "split": "train"},
        lambda name, text: {"image": {"path": name}, "annotation": {"utf8": text}},
    ],
)
def test_json_with_one_other_key(entry):
    images(NUMBERED)
    write("data/labels.json", json.dumps(list(map(entry, NUMBERED, TEXTS))))
    assert texts() == TEXTS


def test_json_keyed_by_names_without_a_suffix():
    images(NUMBERED)
    write("data/labels.json", json.dumps(dict(enumerate(TEXTS))))
    assert texts() == TEXTS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "scan,mask,writer,Clean Text\n0.png,1.png,me,one two\n"),
        ("a.jsonl", '{"scan": "0.png", "mask": "1.png", "writer": "me", "Clean Text": "one two"}'),
    ],
)
def test_columns_by_name_or_number(name, content):
    images(NUMBERED[:2])
    root = write(f"data/{name}", content)
    with pytest.raises(UserError, match=r"--text_column from: .*3 \('writer'\), 4 \('Clean Text'\)"):
        read(root=root)
    for image_column, text_column in (("mask", "clean_text"), ("2", "4")):
        (line,) = read(root=root, image_column=image_column, text_column=text_column).items
        assert (line.name, line.text) == ("data/1.png", "one two")
    for flags in ({"text_column": "5"}, {"text_column": "0"}, {"text_column": "nope"}, {"image_column": "nope"}):
        with pytest.raises(UserError, match=rf"--{next(iter(flags))}=.*Choose from: 1 \('scan'\)"):
            read(root=root, **flags)


def test_a_column_of_a_space_separated_list():
    rows("gt.txt", "{} 300 {}", ["one", "two three"])
    assert texts(text_column="3") == ["one", "two three"]


def test_a_column_flag_is_never_passed_over():
    images(["word.png"])
    write("data/word.gt.txt", "word")
    with pytest.raises(UserError, match="no table to choose a column from"):
        read(text_column="2")


def test_row_numbers_are_not_taken_for_the_images():
    images(NUMBERED[:3])
    write("data/a.csv", ",id,text\n0,2,two\n1,0,zero\n2,1,one\n")
    assert texts() == ["zero", "one", "two"]


@pytest.mark.parametrize(
    ("form", "is_certain"),
    [
        ("{text}_{n}", True),
        ("{n}_{text}", True),
        ("{joined}_{n}", False),
        ("{joined}_{repeating}", False),
        ("{repeating}_{joined}", False),
        ("{repeating}_{text}_{n}00", False),
    ],
)
def test_serial_numbers_and_underscores_in_names(form, is_certain, warnings):
    fields = (
        {"text": text, "joined": text.replace(" ", "_"), "n": n, "repeating": n % 3} for n, text in enumerate(TEXTS)
    )
    images(f"{form.format(**one)}.png" for one in fields)
    assert sorted(texts()) == sorted(TEXTS)
    assert bool(warnings()) != is_certain


def test_underscores_among_spaces_in_names_stay():
    images(["a_b_0.png", "c d_1.png", "e_f_2.png", "g_h_3.png"])
    assert texts() == ["a_b", "c d", "e_f", "g_h"]


def test_a_pattern_settles_names_that_are_refused(warnings):
    images(f"{word}-{number}.png" for number, word in enumerate(WORDS))
    with pytest.raises(UserError, match=r"serial number, as in 'grant-5'.*--name_pattern"):
        read()
    assert texts(name_pattern=r"(.+)-\d+") == texts(name_pattern=r"(?P<text>.+)-(\d)\.png") == sorted(WORDS)
    assert texts(name_pattern="(.+)")[0] == "grant-5"
    assert not warnings()
    images(["stray.png"])
    with pytest.raises(UserError, match=r"1 problem:\ndata/stray.png: it has no text.*--name_pattern"):
        read(name_pattern=r"(.+)-\d+")
    with pytest.raises(UserError, match="fits no name"):
        read(name_pattern="(x)")


@pytest.mark.parametrize("form", ["{} {}", "{1}.{0}"])
def test_serial_numbers_that_start_again_are_noticed_after_any_sign(form):
    images(f"{form.format(word, number % 3)}.png" for number, word in enumerate(WORDS))
    with pytest.raises(UserError, match="serial number"):
        read()


def test_numbers_that_count_right_after_the_words_get_a_warning(warnings):
    images(f"{word}{number}.png" for number, word in enumerate(WORDS))
    assert texts()[0] == "grant5"
    assert "serial number" in warnings()


def test_licence_plates_are_no_serial_numbers(warnings):
    plates = ["AB-1234", "CXD-77", "K-9021", "MM-410", "QE-5555", "ZH-2"]
    images(f"{plate}.png" for plate in plates)
    assert texts() == plates
    assert not warnings()


def test_sides_of_numbered_things_are_no_texts():
    images(f"{number}_{side}.png" for number in range(4) for side in ("front", "back"))
    with pytest.raises(UserError, match="look like numbering"):
        read()


def test_pages_get_no_advice_that_would_train_on_them():
    write("data/0001.png", np.zeros((420, 300), np.uint8))
    with pytest.raises(UserError, match="too high to be one line") as refusal:
        read()
    assert not re.search("gt.txt|--labels", str(refusal.value))
    write("data/0001.txt", "a whole page " * 120)
    with pytest.raises(UserError, match="PAGE or ALTO") as refusal:
        read()
    assert "--line_height" not in str(refusal.value)


ODD_TEXTS = {
    "quotes around it": [f'"{text}"' for text in TEXTS],
    "spelled out": [tokens(word) for word in WORDS],
    "a serial number": [f"{word}_{number}" for number, word in enumerate(WORDS)],
    "a word in its name": [str(number * 37) for number in range(8)],
    "starts with coordinates": [f"1,2,30,40,{word}" for word in WORDS],
    "a program's list": [str([text]) for text in TEXTS],
}


@pytest.mark.parametrize("oddity", ODD_TEXTS)
def test_odd_labels_are_refused_unless_they_are_meant(oddity, warnings):
    names = [f"{number}-{word}.png" for number, word in enumerate(WORDS)]
    images(names)
    write("data/labels.json", json.dumps(dict(zip(names, ODD_TEXTS[oddity], strict=True))))
    with pytest.raises(UserError, match=f"labels.json: .*{oddity}.*--label_format=plain"):
        read()
    assert texts(label_format="plain") == ODD_TEXTS[oddity]
    assert not warnings()


def test_a_notation_can_be_insisted_on():
    rows("a.csv", "{},{}", [tokens(word) for word in WORDS])
    assert texts(label_format="tokens") == WORDS
    rows("a.csv", "{},'{}'", WORDS)
    assert texts(label_format="quoted") == WORDS


@pytest.mark.parametrize(
    "meant",
    [
        [f"Room {number}" for number in range(8)],
        [f"{word} {number * 97}" for number, word in enumerate(WORDS)],
        ['"Go," he said', '"No"', *TEXTS[2:]],
        ["a", "b", "7", "I", "x", "y", "z", "&"],
        ["a|b", "1 + 2", "<space> is a key", *TEXTS[3:]],
    ],
)
def test_ordinary_labels_pass_without_a_word(meant, warnings):
    rows("gt.txt", "{}\t{}", meant)
    write("data/syms.txt", "a 1\n")
    assert texts() == meant
    assert not warnings()
