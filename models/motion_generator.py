"""The class-conditioned recurrent network of `motion_rnn`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ..core.errors import UserError, listing
from ..kinematics.locomotion import ROOT_FEATURES, TURN, from_frames, to_frames
from ..kinematics.skeleton import Skeleton
from .base import BaseModel, Batch, Logs
from .layers.kinematics import joint_positions, orthonormalize
from .layers.lstm import LSTM
from .motion_statistics import SEED_FRAMES, motion_statistics
from .stored_model import Weights, numbered, weights_of

INPUT_LIMIT = 6.0  # in standard deviations: a glitch in a recording is hundreds, and would swamp the LSTM's state
INERTIA_GAIN = 2  # through inertia, an error in one frame's change ends up about this many times as large
JOINT_LOSS_WEIGHT = 20
ROOT_LOSS_WEIGHT = 0.3
LIKELIHOOD_WEIGHT = 0.02
CHANGE_SECONDS = 0.5  # from one motion of a sequence to the next
Motion = str | Mapping[str, float]  # a class, or each class's share
States = list[list[tf.Tensor]]  # each LSTM's output and cell


class MotionGenerator(BaseModel):
    """Predicts the change to the next frame from the frames so far and a class. `generate` makes a whole take.

    A frame is a table's row, or for a skeleton what kinematics/locomotion.py describes. The network sees it as a
    deviation from its class's mean, so a blend of classes moves about the blend of their means.

    Args:
        width: The numbers in a frame.
        columns: A table's header, if it has one.
        skeleton: The fields of a `Skeleton`, or None for a table.
        free_steps: The frames at the end of a training sequence that are predicted from the model's own outputs.
        stochastic: Whether the model learns a scale for its noise. If not, it is trained on the squared error.
        noise_rank: How many random numbers make up a frame's noise. None means `width`.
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
        self.head = layers.Dense(2 * width, kernel_initializer="zeros", dtype="float32")
        # Building each layer from its shape is much quicker than calling the model once.
        self.embedding.build((None, 2 * width + len(class_names)))
        for lstm in self.lstms:
            lstm.build((None, None, rnn_size))
        self.head.build((None, rnn_size))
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
        return super().stored_weights() | own | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.head]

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

    def call(
        self, frames: tf.Tensor, classes: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, States]:
        """From (batch, time, width) frames: each one's likeliest successor, its log scale, and the last states."""
        velocities = tf.pad(frames[:, 1:] - frames[:, :-1], [[0, 0], [1, 0], [0, 0]])
        x = self.embed(frames, velocities, tf.repeat(classes[:, None], frames.shape[1], axis=1), training)
        states: States = []
        for lstm in self.lstms:
            output, *state = lstm(x, training=training)
            x = x + output
            states.append(state)
        return *self.next_frame_distribution(x, frames, velocities), states

    def call_on_frame(
        self, frame: tf.Tensor, velocity: tf.Tensor, classes: tf.Tensor, states: States, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, States]:
        """As `call`, for one (batch, width) frame and the change that led to it."""
        x = self.embed(frame, velocity, classes, training)
        new_states: States = []
        for lstm, state in zip(self.lstms, states, strict=True):
            output, new_state = lstm.cell(x, [tf.cast(part, x.dtype) for part in state])
            x = x + output
            new_states.append(new_state)
        return *self.next_frame_distribution(x, frame, velocity), new_states

    def embed(self, frames: tf.Tensor, velocities: tf.Tensor, classes: tf.Tensor, training: bool) -> tf.Tensor:
        deviations = (frames - tf.tensordot(classes, self.class_means.value, 1)) / self.std
        inputs = tf.concat([deviations, self.normalize_velocity(velocities), 4 * classes], axis=-1)
        embedded = self.embedding(tf.clip_by_value(inputs, -INPUT_LIMIT, INPUT_LIMIT))
        return self.dropout(tf.tanh(embedded / 2), training=training)

    def next_frame_distribution(
        self, features: tf.Tensor, frames: tf.Tensor, velocities: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean, and the log of the noise's scale in units of `velocity_std`, from -3.5 to 0.5."""
        correction, log_scale = tf.split(self.head(features), 2, axis=-1)
        carried = self.inertia * tf.clip_by_value(self.normalize_velocity(velocities), -INPUT_LIMIT, INPUT_LIMIT)
        return frames + self.velocity_std * (carried + correction), 2 * tf.tanh(log_scale / 2) - 1.5

    def normalize_velocity(self, velocities: tf.Tensor) -> tf.Tensor:
        return velocities * tf.where(self.velocity_std.value > 0, 1 / (self.velocity_std.value + 1e-30), 0.0)

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            losses, weights, errors = self.score(batch, training=True)
        return self.apply_gradients(tape, losses, weights, error=(errors, weights))

    def test_step(self, batch: Batch) -> Logs:
        losses, weights, errors = self.score(batch, training=False)
        return self.report(losses, weights, error=(errors, weights))

    def score(self, batch: Batch, training: bool) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each predicted frame's loss, weight and error, all (batch, time)."""
        truth = batch["frames"][:, 1:]
        classes = tf.one_hot(batch["label"], len(self.class_names))
        predicted, log_scale = self.predict_sequence(batch["context"], classes, training)
        weights = tf.sequence_mask(batch["length"] - 1, truth.shape[1], tf.float32) * batch["weight"][:, None]
        residuals = predicted - truth
        normalized = residuals / self.std
        l1 = tf.reduce_mean(tf.abs(normalized), -1)
        errors = self.joint_errors(predicted, truth, batch["offsets"]) if self.skeleton else l1
        if not self.stochastic:
            return tf.reduce_mean(tf.square(normalized), -1), weights, errors
        # The mean is trained on L1, which glitches sway less than a square. The likelihood trains only the scale.
        losses = l1 + LIKELIHOOD_WEIGHT * self.negative_log_likelihood(residuals, log_scale)
        if self.skeleton:
            root_l1 = tf.reduce_mean(tf.abs(normalized[..., :ROOT_FEATURES]), -1)
            losses += JOINT_LOSS_WEIGHT * errors + ROOT_LOSS_WEIGHT * root_l1
        return losses, weights, errors

    def predict_sequence(self, context: tf.Tensor, classes: tf.Tensor, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """Predicts from the true frames of `context`, then runs freely. Also gives the log scale at its end."""
        teacher_forced, log_scales, states = self(context, classes, training=training)
        free = [context[:, -1], teacher_forced[:, -1]]
        for _ in range(self.free_steps - 1):
            frame, _, states = self.call_on_frame(free[-1], free[-1] - free[-2], classes, states, training)
            free.append(frame)
        return tf.concat([teacher_forced[:, :-1], tf.stack(free[1:], axis=1)], axis=1), log_scales[:, -1:]

    def negative_log_likelihood(self, residuals: tf.Tensor, log_scale: tf.Tensor) -> tf.Tensor:
        """Of each freely run frame, if the residuals are a Gaussian random walk with steps of this scale.

        One-frame residuals would be mostly sensor jitter, which is as large in a steady walk as in a dance. Noise of
        that size wrecks the walk, and less of it stills the dance.
        """
        drift = self.normalize_velocity(tf.stop_gradient(residuals[:, -self.free_steps :])) / INERTIA_GAIN
        steps_taken = tf.range(1.0, self.free_steps + 1)[:, None]
        squares = tf.minimum(tf.square(drift) / steps_taken, 9.0)
        nats = tf.reduce_mean(log_scale + 0.5 * squares * tf.exp(-2 * log_scale), -1) + 3.5  # so never below zero
        return tf.pad(nats, [[0, 0], [residuals.shape[1] - self.free_steps, 0]])

    def joint_errors(self, predicted: tf.Tensor, truth: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        """The joints' mean distance from where they should be, relative to the root, in skeleton sizes."""
        assert self.skeleton is not None
        parents = self.skeleton.parents
        turn_errors = predicted[..., TURN] - truth[..., TURN]
        # In a free run, the errors of the turns add up.
        heading_errors = tf.concat(
            [turn_errors[:, : -self.free_steps], tf.cumsum(turn_errors[:, -self.free_steps :], axis=1)], axis=1
        )
        found = joint_positions(predicted[..., ROOT_FEATURES:], heading_errors, offsets, parents, self.up_axis)
        true = joint_positions(truth[..., ROOT_FEATURES:], tf.zeros_like(turn_errors), offsets, parents, self.up_axis)
        return tf.reduce_mean(tf.sqrt(tf.reduce_sum(tf.square(found - true), -1) + 1e-10), -1)

    @property
    def state_sizes(self) -> list[int]:
        """The parts of `step`'s state: 1 once it has begun, the last frame, and each LSTM's output and cell."""
        return [1, self.width, *(lstm.units for lstm in self.lstms for _ in range(2))]

    def step(self, frame: tf.Tensor, classes: tf.Tensor, noise: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """One frame of generation. `state` starts as zeros, and `noise` is standard normal times the temperature."""
        begun, last_frame, *parts = tf.split(state, self.state_sizes, axis=1)
        states = [parts[start : start + 2] for start in range(0, len(parts), 2)]
        next_frame, log_scale, states = self.call_on_frame(frame, begun * (frame - last_frame), classes, states)
        if self.stochastic:
            correlated = noise[:, : self.noise_rank or self.width] @ self.noise_mixing.value
            next_frame += self.velocity_std * tf.exp(log_scale) * correlated
        # Frames stay near the range of the data, unless the caller's frame lies beyond it.
        minimum = tf.minimum(self.limits[0], frame)
        maximum = tf.maximum(self.limits[1], frame)
        next_frame = tf.minimum(tf.maximum(next_frame, minimum), maximum)
        if self.skeleton:
            rotations = orthonormalize(next_frame[:, ROOT_FEATURES:])
            next_frame = tf.concat([next_frame[:, :ROOT_FEATURES], rotations], axis=1)
        parts = [tf.cast(part, tf.float32) for part in tf.nest.flatten(states)]
        return {"next_frame": next_frame, "next_state": tf.concat([begun * 0 + 1, frame, *parts], axis=1)}

    def rollout(self, context: np.ndarray, classes: np.ndarray, noise: np.ndarray) -> tf.Tensor:
        """The frames that follow a (batch, time, width) context, as many as there is noise for.

        `classes` is (batch, classes), or (batch, time, classes) for the first frames, and then the last holds.
        """
        return self._rollout(context, classes if len(classes.shape) == 3 else classes[:, None], noise)

    @tf.function(input_signature=[tf.TensorSpec([None] * 3)] * 3)
    def _rollout(self, context: tf.Tensor, classes: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        context = tf.ensure_shape(context, [None, None, self.width])
        noise = tf.ensure_shape(noise, [None, None, self.width])
        classes = tf.ensure_shape(classes, [None, None, len(self.class_names)])
        frames = tf.TensorArray(tf.float32, tf.shape(noise)[1])
        frame = context[:, 0]
        state = tf.zeros([tf.shape(context)[0], sum(self.state_sizes)])
        for time in tf.range(1 - tf.shape(context)[1], tf.shape(noise)[1]):  # negative times read the context
            shares = classes[:, tf.clip_by_value(time, 0, tf.shape(classes)[1] - 1)]
            outputs = self.step(frame, shares, noise[:, tf.maximum(time, 0)], state)
            frame = context[:, time] if time < 0 else outputs["next_frame"]
            state = outputs["next_state"]
            frames = frames.write(tf.maximum(time, 0), frame)
        return tf.transpose(frames.stack(), [1, 0, 2])

    def generate(
        self,
        motion: Motion | Sequence[tuple[Motion, int]],
        frames: int = 300,
        temperature: float = 0.7,
        seed: int = 0,
        context: np.ndarray | None = None,
    ) -> np.ndarray:
        """Returns a take as (frames, channels) rows: the BVH channels of `skeleton` at `fps`, or the table's columns.

        Args:
            motion: A class, a blend such as `{"walk": 0.7, "run": 0.3}`, or a sequence of those with their frames,
                such as `[("walk", 90), ("run", 210)]`. The last goes on to the end of the take.
            frames: How many frames to generate.
            temperature: Scales the noise. 0 gives the likeliest take, and 1 the noise that the model has learnt.
            seed: Picks the noise.
            context: Two or more such rows to continue. Without them, the take starts from its class's seed frames.
        """
        schedule = self.class_schedule([(motion, frames)] if isinstance(motion, str | Mapping) else motion, frames)
        classes = schedule[0]
        channels = self.skeleton.num_channels if self.skeleton else self.width
        last_pose = None
        if context is None:
            context = self.seed_frames.numpy()[classes.argmax()] + classes @ self.class_means.numpy()
        elif np.ndim(context) != 2 or len(context) < 2 or np.shape(context)[1] != channels:
            raise ValueError(f"Expected a context of (2 or more, {channels}); received {np.shape(context)}.")
        elif self.skeleton:
            poses = self.skeleton.to_poses(np.asarray(context))
            context = to_frames(poses, self.up_axis, self.skeleton.size)
            last_pose = poses[-1]
        noise = temperature * np.random.RandomState(seed).standard_normal((frames, self.width))
        batch_of_one = [np.asarray(array, np.float32)[None] for array in (context, schedule, noise)]
        take = self.rollout(*batch_of_one).numpy()[0]
        if self.skeleton is None:
            return take
        return self.skeleton.to_rows(from_frames(take, self.up_axis, self.skeleton.size, last_pose))

    @property
    def starts(self) -> np.ndarray:
        """(classes, time, width): a few real frames of each class."""
        return self.seed_frames.numpy() + self.class_means.numpy()[:, None]

    def class_schedule(self, stages: Sequence[tuple[Motion, int]], frames: int) -> np.ndarray:
        """(time, classes) shares, up to the end of the last change. A change begins when a stage's frames are over."""
        lengths = [length for _, length in stages]
        if not stages or min(lengths[:-1], default=1) < 1 or (len(stages) > 1 and sum(lengths[:-1]) >= frames):
            raise ValueError(f"Expected stages of 1 frame or more that all begin within {frames}; received {lengths}.")
        vectors = [self.class_vector(motion) for motion, _ in stages]
        if len(vectors) == 1:
            return np.array(vectors)
        change = max(round(CHANGE_SECONDS * self.fps), 1)
        schedule = np.repeat(vectors, [*lengths[:-1], change + 1], axis=0)
        # A Hann window over the frames just past eases into each change, and out of it.
        window = np.hanning(change + 3)[1:-1]
        padded = np.pad(schedule, [(change, 0), (0, 0)], "edge")
        return np.lib.stride_tricks.sliding_window_view(padded, change + 1, axis=0) @ (window / window.sum())

    def class_vector(self, motion: Motion) -> np.ndarray:
        """A blend of classes as the network takes it: each class's share, summing to 1."""
        shares = {motion: 1.0} if isinstance(motion, str) else motion
        if unknown := [name for name in shares if name not in self.class_names]:
            raise UserError(f"There is no class {unknown[0]!r}. The model knows: {listing(self.class_names, 100)}.")
        if not all(0 <= share < math.inf for share in shares.values()) or not sum(shares.values()):
            raise UserError(f"The shares of a blend must be 0 or more, and not all 0; they are {dict(shares)}.")
        return np.array([shares.get(name, 0) for name in self.class_names]) / sum(shares.values())
