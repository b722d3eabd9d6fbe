import json
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from leaks import files_holding

import reprise
from reprise.data.text.demo import render
from reprise.models.quantization import round_to_8_bits
from reprise.tasks import cifar_crnn

EXPORT = ["--run_dir=run", "--mode=export", "--format=litert"]


def exported():
    """LiteRT's own interpreter has only the built-in operations."""
    assert files_holding(Path.cwd(), "run/export") == files_holding(sys.prefix, "run/export") == []
    interpreter = Interpreter("run/export/model.tflite")
    has_8_bits = any(tensor["dtype"] == np.int8 for tensor in interpreter.get_tensor_details())
    return interpreter.get_signature_runner(), has_8_bits


def test_a_classifier_keeps_float32_where_8_bits_change_its_answers(trained, cli, monkeypatch):
    trained("cifar_crnn")
    monkeypatch.setattr(cifar_crnn, "AGREEMENT_IN_8_BITS", 1.1)
    assert "stay in float32" in cli(*EXPORT).err
    serve, has_8_bits = exported()
    assert not has_8_bits
    image = np.random.RandomState(0).randint(0, 255, (1, 12, 12, 3), np.uint8)
    assert serve(images=image)["probabilities"] == pytest.approx(
        np.asarray(reprise.load("run").probabilities(image)), abs=1e-4
    )


def test_a_line_reader_in_8_bits_reads_lines_of_any_size(trained, cli):
    trained("ocr_ctc")
    cli(*EXPORT)
    serve, has_8_bits = exported()
    assert has_8_bits
    alphabet = json.loads(Path("run/export/alphabet.json").read_text())
    for text in ("0x", "710x7", "x01"):
        (indexes,) = serve(lines=render(text)[None])["decoded_indexes"]
        assert "".join(alphabet[index] for index in indexes) == text


def test_a_rounded_kernel_fits_8_bits_and_answers_a_flat_patch_within_half_a_level():
    kernel = np.random.RandomState(0).standard_normal((3, 3, 20, 6)).astype(np.float32)
    kernel[..., 0] = 0
    rounded = round_to_8_bits(kernel)
    assert not rounded[..., 0].any()
    level = np.abs(kernel[..., 1:]).max(axis=(0, 1, 2)) / 127
    exact, levels = kernel[..., 1:] / level, rounded[..., 1:] / level
    np.testing.assert_allclose(levels, levels.round(), atol=1e-3)
    np.testing.assert_allclose(np.abs(levels).max(axis=(0, 1, 2)), 127, atol=1e-3)
    assert np.abs(levels - exact).max() < 1
    assert (
        np.abs((levels - exact).sum(axis=(0, 1))).max() < 0.501 < np.abs((exact.round() - exact).sum(axis=(0, 1))).max()
    )


def test_without_the_extra_it_names_the_install_command(trained, cli, monkeypatch):
    trained("cifar_crnn")
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    assert "pip install '.[litert]'" in cli(*EXPORT, status=2).err
