import re
import tempfile
from pathlib import Path

import pytest

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.problems import report_problems


def report(problems, cache_dir="cache"):
    Path("data").mkdir(exist_ok=True)
    with pytest.raises(UserError) as error:
        report_problems(problems, 5, "images", Path("data"), ReadOptions(cache_dir))
    return str(error.value)


def full_list(message):
    return Path(re.search("The full list is in (.*)", message)[1])


def test_each_cause_has_a_count_and_three_examples_and_the_rest_is_in_a_file():
    problems = [f"data/{n}.png: it has no text." for n in range(1200)] + ["data/x.png: it is no image."]
    message = report(problems)
    assert message.splitlines()[:6] == [
        "The data has 1,201 problems:",
        "1,200 times: it has no text.",
        "    data/0.png",
        "    data/1.png",
        "    data/2.png",
        "data/x.png: it is no image.",
    ]
    assert full_list(message).read_text().splitlines() == problems


@pytest.mark.parametrize(
    "form",
    [
        'labels.csv, line {number}: "{name}.png" is not in data or beside the label file.',
        "data/{name}.bvh, line 3: {name!r} is no number.",
        "data/{name}.npz[{name}], clip 2: it has {number:,} frames, from {number:g} to -{number}.5.",
        "data/{name}.png: the image is broken ({name}).",
    ],
)
def test_causes_are_grouped_whatever_numbers_and_names_they_hold(form):
    names = ["a", "it's", "b: c", "d (1)", "caf\udce9"]
    message = report([form.format(name=name, number=10 ** (2 * n)) for n, name in enumerate(names)])
    assert message.splitlines()[1] == "5 like these:"
    assert len(message.splitlines()) == 7


def test_the_list_is_never_written_among_the_data(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert full_list(report(["data/a.png: it is bad."], cache_dir="data/cache")).is_file()
    assert not list(Path("data").iterdir())


def test_skipping_bad_files_gives_the_same_short_report(capsys):
    problems = [f"{n}.png: it is bad." for n in range(500)]
    report_problems(problems, 5, "images", Path("data/labels.csv"), ReadOptions("cache", skip_bad_files=True))
    warning = capsys.readouterr().err
    assert len(warning.splitlines()) == 6
    assert len(full_list(warning).read_text().splitlines()) == 500
