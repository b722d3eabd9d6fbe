"""Lets background writes finish when the interpreter exits."""

import atexit
import concurrent.futures.thread  # noqa: F401  (its exit hook must be older than ours, so that it runs later)
import threading
from collections.abc import Callable


def at_exit(hook: Callable[[], None]) -> None:
    """Runs `hook` when the main thread ends, and again when all others have. The newest hook runs first.

    `atexit` alone is too late: thread pools are closed by then, and fsspec's drivers need one to look up a host.
    """
    atexit.register(hook)
    if register_early := getattr(threading, "_register_atexit", None):
        register_early(hook)
