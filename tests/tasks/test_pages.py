import json
from pathlib import Path

import numpy as np
import pytest
from sample_pages import printed_page, write_page
from samples import TINY, write

import reprise
from reprise.models.line_finder import GENERAL_WEIGHTS, LineFinder
from reprise.runner import stages


def test_a_model_of_lines_is_evaluated_on_pages_and_reads_them(cli, trained):
    trained("ocr_ctc")
    write_page("pages/0.png", "pages/page/0.xml")
    results = json.loads(cli("--run_dir=run", "--mode=eval", "--data_dir=pages").out)
    assert [page["cer"] for page in results["worst_pages"]] == [round(results["cer"], 4)]
    cli("--run_dir=run", "--mode=predict", "--input=pages/0.png", "--output=out")
    assert Path("out/0.xml").read_text().count("conf=") == 3
    assert (
        "would replace" in cli("--run_dir=run", "--mode=predict", "--input=pages", "--output=pages/page", status=2).err
    )


@pytest.mark.slow
def test_typed_pages_are_checked_and_adapt_the_finder_in_stages_that_resume(cli, trained, monkeypatch):
    trained("ocr_ctc")
    rng = np.random.default_rng(0)
    for number in range(4):
        texts = ["".join(rng.choice(list("017x"), 14)) for _ in range(6)]
        write(f"pages/{number}.png", printed_page(texts, size=(340, 320)))
        texts[2] = texts[2] if number else "x" * 14
        write(f"pages/{number}.txt", "\n".join(texts))
    flags = ["--task=ocr_ctc", "--data_dir=pages", "--checkpoint=run/best.keras", *TINY["ocr_ctc"].split()]
    flags += [
        "--max_steps=4",
        "--save_every=2",
        "--learning_rate=1e-4",
        "--precision=float32",
        "--test_fraction=0",
        "--run_dir=new",
    ]
    assert "samples/pairs" in cli(*flags, "--dry_run").out
    assert len(list(Path("new/samples/pairs").iterdir())) == 4

    class Interrupted(stages.Diagnostics):
        def on_train_batch_end(self, batch, logs=None):
            if batch == 2 and isinstance(self.model, LineFinder):
                raise SystemExit(143)

    with monkeypatch.context() as patch:
        patch.setattr(stages, "Diagnostics", Interrupted)
        assert "Taking --preset" not in cli(*flags, status=143).err  # they are printed
    assert Path("new/samples/unpaired.csv").read_text().splitlines()[1:] == ["0.txt,3,xxxxxxxxxxxxxx"]
    log = cli(*flags).err
    assert "Training the first model" not in log and "results differ" not in log
    assert "Restoring step 2 from" in log
    adapted = reprise.load("new").finder_weights.arrays
    assert adapted["trained_steps"] == np.load(GENERAL_WEIGHTS)["trained_steps"] + 4
    assert json.loads(cli("--run_dir=new", "--mode=eval", "--split=train").out)["cer"] < 0.6  # unpaired, it is near 1
