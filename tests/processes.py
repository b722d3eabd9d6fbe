"""Real processes that start at once: they are forked from a server that has imported Keras and run nothing."""

import gc
import multiprocessing
import os
import socket
import sys
import threading
import time
from pathlib import Path

from backends import BACKEND, tf

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    ["processes", "reprise.runner.training" if BACKEND == "tensorflow" else "reprise.callbacks"]
)
PATIENCE = 300  # seconds


def start(function, *arguments, log="log.txt", environment=None):
    process = SERVER.Process(
        target=_enter, args=(function, arguments, Path(log).absolute(), environment or {}), daemon=True
    )
    process.start()
    return process


def _enter(function, arguments, log, environment):
    gc.freeze()  # or each collection would walk, and so copy, all that the server has imported
    os.environ |= environment
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    function(*arguments)


def finish(process):
    process.join(PATIENCE)
    if process.is_alive():
        process.kill()
        raise TimeoutError("The process hangs.")
    return process.exitcode


def wait_until(condition, *processes):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert all(process.is_alive() for process in processes), "The process ended first."
        assert time.monotonic() < deadline
        time.sleep(0.005)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


def train(flags, killed_at=None, logical_devices=1):
    """Runs train.py. SIGKILL ends it just after step `killed_at`, before any callback of ours has seen that step."""
    from reprise.callbacks.progress import Progress
    from reprise.train import main

    if logical_devices > 1:
        cpu = tf.config.list_physical_devices("CPU")[0]
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * logical_devices)
    count_step = Progress.on_train_batch_end

    def count_and_die(progress, batch, logs):
        count_step(progress, batch, logs)
        if progress.step == killed_at:
            for thread in threading.enumerate():
                if thread.name == "reprise-save":  # or the machine's speed would decide which checkpoints exist
                    thread.join()
            os.kill(os.getpid(), 9)

    Progress.on_train_batch_end = count_and_die
    sys.argv = ["train.py", *flags]
    main()
