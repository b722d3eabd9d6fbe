"""Runs `train.py` itself, with one more callback that watches its steps."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


def start(function: Callable[..., None], *arguments: Any, log: Path) -> Connection:
    """Calls `function(connection, *arguments)` in a new Python, and returns the connection's other end."""
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=_enter, args=(log, function, theirs, *arguments)).start()
    theirs.close()
    return ours


def receive(connection: Connection, log: Path) -> Any:
    try:
        return connection.recv()
    except EOFError:
        raise SystemExit(f"A process ended early:\n{log.read_text()[-4000:]}") from None


def _enter(log: Path, function: Callable[..., None], *arguments: Any) -> None:
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    function(*arguments)


def train(flags: list[str], **hooks: Callable[..., None]) -> None:
    """`hooks` are those of a Keras callback, and run last but for `Resume`'s saving."""
    from reprise.runner.startup import load_tensorflow
    from reprise.train import main

    load_tensorflow(verbosity=0)
    import keras

    fit = keras.Model.fit

    def watched_fit(model: keras.Model, *arguments: Any, callbacks: list, **options: Any) -> Any:
        watcher = keras.callbacks.Callback()
        for name, hook in hooks.items():
            setattr(watcher, name, lambda *_, hook=hook, **__: hook(model))
        return fit(model, *arguments, callbacks=[*callbacks, watcher], **options)

    keras.Model.fit = watched_fit
    sys.argv = ["train.py", *flags]
    main()


def memory(field: str) -> float:
    """A line of Linux's account of this process, in MB: "VmHWM" is the peak, "RssAnon" leaves out mapped files."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1000
