"""Trains as `train.py` does, in a process of its own, with one more callback that watches its steps."""

import multiprocessing
import os
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from reprise.configs.command_line import parse
from reprise.runner import run
from reprise.runner.startup import load_backend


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


def wait_for_all() -> None:
    for process in multiprocessing.active_children():
        process.join()


def _enter(log: Path, function: Callable[..., None], *arguments: Any) -> None:
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    function(*arguments)


def train(flags: list[str], model_class: type | None = None, **hooks: Callable[[Any], None]) -> None:
    """`hooks` are named as those of a Keras callback, get the model, and run last but for `Resume`'s saving."""
    load_backend("tensorflow", owns_process=True)
    import keras

    methods = {name: lambda self, *_, hook=hook, **__: hook(self.model) for name, hook in hooks.items()}
    watcher = type("Watcher", (keras.callbacks.Callback,), methods)()
    run(parse(flags), callbacks=[watcher], model_class=model_class)


def memory(field: str) -> float:
    """A line of Linux's account of this process, in MB: "VmHWM" is the peak, "RssAnon" leaves out mapped files."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6
