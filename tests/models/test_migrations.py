import json
import re
import shutil
import sys
import types
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

from reprise.core.errors import UserError
from reprise.models import migrations, video_pixel_network
from reprise.models.image_classifier import ImageClassifier
from reprise.models.line_reader import LineReader
from reprise.models.motion_generator import MotionGenerator
from reprise.models.video_pixel_network import VideoPixelNetwork
from reprise.runner.weights import load_model

MODELS = {
    "cifar_crnn": ImageClassifier,
    "ocr_ctc": LineReader,
    "motion_rnn": MotionGenerator,
    "video_pixel": VideoPixelNetwork,
}


def released_file(task):
    return Path(shutil.copy(Path(__file__).parents[1] / f"stored/format_1/{task}/run/best.keras", "old.keras"))


def stored_config(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json"))["config"]


def assert_same_weights(model, other):
    for ours, theirs in zip(model.get_weights(), other.get_weights(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("task", MODELS)
def test_a_file_of_format_1_loads_untouched_and_saves_as_the_newest(task):
    path = released_file(task)
    content = path.read_bytes()
    model = keras.saving.load_model(path)
    assert_same_weights(model, load_model(MODELS[task], path))
    assert path.read_bytes() == content
    assert "format_version" not in stored_config(path)

    model.save("new.keras")
    added = {
        "cifar_crnn": {"crop": True, "handed": False, "activation": "relu"},
        "motion_rnn": {"noise_rank": None},
        "video_pixel": {"crop": True},
    }.get(task, {})
    assert stored_config("new.keras") == stored_config(path) | added | {"format_version": 3}
    assert_same_weights(model, keras.saving.load_model("new.keras"))
    with zipfile.ZipFile("new.keras") as archive, h5py.File(archive.open("model.weights.h5")) as weights:
        assert list(weights) == ["vars"]  # nothing under an attribute's name
        assert set(weights["vars"]) == {"format_version", *model.stored_weights()}


def test_renaming_the_class_its_module_its_layers_and_its_attributes_breaks_no_file(monkeypatch):
    old = released_file("video_pixel")
    original = keras.saving.load_model(old)
    original.save("new.keras")
    source = Path(video_pixel_network.__file__).read_text()
    source = source.replace("class VideoPixelNetwork(", "class Renamed(").replace("PixelDecoder(", "Block(")
    source = re.sub(r"self\.(encoder|decoder)\b", r"self.renamed_\1", source)
    module = types.ModuleType("reprise.models.renamed")
    module.__package__ = "reprise.models"
    module.Block = type("Block", (video_pixel_network.PixelDecoder,), {})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(keras.saving.get_custom_objects(), "reprise>VideoPixelNetwork", None)  # put back afterwards
    Path("renamed.py").write_text(source)
    exec(compile(source, str(Path("renamed.py").resolve()), "exec"), vars(module))
    for path in (old, Path("new.keras")):
        for model in (keras.saving.load_model(path), load_model(module.Renamed, path)):
            assert type(model).__name__ == "Renamed"
            assert not hasattr(model, "decoder")
            assert_same_weights(model, original)


def test_a_further_migration_renames_an_argument_and_a_weight_in_files_of_every_format(monkeypatch):
    old = released_file("ocr_ctc")
    original = keras.saving.load_model(old)
    original.save("new.keras")

    class NextReader(LineReader):
        def __init__(self, alphabet, height, widths, rnn_size, num_layers, dropout):
            super().__init__(alphabet, height, widths, rnn_size, num_layers, dropout)

        def stored_weights(self):
            return renaming("head.bias", "output.bias")("", super().stored_weights())

    def renaming(old, new):
        return lambda model, values: {new if name == old else name: value for name, value in values.items()}

    step = migrations.Migration(renaming("line_height", "height"), renaming("head.bias", "output.bias"))
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, step])
    for path in (old, "new.keras"):
        model = NextReader.from_config(stored_config(path))
        model.load_weights(path)
        assert_same_weights(model, original)


def test_a_file_of_a_newer_format_is_refused(monkeypatch):
    model = keras.saving.load_model(released_file("ocr_ctc"))
    with monkeypatch.context() as later:
        later.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, migrations.Migration()])
        model.save("newer.keras")
    for load in (keras.saving.load_model, model.load_weights):
        with pytest.raises(ValueError, match=r"format 4.*Upgrade Reprise"):
            load("newer.keras")
    with pytest.raises(UserError, match=r"newer.keras: .*format 4"):
        load_model(LineReader, Path("newer.keras"))


def test_weights_of_another_shape_are_named_and_may_be_skipped():
    path = released_file("ocr_ctc")
    model = LineReader.from_config(stored_config(path) | {"alphabet": "ab"})
    with pytest.raises(ValueError, match=r"head\.kernel, head\.bias"):
        model.load_weights(path)
    with pytest.warns(UserWarning, match="head.kernel"):
        model.load_weights(path, skip_mismatch=True)
    expected = keras.saving.load_model(path).stored_weights()["stem.kernel"]
    np.testing.assert_array_equal(model.stored_weights()["stem.kernel"], expected)


def test_a_weight_without_a_stored_name_is_not_dropped():
    model = keras.saving.load_model(released_file("ocr_ctc"))
    model.stored_weights = dict
    with pytest.raises(ValueError, match=r"leaves out .*kernel"):
        model.save("new.keras")
