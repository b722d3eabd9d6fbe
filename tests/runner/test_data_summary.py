from reprise.runner.data_summary import format_summary
from reprise.tasks.task import DataSummary


def test_columns_line_up_and_users_text_is_escaped():
    summary = DataSummary(
        class_counts={"train": {"10": 1200, "猫": 7, "9": 3}, "test": {"10": 40}},
        ranges={"width": (8, 1500), "seconds": (0.25, 12.0), "joints": (13, 13)},
        examples=[("a\x1b[2J.png", "two\nlines"), ("b.png", "9")],
    )
    assert format_summary(summary).splitlines() == [
        "",
        "Class  train  test",
        "9          3     0",
        "10     1,200    40",
        "猫         7     0",
        "",
        "width    8 to 1,500",
        "seconds  0.25 to 12",
        "joints   13",
        "",
        "Input         Read as",
        "a\\x1b[2J.png  two\\nlines",
        "b.png         9",
    ]
