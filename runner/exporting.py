"""Writes a function of a model as a SavedModel, ONNX, LiteRT or a frozen graph, once that is seen to answer alike."""

import inspect
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from ..core.atomic import write_together
from ..core.errors import UserError
from ..core.log import log
from ..models.layers.tuning import stock_layers
from ..models.quantization import round_to_8_bits
from ..tasks.task import Export, Serve

ONNX_OPSET = 17
MIN_AGREEMENT = 0.9  # rounding tips a few answers that were near a tie, and a faulty conversion nearly all
Files = dict[str, bytes]  # by their paths in the export's folder
Check = Callable[[Serve], dict[str, float]]  # as `Task.check_export`


def write_export(export: Export, model: keras.Model, format: str, folder: Path, check: Check | None) -> Path:
    """Returns what a user of the export opens. An earlier export stays whole if this one cannot be written."""
    signature = [tf.TensorSpec(spec.shape, spec.dtype, spec.name) for spec in export.inputs]
    function = tf.function(export.function, input_signature=signature, autograph=False)
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = function
    main_name, convert = {
        "saved_model": ("saved_model", lambda: _saved_model(module)),
        "onnx": ("model.onnx", lambda: _onnx_model(function)),
        "graph": ("minimal_graph.proto", lambda: _frozen_graph(function)),
        "litert": ("model.tflite", lambda: _litert_model(module, model, bits=32)),
    }[format]
    small = _small_litert_model(module, model, check, export.agreement_in_8_bits) if format == "litert" else None
    if small:
        files, results = small
    else:
        files, serve = convert()
        results = check(serve) if check else {"examples": 0}
    if results["examples"]:
        outcome = f"On {results['examples']:,} validation examples, {results['agreement']:.1%} of the export's answers"
        if results["agreement"] < MIN_AGREEMENT:
            raise UserError(f"{outcome} are the model's. That is too few, so it is not written. Try another --format.")
        log.info(f"{outcome} are the model's.")
    for name, note in (export.notes | {"check": results}).items():
        files[f"{name}.json"] = f"{json.dumps(note, indent=1)}\n".encode()
    write_together({folder / name: content for name, content in files.items()})
    return folder / main_name


def _saved_model(module: Any) -> tuple[Files, Serve]:
    """Through a temporary folder, as TensorFlow writes in place, and reads brackets in a folder's name as a pattern."""
    with tempfile.TemporaryDirectory() as scratch:
        try:
            tf.saved_model.save(module, f"{scratch}/saved_model", signatures=_signatures(module.serve))
        except tf.errors.OpError as error:
            raise UserError(
                f"Cannot prepare the export in {scratch}: {error.message.splitlines()[0]}\n"
                "Free some space there, or set TMPDIR to another folder."
            ) from None
        paths = (path for path in Path(scratch).rglob("*") if path.is_file())
        files = {str(path.relative_to(scratch)): path.read_bytes() for path in paths}
        loaded = tf.saved_model.load(f"{scratch}/saved_model")

    def serve(**inputs: np.ndarray) -> dict[str, np.ndarray]:
        outputs = loaded.serve(**{name: tf.constant(value) for name, value in inputs.items()})
        return {name: value.numpy() for name, value in outputs.items()}

    return files, serve


def _signatures(function: Any) -> Any:
    """A loaded signature needs all of its inputs, so those with defaults get a second one."""
    required = [spec for spec in function.input_signature if spec.name not in _defaults(function)]
    if len(required) == len(function.input_signature):
        return function
    plain = tf.function(lambda *inputs: function(*inputs), input_signature=required, autograph=False)
    return {"serving_default": plain, "all_inputs": function}


def _defaults(function: Any) -> dict[str, np.ndarray]:
    parameters = inspect.signature(function.python_function).parameters
    return {name: one.default for name, one in parameters.items() if isinstance(one.default, np.ndarray)}


def _onnx_model(function: Any) -> tuple[Files, Serve]:
    try:
        import onnx
        import onnxruntime
        import tf2onnx
    except ImportError:
        raise UserError(
            "--format=onnx needs the `onnx` extra. In Reprise's folder, run: pip install '.[onnx]'"
        ) from None
    converted, _ = tf2onnx.convert.from_function(function, function.input_signature, opset=ONNX_OPSET)
    # An input that has an initializer of its name is optional.
    defaults = _defaults(function).items()
    converted.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in defaults)
    content = converted.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return {"model.onnx": content}, lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _small_litert_model(
    module: Any, model: keras.Model, check: Check | None, agreement: float
) -> tuple[Files, dict[str, float]] | None:
    """With weights of 8 bits, and the results of its check, if its answers are seen to hold."""
    if check is None:
        log.info("The weights stay in float32, as 8 bits cannot be checked without validation examples.")
        return None
    files, serve = _litert_model(module, model, bits=8)
    results = check(serve)
    if results["agreement"] < agreement:
        log.info(f"The weights stay in float32: in 8 bits, only {results['agreement']:.1%} of the answers hold.")
        return None
    log.info("The weights have 8 bits.")
    return files, results


def _litert_model(module: Any, model: keras.Model, bits: int) -> tuple[Files, Serve]:
    """The converter refuses any operation that is not built into LiteRT."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        raise UserError(
            "--format=litert needs the `litert` extra. In Reprise's folder, run: pip install '.[litert]'"
        ) from None
    kernels = [(weight, round_to_8_bits(weight.numpy())) for weight in model.weights if bits == 8 and weight.ndim == 4]
    function = tf.function(module.serve.python_function, input_signature=module.serve.input_signature, autograph=False)
    with stock_layers(), keras.StatelessScope(kernels):  # the tuned kernels would pad one image to two
        traced = function.get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if bits == 8 else []
    content = converter.convert()
    return {"model.tflite": content}, Interpreter(model_content=content).get_signature_runner()


def _frozen_graph(function: Any) -> tuple[Files, Serve]:
    """A `GraphDef` with the weights as constants, and a node named after each output."""
    traced = function.get_concrete_function()
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)  # TensorFlow 2 has no public way
    graph = frozen.graph.as_graph_def()
    names = sorted(traced.structured_outputs)
    for name, tensor in zip(names, frozen.outputs, strict=True):
        node = graph.node.add(name=name, op="Identity", input=[tensor.name])
        node.attr["T"].type = tensor.dtype.as_datatype_enum
    imported = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph, name=""), [])
    feeds = [spec.name for spec in function.input_signature]
    run = imported.prune([f"{name}:0" for name in feeds], {name: f"{name}:0" for name in names})

    def serve(**inputs: np.ndarray) -> dict[str, np.ndarray]:
        return {name: value.numpy() for name, value in run(*(tf.constant(inputs[name]) for name in feeds)).items()}

    return {"minimal_graph.proto": graph.SerializeToString(), "minimal_graph.txt": str(graph).encode()}, serve
