"""`Resume` finds what a script depends on, wherever it is kept."""

import collections
import dataclasses
import enum
import random

import keras
import numpy as np
import pytest
from backends import BACKEND, needs_tensorflow, only_on, tf
from keras import layers
from scripts import ARRAYS, X, Y, assert_resumes, launch, mlp, new_process, same, trained

import reprise
from reprise.callbacks import Diagnostics, Resume
from reprise.core.errors import UserError


@only_on("tensorflow", "torch")
def test_a_stateful_rnn():
    def script(callbacks):
        rnn = layers.SimpleRNN(2, stateful=True, unroll=True)
        model = keras.Sequential([keras.Input((4, 1), batch_size=8), rnn, layers.Dense(1)])
        model.compile("sgd", "mse")
        return trained(model, callbacks(), x=X[..., None], y=Y, batch_size=8, shuffle=False)

    assert_resumes(script, 7, 9)


@dataclasses.dataclass(slots=True)
class Parts:
    critic: keras.Layer
    optimizers: dict


def gradients(compute_loss, variables):
    if BACKEND == "torch":
        import torch

        loss = compute_loss()
        return loss, torch.autograd.grad(loss, [variable.value for variable in variables])
    with tf.GradientTape() as tape:
        loss = compute_loss()
    return loss, tape.gradient(loss, variables)


@only_on("tensorflow", "torch")
def test_a_second_network_and_optimizers_in_a_private_dataclass():
    class TwoNetworks(keras.Sequential):
        def train_step(self, data):
            x, y = data
            critic = self._parts.critic
            for name, network in (("own", self), ("critic", critic)):
                weights = network.trainable_weights
                loss, steps = gradients(lambda: keras.ops.mean((critic(self(x, training=True)) - y) ** 2), weights)
                self._parts.optimizers[name].apply(steps, weights)
            return {"g_loss": loss}

    def script(callbacks):
        model = mlp(kind=TwoNetworks)
        model._parts = Parts(layers.Dense(1), {name: keras.optimizers.Adam(0.1) for name in ("own", "critic")})
        model._parts.critic.build((None, 1))
        return trained(model, callbacks())

    assert_resumes(script, 7)


def test_a_variable_that_the_loss_closes_over():
    def script(callbacks):
        beta = keras.Variable(0.0, trainable=False)
        model = mlp(lambda truth, guess: (truth - guess) ** 2 + beta * guess**2)
        anneal = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: beta.assign(beta + 1))
        return trained(model, callbacks(anneal))

    assert_resumes(script, 7)


@needs_tensorflow
def test_what_only_the_traced_step_shows_is_saved_or_named(log):
    def script(callbacks):
        hidden = {k: tf.Variable(float(k)) for k in range(5)} | {"note": tf.Variable("text", name="note")}
        fetch = hidden.get  # a built-in method, which no walk enters

        def loss(truth, guess):
            fetch("note").assign("changed")
            return (truth - guess) ** 2 * sum(k * fetch(k).assign_add(1.0) for k in range(5)) / 50

        model = mlp()
        model.compile("sgd", loss, jit_compile=False)
        return trained(model, callbacks())

    launch(script, "run", kill=7)
    assert len(log.warnings) == 1
    assert "note:0 (string)" in log.warnings[0]
    assert same(launch(script, "run"), launch(script))


class Phase(enum.Enum):
    RISING = 1
    FALLING = 2


@dataclasses.dataclass
class Tally:
    total: float = 0.0


class Meddler(keras.callbacks.Callback):
    """Sets the learning rate from state of every plain kind."""

    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale
        self.recent = collections.deque(maxlen=3)
        self.by_batch = collections.defaultdict(int)
        self.rngs = [np.random.default_rng(1), random.Random(2), np.random.RandomState(3)]
        self.tally = Tally()
        self.phase = Phase.RISING

    def on_train_begin(self, logs=None):
        self._steps = 0
        self.start = self.model.get_weights()[0].sum()
        self.ceiling = 0.5 * self.scale

    def on_epoch_end(self, epoch, logs=None):
        self.last_loss = keras.ops.convert_to_tensor(logs["loss"])
        self.phase = Phase.FALLING

    def on_train_batch_end(self, batch, logs=None):
        self._steps += 1
        self.recent.append(logs["loss"])
        self.by_batch[batch] += 1
        self.tally.total += sum(rng.random() for rng in self.rngs)
        parts = [self._steps, sum(self.recent), self.by_batch[0], self.tally.total, abs(self.start)]
        rate = self.scale * (sum(parts) + float(getattr(self, "last_loss", 0))) / 1000
        self.model.optimizer.learning_rate = min(rate, self.ceiling)


def test_a_callbacks_plain_attributes_need_no_protocol():
    assert_resumes(lambda callbacks: trained(mlp(), callbacks(Meddler())), 7, 9)
    assert (Phase.RISING.value, Phase.FALLING.value) == (1, 2)


@pytest.mark.parametrize("kill", [2, 6])
def test_a_cell_is_run_again_on_the_same_callback_and_model(kill, log):
    made = []

    def script(callbacks):
        made[:] = made or [mlp(), Meddler()]
        return trained(made[0], [made[1], *callbacks()])

    expected = launch(script)
    made.clear()
    launch(script, "run", kill)
    assert same(launch(script, "run"), expected)
    assert not log.warnings


def test_a_callbacks_settings_are_not_state():
    class Stop(keras.callbacks.EarlyStopping):
        pass

    made = []

    def script(patience, scale):
        made[:] = [Stop("loss", patience=patience, min_delta=5, mode="min"), Meddler(scale)]
        return lambda callbacks: trained(mlp(), callbacks(*made), epochs=9)

    launch(script(2, 1.0), "run", kill=7)
    launch(script(4, 0.1), "run")
    stop, meddler = made
    assert (stop.patience, stop.stopped_epoch) == (4, 4)
    assert (meddler.scale, meddler.ceiling, meddler._steps) == (0.1, 0.05, 20)


def test_extra_state_keeps_what_nothing_leads_to():
    class Counter:
        def __init__(self):
            self.reset(0)

        def reset(self, count):
            self.counts = iter(range(count + 1, 1000))

        def get_state(self):
            return 999 - self.counts.__length_hint__()

        set_state = reset

    def script(callbacks):
        counter = Counter()
        losses = []

        def set_rate(batch, logs):
            losses.append(logs["loss"])
            model.optimizer.learning_rate = (next(counter.counts) + sum(losses)) / 100

        model = mlp()
        setter = keras.callbacks.LambdaCallback(on_train_batch_end=set_rate)
        return trained(model, callbacks(setter, extra_state={"counter": counter, "losses": losses}))

    assert_resumes(script, 7)
    with pytest.raises(UserError, match=r"extra_state\['count'\]` is a int"):
        Resume("run", extra_state={"count": 3})


@only_on("torch")
def test_torchs_own_modules_optimizers_and_generator():
    import torch

    class Native(keras.Sequential):
        def train_step(self, data):
            self.native[0].zero_grad()
            loss = ((self(data[0], training=True) - data[1]) ** 2).mean()
            loss.backward()
            for part in self.native:
                part.step()
            return {"loss": loss}

    def script(callbacks):
        module = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout(0.3))
        model = Native([keras.Input((4,)), layers.TorchModuleWrapper(module, output_shape=(None, 3)), layers.Dense(1)])
        model.compile(loss="mse")
        optimizer = torch.optim.Adam(model.parameters(), 0.1)
        model.native = (optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2))
        return [*trained(model, callbacks()), module[1].running_mean.numpy()]

    assert_resumes(script, 7)


@only_on("jax")
def test_sharded_state_is_put_back_sharded():
    def script(callbacks):
        mesh = keras.distribution.DeviceMesh((1, 2), ["batch", "model"], keras.distribution.list_devices())
        layouts = keras.distribution.LayoutMap(mesh)
        layouts[".*dense/kernel"] = (None, "model")
        with keras.distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch").scope():
            model = mlp(width=6)
            weights = trained(model, callbacks())
        kernels = [variable for variable in (*model.weights, *model.optimizer.variables) if variable.shape == (4, 6)]
        assert [kernel.value.addressable_shards[0].data.shape for kernel in kernels] == [(4, 3)] * 3
        return weights

    assert_resumes(script, 7, None)


@pytest.mark.parametrize("loss_scaling_first", [True, False])
def test_a_run_moves_between_loss_scaling_and_none(loss_scaling_first, log):
    def script(scales):
        def run(callbacks):
            adam = keras.optimizers.Adam(0.1)
            model = mlp(optimizer=keras.optimizers.LossScaleOptimizer(adam, 4.0) if scales else adam)
            return trained(model, callbacks())

        return run

    launch(script(loss_scaling_first), "run", kill=7)
    for ours, theirs in zip(launch(script(not loss_scaling_first), "run"), launch(script(False)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert "Restoring step 6" in log.text


def test_a_rate_changed_in_compile_wins_and_one_that_a_callback_set_is_state(log):
    def script(rate):
        def run(callbacks):
            model = mlp(optimizer=keras.optimizers.SGD(rate))
            trained(model, callbacks(keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)))
            return float(model.optimizer.learning_rate.numpy())

        return run

    for folder in ("same", "lowered"):
        launch(script(0.5), folder, kill=7)
    assert launch(script(0.5), "same") == 0.5 / 8
    assert "learning rate" not in log.text
    assert launch(script(2**-6), "lowered") == 2**-7
    assert log.text.count("is now set to 0.0156, so the run goes on at that rate and not at 0.125") == 1
    assert not log.warnings


def test_load_weights_opens_a_checkpoint_or_the_newest_in_a_folder():
    model = mlp()
    first = trained(model, [Resume("run/checkpoints", keep_every=1)], epochs=1)
    new_process()
    last = trained(model, [Resume("run/checkpoints")], epochs=2)
    other = mlp()
    assert reprise.load_weights(other, "run/checkpoints/step-00000004.kept.ckpt") == 4
    assert same(other.get_weights(), first)
    assert reprise.load_weights(other, "run") == 8
    assert same(other.get_weights(), last)
    with pytest.raises(UserError, match="belongs to another model"):
        reprise.load_weights(mlp(width=3), "run")
    with pytest.raises(UserError, match="no checkpoint in elsewhere"):
        reprise.load_weights(other, "elsewhere")


def test_any_loss_that_is_not_finite_stops_the_run():
    class Gan(keras.Sequential):
        def compute_metrics(self, *arguments, **options):
            return super().compute_metrics(*arguments, **options) | {"d_loss": keras.ops.log(-1.0)}

    with pytest.raises(FloatingPointError, match="The d_loss became nan at step 1"):
        mlp(kind=Gan).fit(**ARRAYS, verbose=0, callbacks=[Diagnostics()])
