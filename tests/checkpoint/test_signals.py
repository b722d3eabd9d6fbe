import signal
from pathlib import Path

import keras
import processes
import pytest
from user_models import assert_same, compiled, fit, state_of, train_until_signal

from reprise.callbacks import Resume
from reprise.core.errors import UserError

pytestmark = pytest.mark.process


def test_each_signal_saves_what_it_can_and_the_run_ends_the_same():
    launches = [
        (signal.SIGTERM, 3, -signal.SIGTERM, 3),
        (signal.SIGINT, 4, 130, 7),
        (signal.SIGHUP, 2, -signal.SIGHUP, 9),
        (signal.SIGUSR1, 1, -signal.SIGUSR1, 10),
        (signal.SIGKILL, 2, -signal.SIGKILL, 10),
    ]
    for number, nth, status, step in launches:
        assert processes.finish(processes.start(train_until_signal, number, nth)) == status, Path("log.txt").read_text()
        assert Resume("run").step == step
    history = fit(reference := compiled(), [])
    assert fit(model := compiled(), [Resume("run", 4)]) == history
    assert_same(state_of(model), state_of(reference))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_signal_that_the_user_handles_or_ignores_is_left_to_them():
    received = []
    ours = {signal.SIGUSR1: lambda number, frame: received.append(number), signal.SIGHUP: signal.SIG_IGN}
    previous = {number: signal.signal(number, handler) for number, handler in ours.items()}
    send = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: list(map(signal.raise_signal, ours)))
    try:
        assert len(fit(compiled(), [Resume("run"), send])["loss"]) == 3
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    assert received == [signal.SIGUSR1] * 3


def test_a_live_process_keeps_others_out_and_a_dead_one_does_not():
    process = processes.start(train_until_signal, None, 5)
    processes.wait_until(Path("waiting").exists, process)
    with pytest.raises(UserError, match="Another process is training in run"):
        fit(compiled(), [Resume("run", 4)])
    process.kill()
    processes.finish(process)
    assert len(fit(compiled(), [Resume("run", 4)])["loss"]) == 3
