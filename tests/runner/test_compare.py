import json
import re
import shutil
from pathlib import Path

from PIL import Image


def table(text):
    header, *rows = (re.split(r"\s{2,}", line) for line in text.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_each_row_has_the_settings_that_differ_and_the_scores_of_the_best_epoch(trained, cli):
    trained("cifar_crnn")
    shutil.copytree("run", "begun", ignore=shutil.ignore_patterns("*.keras", "metrics.jsonl"))
    content = json.loads(Path("begun/config.json").read_text())
    content["settings"] |= {"learning_rate": 0.5, "log_every": 1}
    Path("begun/config.json").write_text(json.dumps(content | {"finished_at": None}))
    epochs = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    best = max(epochs, key=lambda line: (line["val_accuracy"], -line["val_loss"]))

    result = cli("compare", "run", "begun", "data", "--output=both.png")
    finished, begun = table(result.out)
    assert list(finished) == ["run", "learning_rate", "steps", "best epoch", "val_accuracy", "val_loss"]
    assert [finished["steps"], int(finished["best epoch"])] == ["40", best["epoch"]]
    assert float(finished["val_loss"]) == float(f"{best['val_loss']:.4g}")
    assert list(begun.values()) == ["begun", "0.5", "0 of 40", "-", "-", "-"]
    assert result.err.splitlines()[:-1] == ["Warning: data is no run of a task: it has no config.json."]
    assert Image.open("both.png").width > 600


def test_runs_that_were_scored_on_other_examples_get_a_warning(trained, stored, cli):
    stored("cifar_crnn")
    Path("run").rename("old")
    trained("cifar_crnn")
    assert "may not be scored on the same examples" in cli("compare", "old", "run").err
