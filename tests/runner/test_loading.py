from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from samples import write

import reprise
from reprise.core.errors import UserError


@pytest.mark.parametrize(("task", "method"), [("cifar_crnn", "classify"), ("ocr_ctc", "read")])
def test_paths_and_pil_images_get_the_answers_of_predict(task, method, trained, cli):
    trained(task)
    rng = np.random.RandomState(0)
    paths = [write(f"in/{name}", rng.randint(0, 255, (230, 400, 3), np.uint8)) for name in ("0.jpg", "1.png")]
    rows = [line.split("\t") for line in cli("--run_dir=run", "--mode=predict", "--input=in").out.splitlines()]
    predicted = [(answer, float(confidence)) for _, answer, confidence in rows]

    def answers(model, images):
        return [(answer, round(confidence, 4)) for answer, confidence in getattr(model, method)(images)]

    model = reprise.load("run")
    assert answers(model, paths) == predicted
    assert answers(model, Image.open(paths[1])) == predicted[1:]
    assert answers(reprise.load(Path("run/best.keras")), "in/0.jpg") == predicted[:1]
    with pytest.raises(UserError, match=r"notes\.png"):
        answers(model, write("notes.png", "no image"))
    with pytest.raises(ValueError, match=r"reprise\.load"):
        answers(keras.saving.load_model("run/best.keras"), paths)


def test_a_video_file_is_continued_as_predict_does(trained, cli):
    trained("video_pixel")
    np.save("large.npy", np.load("data/clips.npy")[:2].repeat(2, axis=2))
    cli("--run_dir=run", "--mode=predict", "--input=large.npy", "--frames=1", "--output=next.npy")
    np.testing.assert_array_equal(reprise.load("run/best.keras").sample("large.npy", 1), np.load("next.npy"))


def test_a_motion_run_gives_its_best_model(trained):
    trained("motion_rnn")
    best = keras.saving.load_model("run/best.keras")
    np.testing.assert_array_equal(reprise.load("run").get_weights()[-1], best.get_weights()[-1])


def test_what_is_no_run_and_no_model_of_a_task_is_refused():
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save("own.keras")
    write("broken.keras", "text")
    causes = {"nothing": "no run", "gone.keras": "no file", "own.keras": "no model of", "broken.keras": "damaged"}
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            reprise.load(name)
