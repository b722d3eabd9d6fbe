"""What the models need beyond `keras.ops`. `backend` is the module of the framework in use, and each has:

| Name | Job |
|---|---|
| `train_step`, `test_step` | A step on the model's `score`, with the arguments that `fit` passes on that framework |
| `compile_for_inference` | A function of arrays, made fast. It reads the model's weights anew at each call. |
| `trace_once`, `fuse` | Mark a function that a step calls many times, or one whose operations XLA should merge |
| `without_gradient`, `scan` | Call a function outside backpropagation; loop, and stack each round's output |
| `constant`, `split`, `argmax` | Where `keras.ops` would wait for the host, or could not be exported |
| `random_key`, `uniform` | Random numbers that depend only on a seed and a counter |
| `lstm`, `cummin`, `has_native_ctc` | An LSTM's time loop, and what CTC needs |
| `has_gpu`, `kernels` | Whether one is in use; TensorFlow's tuned kernels, and None elsewhere |
"""

import importlib
from typing import Any

import keras

Tensor = Any  # of the framework in use

backend: Any = importlib.import_module(f"{__name__}.{keras.config.backend()}")
