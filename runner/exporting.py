"""Writes a function of a model as a SavedModel, ONNX or a frozen graph."""

import json
import tempfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ..core.atomic import write_together
from ..core.errors import UserError
from ..tasks.task import Export

ONNX_OPSET = 17
Files = dict[str, bytes]  # by their paths in the export's folder


def write_export(export: Export, model: keras.Model, format: str, folder: Path) -> Path:
    """Returns what a user of the export opens. An earlier export stays whole if this one cannot be written."""
    function = tf.function(export.function, input_signature=export.inputs)
    if format == "saved_model":
        main_name = "saved_model"
        files = _saved_model_files(function, model)
    elif format == "onnx":
        main_name = "model.onnx"
        files = {main_name: _onnx_model(function).SerializeToString()}
    else:
        main_name = "minimal_graph.proto"
        graph = _frozen_graph(function)
        files = {main_name: graph.SerializeToString(), "minimal_graph.txt": str(graph).encode()}
    for name, note in export.notes.items():
        files[f"{name}.json"] = f"{json.dumps(note, indent=1)}\n".encode()
    write_together({folder / name: content for name, content in files.items()})
    return folder / main_name


def _saved_model_files(function: Any, model: keras.Model) -> Files:
    """Through a temporary folder, as TensorFlow writes in place, and reads brackets in a folder's name as a pattern."""
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = function
    with tempfile.TemporaryDirectory() as scratch:
        try:
            tf.saved_model.save(module, f"{scratch}/saved_model", signatures=function)
        except tf.errors.OpError as error:
            raise UserError(
                f"Cannot prepare the export in {scratch}: {error.message.splitlines()[0]}\n"
                "Free some space there, or set TMPDIR to another folder."
            ) from None
        paths = (path for path in Path(scratch).rglob("*") if path.is_file())
        return {str(path.relative_to(scratch)): path.read_bytes() for path in paths}


def _onnx_model(function: Any) -> Any:
    try:
        import tf2onnx
    except ImportError:
        raise UserError(
            "--format=onnx needs the `onnx` extra. In Reprise's folder, run: pip install '.[onnx]'"
        ) from None
    converted, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=ONNX_OPSET)
    return converted


def _frozen_graph(function: Any) -> Any:
    """A `GraphDef` with the weights as constants, and a node named after each output."""
    traced = function.get_concrete_function()
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)  # TensorFlow 2 has no public way
    graph = frozen.graph.as_graph_def()
    for name, tensor in zip(sorted(traced.structured_outputs), frozen.outputs, strict=True):
        node = graph.node.add(name=name, op="Identity", input=[tensor.name])
        node.attr["T"].type = tensor.dtype.as_datatype_enum
    return graph
