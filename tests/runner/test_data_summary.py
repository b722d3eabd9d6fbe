from reprise.data.corpus import Corpus
from reprise.data.examples import Row
from reprise.runner.data_summary import format_summary
from reprise.tasks.task import DataSummary


def test_columns_line_up_and_users_text_is_escaped():
    summary = DataSummary(
        ranges={"width": (8, 1500), "seconds": (0.25, 12.0), "joints": (13, 13)},
        examples=[("a\x1b[2J.png", "two\nlines"), ("b.png", "9")],
    )
    counts = {("10", "train"): 1200, ("猫", "train"): 7, ("9", "train"): 3, ("10", "test"): 40}
    rows = [Row(None, *label_and_split) for label_and_split, count in counts.items() for _ in range(count)]
    assert format_summary(Corpus("", rows, rows, has_classes=True), rows, summary).splitlines() == [
        "",
        "Class  train  validation  test",
        "9          3           0     0",
        "10     1,200           0    40",
        "猫         7           0     0",
        "",
        "width    8 to 1,500",
        "seconds  0.25 to 12",
        "joints   13",
        "",
        "Input         Read as",
        "a\\x1b[2J.png  two\\nlines",
        "b.png         9",
    ]
