"""Runs each export under ./export on ./inputs.npz, in a process that has never seen Reprise, and prints the results."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf


def saved_model(folder, inputs):
    model = tf.saved_model.load(f"{folder}/saved_model")
    return model.serve(**{name: tf.constant(value) for name, value in inputs.items()})


def onnx(folder, inputs):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True))


def graph(folder, inputs):
    definition = tf.compat.v1.GraphDef.FromString((folder / "minimal_graph.proto").read_bytes())
    names = {node.name for node in definition.node} & {"probabilities", "decoded_indexes", "decoded_log_prob"}
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(definition, name="")
        return session.run(
            {name: f"{name}:0" for name in names}, {f"{name}:0": value for name, value in inputs.items()}
        )


results = {}
for path in sorted(Path("export").glob("*/*.npz")):
    inputs = {name: value.astype(object) if value.dtype.kind == "S" else value for name, value in np.load(path).items()}
    outputs = globals()[path.parent.name](path.parent, inputs)
    results[f"{path.parent.name}/{path.stem}"] = {name: np.asarray(value).tolist() for name, value in outputs.items()}
assert "reprise" not in sys.modules
print(json.dumps(results, default=bytes.decode))
