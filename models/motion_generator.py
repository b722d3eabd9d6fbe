"""The class-conditioned recurrent network of `motion_rnn`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import ArrayLike

from ..core.errors import UserError
from ..kinematics.skeleton import Skeleton
from .backends import Tensor, backend
from .base import BaseModel, Batch, Scores, inference
from .layers.joint_inputs import JointInputs
from .layers.key_poses import KeyPoses
from .layers.lstm import LSTM
from .layers.steering import Goal, Steering, frames_of_clips
from .layers.stick import NO_DIRECTION, NO_SPEED, relative_to
from .layers.tensors import sequence_mask
from .motion_director import Director
from .motion_kinds import SkeletonMotion, TableMotion
from .motion_losses import add_to_end, changes, negative_log_likelihood
from .motion_schedule import Motion
from .motion_statistics import SEED_FRAMES, motion_statistics
from .stored_model import Weights, numbered, weights_of

INPUT_LIMIT = 6.0  # in standard deviations: a glitch in a recording is hundreds, and would swamp the LSTM's state
LIKELIHOOD_WEIGHT = 0.02
TEMPERATURE = 0.7
KEY_POSE_SECONDS = 0.14  # from one key pose to the next
States = list[list[Tensor]]  # each LSTM's output and cell


class Prediction(NamedTuple):
    frame: Tensor
    log_scale: Tensor  # of the noise, in units of `velocity_std`, from -3.5 to 0.5
    contacts: Tensor  # each foot's logit of being planted


class MotionGenerator(BaseModel):
    """Predicts the change to the next frame from the frames so far and a class. `generate` makes a whole take.

    Its `kind` says what a frame is: a table's row, or a skeleton's pose. The network sees it as a deviation from its
    class's mean, so a blend of classes moves about the blend of their means.

    Args:
        width: The numbers in a frame.
        columns: A table's header, if it has one.
        skeleton: The fields of a `Skeleton`, or None for a table.
        free_steps: The frames at the end of a training sequence that are predicted from the model's own outputs.
        stochastic: Whether the model learns a scale for its noise. If not, it is trained on the squared error.
        noise_rank: How many random numbers make up a frame's noise. None means `width`.
        key_poses: How many each class has, for `Steering`. With none, only noise keeps a take moving.
        joint_inputs: Whether the network sees the joints' positions too, and is trained on their velocities.
        feet: The joints of each foot whose contacts it learns.
        paced: Whether each class has a tempo, which `fit_tempos` sets after training.
    """

    stored_name = "MotionGenerator"
    suits_mixed_precision = False  # generation adds up hundreds of small changes
    allows_tf32 = False  # its three digits are too coarse for chains of rotations

    def __init__(
        self,
        class_names: Sequence[str],
        width: int,
        columns: Sequence[str] | None,
        skeleton: dict[str, Any] | None,
        up_axis: int,
        fps: float,
        rnn_size: int,
        num_layers: int,
        dropout: float,
        free_steps: int,
        stochastic: bool,
        noise_rank: int | None = None,
        key_poses: Sequence[int] = (),
        joint_inputs: bool = False,
        feet: Sequence[Sequence[int]] = (),
        paced: bool = False,
        **kwargs: Any,
    ) -> None:
        # In mixed precision only the embedding and the LSTMs are halved. Frames and statistics stay in float32.
        super().__init__(["error"], autocast=False, **kwargs)
        self.class_names = tuple(class_names)
        self.width = width
        self.columns = columns and tuple(columns)
        self.skeleton = Skeleton(**skeleton) if skeleton else None
        self.up_axis = up_axis
        self.fps = fps
        self.free_steps = free_steps
        self.stochastic = stochastic
        self.noise_rank = noise_rank
        self.feet = tuple(map(tuple, feet))

        def statistic(name: str, *rows: int) -> keras.Variable:
            return self.add_weight(shape=(*rows, width), initializer="ones", trainable=False, autocast=False, name=name)

        # `adapt` sets these, and `MotionStatistics` describes them.
        self.class_means = statistic("class_means", len(class_names))
        # Checkpoints hold the names "starts", "spread" and "pace", so changing one takes a migration.
        self.seed_frames = statistic("starts", len(class_names), SEED_FRAMES)
        self.std = statistic("spread")
        self.velocity_std = statistic("pace")
        self.limits = statistic("limits", 2)
        self.noise_mixing = statistic("noise_mixing", noise_rank or width)
        # The share of each channel's last change that carries over to the next.
        self.inertia = self.add_weight(
            shape=(width,), initializer=keras.initializers.Constant(0.5), autocast=False, name="inertia"
        )
        self.embedding = layers.Dense(rnn_size)
        self.dropout = layers.Dropout(dropout)
        self.lstms = [LSTM(rnn_size, return_state=True) for _ in range(num_layers)]
        self.head = layers.Dense(2 * width + len(feet), kernel_initializer="zeros", dtype="float32")
        # Building each layer from its shape is much quicker than calling the model once.
        self.embedding.build((None, 2 * width + len(class_names)))
        for lstm in self.lstms:
            lstm.build((None, None, rnn_size))
        self.head.build((None, rnn_size))
        self.joints = JointInputs(self.skeleton, len(class_names), rnn_size) if joint_inputs and self.skeleton else None
        self.kind = TableMotion(width)
        if self.skeleton:
            self.kind = SkeletonMotion(width, self.skeleton, up_axis, fps, self.joints, self.feet)
        self.steering = None
        if key_poses:
            interval = min(max(round(KEY_POSE_SECONDS * fps), 1), free_steps)
            # The share of the way to the key pose that each channel goes of itself.
            self.pull = self.add_weight(
                shape=(width,), initializer=keras.initializers.Constant(0.3), autocast=False, name="pull"
            )
            self.steering = Steering(
                KeyPoses(key_poses, interval, self.kind.key_width, width), width, rnn_size, len(feet)
            )
        self.tempos: Any = None
        if paced:
            self.tempos = self.add_weight((len(class_names),), "ones", trainable=False, autocast=False, name="tempos")
        self.built = True

    def stored_weights(self) -> Weights:
        own = {
            "class_means": self.class_means,
            "seed_frames": self.seed_frames,
            "std": self.std,
            "velocity_std": self.velocity_std,
            "limits": self.limits,
            "noise_mixing": self.noise_mixing,
            "inertia": self.inertia,
        }
        named = {"embedding": self.embedding, "head": self.head} | numbered("lstm", self.lstms)
        if self.joints:
            named["joints"] = self.joints
        if self.steering:
            own["pull"] = self.pull
            named |= self.steering.named_layers()
        if self.tempos is not None:
            own["tempos"] = self.tempos
        return super().stored_weights() | own | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.head, self.steering.head] if self.steering else [self.head]

    def take_weights(self, other: BaseModel) -> None:
        """Copies the trainable weights only. Classes that `other` lacks keep their random embedding."""
        assert isinstance(other, MotionGenerator)
        if other.width != self.width:
            raise ValueError("The frames differ in width.")
        kernel = self.embedding.kernel.numpy()
        other_kernel = other.embedding.kernel.numpy()
        first_class = 2 * self.width  # the kernel's rows are for a frame, its change, and the classes
        kernel[:first_class] = other_kernel[:first_class]
        for name in set(self.class_names) & set(other.class_names):
            row = other_kernel[first_class + other.class_names.index(name)]
            kernel[first_class + self.class_names.index(name)] = row
        for weight, source in zip(self.trainable_weights, other.trainable_weights, strict=True):
            weight.assign(kernel if weight is self.embedding.kernel else source.numpy())

    def adapt(self, clips: Sequence[np.ndarray], labels: Sequence[int]) -> None:
        """Takes the statistics of the training clips, each (time, width)."""
        statistics = motion_statistics(clips, labels, len(self.class_names), self.skeleton is not None, self.noise_rank)
        self.class_means.assign(statistics.class_means)
        self.seed_frames.assign(statistics.seed_frames)
        self.std.assign(statistics.std)
        self.velocity_std.assign(statistics.velocity_std)
        self.limits.assign(statistics.limits)
        self.noise_mixing.assign(statistics.noise_mixing)
        if self.joints:
            self.joints.adapt(*frames_of_clips(clips, labels))
        if self.steering:
            self.steering.adapt(clips, labels, self.class_means.numpy(), self.keys)

    def call(self, frames: Tensor, classes: Tensor, training: bool = False) -> tuple[Tensor, States]:
        """From (batch, time, width) frames: the network's features after each, and the last states."""
        x = self.embed(frames, changes(frames), ops.repeat(classes[:, None], frames.shape[1], axis=1), training)
        x = self.dropout(x, training=training)
        states: States = []
        for lstm in self.lstms:
            output, *state = lstm(x, training=training)
            x = x + output
            states.append(state)
        return x, states

    def call_on_frame(
        self, frame: Tensor, velocity: Tensor, classes: Tensor, states: States, kept: Tensor = 1, training: bool = False
    ) -> tuple[Tensor, States]:
        """As `call`, for one (batch, width) frame and the change that led to it. `kept` is dropout's mask."""
        x = kept * self.embed(frame, velocity, classes, training)
        new_states: States = []
        for lstm, state in zip(self.lstms, states, strict=True):
            output, new_state = lstm.cell(x, [ops.cast(part, x.dtype) for part in state])
            x = x + output
            new_states.append(new_state)
        return x, new_states

    def embed(self, frames: Tensor, velocities: Tensor, classes: Tensor, training: bool) -> Tensor:
        """Each `stop_gradient` on a constant keeps the traced free run from getting a gradient that nothing uses."""
        mean, std = map(ops.stop_gradient, (ops.tensordot(classes, self.class_means.value, 1), self.std.value))
        inputs = ops.concatenate([(frames - mean) / std, self.normalize_velocity(velocities), 4 * classes], axis=-1)
        embedded = self.embedding(_limit(inputs))
        if self.joints:
            positions = _limit(self.joints(frames, velocities, classes, training=training))
            embedded = embedded + self.joints.embedding(ops.stop_gradient(positions))
        return ops.tanh(embedded / 2)

    def predict_frame(
        self, features: Tensor, frame: Tensor, velocity: Tensor, classes: Tensor, goal: Goal | None = None
    ) -> Prediction:
        correction, log_scale, contacts = backend.split(self.head(features), [self.width, self.width, len(self.feet)])
        change = self.inertia.value * _limit(self.normalize_velocity(velocity)) + correction
        if self.steering and goal:
            pose, pose_velocity, frames_left = map(ops.stop_gradient, self.steering.target(goal))
            pose = ops.stop_gradient(pose + classes @ self.class_means.value)
            way = _limit(self.normalize_velocity(pose - frame) / (frames_left + 1))
            velocity_gap = _limit(self.normalize_velocity(pose_velocity - velocity))
            correction, own_contacts = self.steering.corrections(features, way, velocity_gap, goal)
            change = change + (goal.is_set * self.pull.value * way + correction)
            contacts = contacts + own_contacts
        return Prediction(frame + self.velocity_std.value * change, 2 * ops.tanh(log_scale / 2) - 1.5, contacts)

    def keys(self, frames: Tensor, velocities: Tensor, labels: Tensor) -> Tensor:
        assert self.steering is not None
        deviations = frames - ops.take(self.class_means.value, labels, axis=0)
        return self.kind.keys(frames, deviations, velocities, labels, self.std.value, self.steering.interval)

    def normalize_velocity(self, velocities: Tensor) -> Tensor:
        return velocities * ops.stop_gradient(ops.divide_no_nan(1.0, self.velocity_std.value))

    def score(self, batch: Batch, training: bool) -> Scores:
        """Each predicted frame's loss and error, (batch, time)."""
        truth = batch["frames"][:, 1:]
        free = self.free_steps
        predicted, log_scale, contacts = self.predict_sequence(batch, training)
        losses, errors = self.kind.losses(predicted, contacts, batch, self.std.value)
        if self.stochastic:
            # The likelihood trains only the noise's scale, which is to be that of what key poses leave open.
            nats = negative_log_likelihood(self.normalize_velocity((predicted - truth)[:, -free:]), log_scale)
            losses = add_to_end(losses, LIKELIHOOD_WEIGHT * nats * (batch["steered"][:, None] if self.steering else 1))
        else:
            losses = ops.mean(ops.square((predicted - truth) / self.std.value), -1)
        weights = sequence_mask(batch["length"] - 1, truth.shape[1]) * batch["weight"][:, None]
        return Scores(losses, weights, {"error": (errors, weights * (1 - batch["steered"][:, None]))})

    def train_step(self, *arguments: Any) -> Any:
        return backend.train_step(self, *arguments)

    def predict_sequence(self, batch: Batch, training: bool) -> Prediction:
        """Predicts from the true frames of the context, then runs freely. Scale and contacts are of the free run."""
        context = batch["context"]
        classes = ops.one_hot(batch["label"], len(self.class_names))
        features, states = self(context, classes, training=training)
        velocities = changes(context)
        teacher_forced = self.predict_frame(features[:, :-1], context[:, :-1], velocities[:, :-1], classes).frame

        @backend.trace_once
        def run_on(frame: Tensor, before: Tensor, states: States, kept: Tensor, goal: Goal | None) -> tuple:
            velocity = frame - before
            features, states = self.call_on_frame(frame, velocity, classes, states, kept, training)
            return self.predict_frame(features, frame, velocity, classes, goal), states

        features, before = features[:, -1], context[:, -1]
        goals = self.steering.true_goals(batch, self.free_steps, self.keys) if self.steering else None
        first, *later = goals or itertools.repeat(None, self.free_steps)
        free = [self.predict_frame(features, before, velocities[:, -1], classes, first)]
        ones = ops.ones_like(features)
        for goal in later:  # dropout draws out here, since JAX lets no inner function move a generator on
            prediction, states = run_on(free[-1].frame, before, states, self.dropout(ones, training=training), goal)
            before = free[-1].frame
            free.append(prediction)
        frames, _, contacts = (ops.stack(list(values), axis=1) for values in zip(*free, strict=True))
        return Prediction(ops.concatenate([teacher_forced, frames], axis=1), free[0].log_scale[:, None], contacts)

    @property
    def state_sizes(self) -> list[int]:
        """Of `step`'s state: 1 once it has begun, the last frame, the kind's own, each LSTM's, and the `Goal`."""
        lstms = [lstm.units for lstm in self.lstms for _ in range(2)]
        return [1, self.width, *self.kind.state_sizes, *lstms, *([3] if self.steering else [])]

    def step(
        self,
        frame: Tensor,
        classes: Tensor,
        noise: Tensor,
        state: Tensor,
        direction: Tensor = NO_DIRECTION,
        speed: Tensor = NO_SPEED,
    ) -> dict[str, Tensor]:
        """One frame of generation. `state` starts as zeros, and `noise` is standard normal times the temperature.

        `direction` and `speed` are those of a `Stick`, for a skeleton.
        """
        begun, last_frame, *parts = backend.split(state, self.state_sizes)
        own, parts = parts[: len(self.kind.state_sizes)], parts[len(self.kind.state_sizes) :]
        frame = self.kind.before_step(frame, own)
        stick = self.kind.stick(direction, speed, classes @ self.class_means.value)
        velocity = begun * (frame - last_frame)
        goal = None
        if self.steering:
            keys = self.keys(frame, velocity, backend.argmax(classes))
            tempo = 1.0 if self.tempos is None else classes @ self.tempos.value[:, None]
            goal = self.steering.next_goal(parts.pop(), keys, classes, noise, stick, tempo)
        states = [parts[start : start + 2] for start in range(0, len(parts), 2)]
        features, states = self.call_on_frame(frame, velocity, classes, states)
        next_frame, log_scale, contacts = self.predict_frame(features, frame, velocity, classes, goal)
        if self.stochastic:
            correlated = noise[:, : self.noise_rank or self.width] @ self.noise_mixing.value
            next_frame = next_frame + self.velocity_std.value * ops.exp(log_scale) * correlated
        # Frames stay near the range of the data, unless the caller's frame lies beyond it.
        minimum = ops.minimum(self.limits.value[0], frame)
        maximum = ops.maximum(self.limits.value[1], frame)
        next_frame, own = self.kind.after_step(ops.minimum(ops.maximum(next_frame, minimum), maximum), own, stick)
        parts = [*own, *itertools.chain(*states)]
        if goal:
            parts += [goal.index[:, None], goal.clock[:, None], goal.is_set]
        next_state = ops.concatenate([begun * 0 + 1, frame, *(ops.cast(part, "float32") for part in parts)], axis=1)
        outputs = {"next_frame": next_frame, "next_state": next_state}
        return outputs | {"contacts": ops.sigmoid(contacts)} if self.feet else outputs

    def rollout(
        self,
        context: np.ndarray,
        classes: np.ndarray,
        noise: np.ndarray,
        directions: np.ndarray | None = None,
        speeds: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """The frames that follow a (batch, time, width) context, as many as there is noise for, and their contacts.

        `classes`, `directions` and `speeds` are (batch, time, n) for the first frames, and then the last holds.
        The directions are relative to the heading at the context's end.
        """
        count, given, _ = context.shape
        stick = NO_DIRECTION[None] if directions is None else directions, NO_SPEED[None] if speeds is None else speeds
        repeated = np.arange(2 ** (count - 1).bit_length())  # JAX compiles anew for each size of batch
        parts = (np.asarray(part, np.float32) for part in (context, classes, noise, *stick))
        rows = self._rollout(*(part[repeated % len(part)] for part in parts))
        return np.split(ops.convert_to_numpy(rows)[given - 1 :, :count].swapaxes(0, 1), [self.width], axis=-1)

    @inference(0, 1)
    def _rollout(self, context: Tensor, classes: Tensor, noise: Tensor, directions: Tensor, speeds: Tensor) -> Tensor:
        batch, given, _ = ops.shape(context)

        def advance(carry: tuple[Tensor, ...], index: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
            frame, state, heading = carry
            time = ops.cast(index + 1 - given, "int32")  # negative while the context is read
            is_free = ops.cast(time >= 0, "float32")
            shares, own_noise, direction, speed = (
                ops.take(values, ops.clip(time, 0, ops.shape(values)[1] - 1), axis=1)
                for values in (classes, noise, directions, speeds)
            )
            stick = is_free * relative_to(heading, direction), ops.where(time < 0, -1.0, speed)
            outputs = self.step(frame, shares, is_free * own_noise, state, *stick)
            frame = ops.where(time < 0, ops.take(context, ops.minimum(time, 0), axis=1), outputs["next_frame"])
            heading = heading + is_free * self.kind.turn(frame)
            row = ops.concatenate([frame, outputs["contacts"]], axis=1) if self.feet else frame
            return (frame, outputs["next_state"], heading), row

        start = context[:, 0], ops.zeros([batch, sum(self.state_sizes)]), ops.zeros([batch, 1])
        return backend.scan(advance, start, given - 1 + ops.shape(noise)[1])[1]

    def generate(
        self,
        motion: Motion | Sequence[tuple[Motion, int]],
        frames: int = 300,
        temperature: float = TEMPERATURE,
        seed: int = 0,
        context: np.ndarray | None = None,
        pin_feet: bool = True,
        *,
        direction: ArrayLike | None = None,
        speed: ArrayLike | None = None,
        path: ArrayLike | None = None,
        loop: bool = False,
        in_place: bool = False,
    ) -> np.ndarray:
        """Returns a take as (frames, channels) rows: the BVH channels of `skeleton` at `fps`, or the table's columns.

        Args:
            motion: A class, a blend such as `{"walk": 0.7, "run": 0.3}`, or a sequence of those with their frames,
                such as `[("walk", 90), ("run", 210)]`. The last goes on to the end of the take.
            frames: How many frames to generate.
            temperature: Scales the noise. 0 gives the best prediction, with no key poses; it soon comes to rest.
            seed: Picks the noise.
            context: Two or more such rows to continue. Without them, the take starts from its class's seed frames.
            pin_feet: Whether a foot is held in its place for as long as the model takes it to be planted.
            direction: Where to go in the world: (x, z), or (x, y) if z is up. Or one for each frame; zeros mean none.
            speed: In the clips' units a second, or one for each frame. Of both, the last holds to the end.
            path: Points on the ground to follow, each as a direction is given. It sets the length, not `frames`.
            loop: Whether the last frame leads to the first. The take then has about `frames`.
            in_place: Whether a loop stays where it is, as on a treadmill.
        """
        stages = [(motion, frames)] if isinstance(motion, str | Mapping) else motion
        director = Director(self, temperature, seed, context, pin_feet, direction, speed)
        if in_place and not loop:
            raise UserError("Only a loop can stay in place. Ask for a loop too.")
        if path is not None and loop:
            raise UserError("A take either follows a path or loops. Ask for one of the two.")
        if path is not None:
            return director.take_along(stages, path)
        return director.loop(stages, frames, in_place) if loop else director.take(stages, frames)

    @property
    def starts(self) -> np.ndarray:
        """(classes, time, width): a few real frames of each class."""
        return self.seed_frames.numpy() + self.class_means.numpy()[:, None]


def _limit(inputs: Tensor) -> Tensor:
    return ops.clip(inputs, -INPUT_LIMIT, INPUT_LIMIT)
