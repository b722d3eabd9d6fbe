"""The flags for labels, from the command line to the reader."""

from pathlib import Path

import pytest
from samples import tiny, write

from reprise.configs.ocr_ctc import OcrConfig
from reprise.core.errors import UserError


@pytest.mark.parametrize("pattern", ["(", r".+_\d+", "(.)(.)"])
def test_a_name_pattern_must_pick_one_text(pattern):
    with pytest.raises(UserError, match="--name_pattern"):
        OcrConfig(name_pattern=pattern)


def test_the_flags_choose_the_texts(cli):
    flags = [*tiny("ocr_ctc"), "--dry_run"]
    write("data/labels.csv", "scan,old,new\n" + "".join(f"{number}.png,x,y\n" for number in range(60)))
    assert "Alphabet of 1: 'y'" in cli(*flags, "--image_column=scan", "--text_column=3").out
    assert "Alphabet of 10: '0123456789'" in cli(*flags, r"--name_pattern=\d?(\d)").out


def test_a_run_of_format_1_keeps_odd_labels_wherever_its_data_is(stored, cli):
    stored("ocr_ctc")
    for number in range(3):
        write(f"other/test/{number}.png", Path(f"data/{number}.png").read_bytes())
    write("other/gt.txt", "".join(f'test/{number}.png, "1"\n' for number in range(3)))
    flags = ["--run_dir=run", "--mode=eval", "--data_dir=other"]
    as_then = cli(*flags)
    assert "takes the texts as they stand" in as_then.err
    assert r'"unknown_characters": "\""' in as_then.out
    assert '"unknown_characters": ""' in cli(*flags, "--label_format=auto").out
