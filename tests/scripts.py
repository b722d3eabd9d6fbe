"""Runs a training script with stock callbacks, or with `Resume` and kills, as a new process would."""

import itertools
import logging
import sys
import types
from dataclasses import dataclass, field

import keras
import numpy as np
from keras import layers

from reprise.callbacks import Resume
from reprise.checkpoint import fits

X = np.random.RandomState(0).randn(32, 4).astype(np.float32)
Y = (X[:, :1] > X[:, 1:2]).astype(np.float32)
ARRAYS = {"x": X, "y": Y, "batch_size": 8}
STEPS = 4  # an epoch


class Killed(BaseException):
    pass


@dataclass
class Log(logging.Handler):
    lines: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    __hash__ = object.__hash__

    def __enter__(self):
        super().__init__()
        logging.getLogger("reprise").addHandler(self)
        return self

    def __exit__(self, *error):
        logging.getLogger("reprise").removeHandler(self)

    def emit(self, record):
        (self.warnings if record.levelno >= logging.WARNING else self.lines).append(record.getMessage())

    @property
    def text(self):
        return "\n".join(self.lines + self.warnings)


def killer(at):
    """A callback that ends the script in its `at`th step, counted over all its fits."""
    steps = itertools.count(1)

    def count(batch, logs):
        if next(steps) == at:
            raise Killed

    return keras.callbacks.LambdaCallback(on_train_batch_end=count)


def new_process():
    """Forgets which fits have been run."""
    fits._histories.clear()


def launch(script, folder=None, kill=None, save_every=3, seed=0):
    """Calls `script(callbacks)`, where `callbacks(*own, **options)` gives a fit its list. None if it was killed."""
    new_process()
    keras.backend.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)
    if seed:  # as in a script that sets none
        keras.backend.clear_session(free_memory=False)
    last = killer(kill)  # even in a stock run, since it keeps Keras from calling the others in threads

    def callbacks(*own, **options):
        return [Resume(folder, save_every, own, **options), last] if folder else [*own, last]

    try:
        return script(callbacks)
    except Killed:
        return None


class Notebook:
    """Stands in for IPython's shell."""

    def __init__(self, monkeypatch):
        self.execution_count = 0
        monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: self))

    def run_cell(self, cell_id=None):
        self.execution_count += 1
        self.parent_header = {"metadata": {"cellId": cell_id} if cell_id else {}}


def same(ours, theirs):
    return all(np.array_equal(one, other) for one, other in zip(ours, theirs, strict=True))


def assert_resumes(script, *kills):
    """After each kill, in a folder of its own, the rerun ends as stock `fit` does and gives no warning."""
    expected = launch(script)
    for kill in kills:
        with Log() as log:
            assert (launch(script, f"run-{kill}", kill) is None) == (kill is not None)
            assert same(launch(script, f"run-{kill}"), expected), log.text
        assert not log.warnings


def mlp(loss="binary_crossentropy", optimizer="adam", kind=keras.Sequential, width=5):
    model = kind([keras.Input((4,)), layers.Dense(width, "tanh"), layers.Dropout(0.2), layers.Dense(1, "sigmoid")])
    model.compile(optimizer, loss)
    return model


def trained(model, callbacks, epochs=3, **data):
    model.fit(**(data or ARRAYS), epochs=epochs, callbacks=callbacks, verbose=0)
    return model.get_weights()


class NoisyBatches(keras.utils.PyDataset):
    """Shuffles between epochs and adds noise, both from one generator."""

    def __init__(self, rng=None, on_read=None, **options):
        super().__init__(**options)
        self.rng = rng
        self.on_read = on_read
        self.order = np.arange(len(X))

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        if self.on_read:
            self.on_read()
        rows = self.order[8 * index : 8 * index + 8]
        noise = 0 if self.workers > 1 else (self.rng or np.random).normal(0, 0.1, (8, 4)).astype(np.float32)
        return X[rows] + noise, Y[rows]

    def on_epoch_end(self):
        (self.rng or np.random).shuffle(self.order)


def data_loader(**options):
    import torch

    torch.manual_seed(0)  # which Keras does only on its torch backend
    rows = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))
    return torch.utils.data.DataLoader(rows, batch_size=8, shuffle=True, **options)
