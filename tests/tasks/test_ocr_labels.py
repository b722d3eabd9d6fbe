"""The flags for labels, from the command line to the reader."""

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
