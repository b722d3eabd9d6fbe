"""Writes a function of a model as a SavedModel, ONNX or a frozen graph."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ..core.atomic import write_bytes, write_text
from ..core.errors import UserError
from ..tasks.task import Export

ONNX_OPSET = 17


def write_export(export: Export, model: keras.Model, format: str, folder: Path) -> Path:
    if folder.suffix.lower() in (".onnx", ".pb", ".proto") or folder.is_file():
        raise UserError(f"An export is several files, so --output={folder} must name a folder.")
    function = tf.function(export.function, input_signature=export.inputs)
    path = {"saved_model": _saved_model, "onnx": _onnx, "graph": _graph}[format](function, model, folder)
    for name, note in export.notes.items():
        write_text(folder / f"{name}.json", json.dumps(note, indent=1) + "\n")
    return path


def _saved_model(function: Any, model: keras.Model, folder: Path) -> Path:
    module = tf.Module()
    module.weights, module.serve = [variable.value for variable in model.variables], function
    with tempfile.TemporaryDirectory() as scratch:  # TensorFlow would read brackets in the folder's name as a pattern
        tf.saved_model.save(module, scratch, signatures=function)
        return shutil.copytree(scratch, folder / "saved_model", dirs_exist_ok=True)


def _onnx(function: Any, model: keras.Model, folder: Path) -> Path:
    try:
        import tf2onnx
    except ImportError:
        raise UserError(
            "--format=onnx needs the `onnx` extra. In Reprise's folder, run: pip install '.[onnx]'"
        ) from None
    converted, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=ONNX_OPSET)
    write_bytes(folder / "model.onnx", converted.SerializeToString())
    return folder / "model.onnx"


def _graph(function: Any, model: keras.Model, folder: Path) -> Path:
    traced = function.get_concrete_function()
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)  # TensorFlow 2 has no public way
    graph = frozen.graph.as_graph_def()
    for name, tensor in zip(sorted(traced.structured_outputs), frozen.outputs, strict=True):
        graph.node.add(name=name, op="Identity", input=[tensor.name]).attr["T"].type = tensor.dtype.as_datatype_enum
    write_bytes(folder / "minimal_graph.proto", graph.SerializeToString())
    write_text(folder / "minimal_graph.txt", str(graph))
    return folder / "minimal_graph.proto"
