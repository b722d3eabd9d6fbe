"""The class-conditioned recurrent network of `motion_rnn`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ..core.errors import UserError, listing
from ..kinematics.locomotion import ROOT_FEATURES, from_frames, to_frames
from ..kinematics.skeleton import Skeleton
from .base import BaseModel, Batch, Logs
from .layers.kinematics import joint_positions, orthonormal
from .layers.lstm import LSTM
from .stored_model import Weights, numbered, weights_of

START_FRAMES = 12  # of each class's own data, from which a take sets out
CARRY = 2  # inertia carries a push about this many times as far
States = list[list[tf.Tensor]]  # each LSTM's output and cell


class MotionGenerator(BaseModel):
    """Predicts the change to the next frame from the frames so far and a class. `generate` makes a whole take.

    A frame is a table's row, or for a skeleton what core/locomotion.py describes. The network sees it as a deviation
    from its class's mean, so a blend of classes moves about the blend of their means: its speed lies between theirs.
    """

    stored_name = "MotionGenerator"
    suits_mixed_precision = False  # it adds up hundreds of small changes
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
        **kwargs: Any,
    ) -> None:
        super().__init__(["error"], **kwargs)
        self.class_names, self.width, self.columns = tuple(class_names), width, columns and tuple(columns)
        self.skeleton, self.up_axis, self.fps = Skeleton(**skeleton) if skeleton else None, up_axis, fps
        self.free_steps, self.stochastic = free_steps, stochastic

        def statistic(name: str, *shape: int) -> keras.Variable:
            return self.add_weight(shape=(*shape, width), initializer="ones", trainable=False, name=name)

        self.class_means = statistic("class_means", len(class_names))
        self.starts = statistic("starts", len(class_names), START_FRAMES)
        self.spread, self.pace, self.limits = statistic("spread"), statistic("pace"), statistic("limits", 2)
        self.noise_mixing = statistic("noise_mixing", width)
        self.inertia = self.add_weight(shape=(width,), initializer=keras.initializers.Constant(0.5), name="inertia")
        self.embedding, self.dropout = layers.Dense(rnn_size), layers.Dropout(dropout)
        self.recurrences = [LSTM(rnn_size, return_state=True) for _ in range(num_layers)]
        self.head = layers.Dense(2 * width, kernel_initializer="zeros")
        self(tf.zeros([1, 2, width]), tf.zeros([1, len(class_names)]))

    def stored_weights(self) -> Weights:
        own = {
            "class_means": self.class_means,
            "seed_frames": self.starts,
            "std": self.spread,
            "velocity_std": self.pace,
            "limits": self.limits,
            "noise_mixing": self.noise_mixing,
            "inertia": self.inertia,
        }
        named = {"embedding": self.embedding, "head": self.head} | numbered("lstm", self.recurrences)
        return super().stored_weights() | own | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.head]

    def take_weights(self, other: BaseModel) -> None:
        """Only what was learnt. The statistics are this data's own, and classes that `other` lacks start afresh."""
        assert isinstance(other, MotionGenerator)
        kernel, theirs, known = self.embedding.get_weights()[0], other.embedding.get_weights()[0], 2 * self.width
        if other.width != self.width:
            raise ValueError("The frames differ in width.")
        kernel[:known] = theirs[:known]
        for name in set(self.class_names) & set(other.class_names):
            kernel[known + self.class_names.index(name)] = theirs[known + other.class_names.index(name)]
        for mine, source in zip(self.trainable_weights, other.trainable_weights, strict=True):
            mine.assign(kernel if mine is self.embedding.kernel else source.numpy())

    def adapt(self, clips: Sequence[np.ndarray], labels: Sequence[int]) -> None:
        """Takes the statistics of the training clips, each (time, width)."""
        of_class = [
            [clip for clip, label in zip(clips, labels, strict=True) if label == wanted]
            for wanted in range(len(self.class_names))
        ]
        means = np.stack([np.concatenate(group).mean(axis=0, dtype=float) for group in of_class])
        frames, changes = np.concatenate(clips), np.concatenate([np.diff(clip, axis=0) for clip in clips])
        spread, pace = frames.std(axis=0, dtype=float), np.sqrt(np.square(changes, dtype=float).mean(axis=0))
        if self.skeleton:  # an entry of a rotation that barely moves must not be blown up to the size of the others
            spread[ROOT_FEATURES:] = np.maximum(spread[ROOT_FEATURES:], 0.1)
            pace[ROOT_FEATURES:] = np.where(pace[ROOT_FEATURES:] > 1e-6, np.maximum(pace[ROOT_FEATURES:], 0.005), 0)
        self.class_means.assign(means)
        self.spread.assign(np.where(spread > 1e-6 * np.abs(means).max(axis=0) + 1e-12, spread, 1))
        self.pace.assign(pace)  # zero for a channel that never moves, which then never will
        self.limits.assign([frames.min(axis=0) - 2 * spread, frames.max(axis=0) + 2 * spread])
        self.starts.assign([_typical_stretch(group) - mean for group, mean in zip(of_class, means, strict=True)])
        # Noise moves channels together as the data's own surprises do, so that a take varies without trembling.
        surprises = np.concatenate([np.diff(clip, 2, axis=0) for clip in clips]).astype(float)
        surprises /= np.sqrt(np.square(surprises).sum(axis=0)) + 1e-30
        variances, directions = np.linalg.eigh(surprises.T @ surprises)
        self.noise_mixing.assign(directions * np.sqrt(variances.clip(0)) @ directions.T)

    def call(
        self, frames: tf.Tensor, classes: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, States]:
        """From (batch, time, width) frames: each one's likeliest successor, its log scale, and the last states."""
        changes = tf.pad(frames[:, 1:] - frames[:, :-1], [[0, 0], [1, 0], [0, 0]])
        x = self.embed(frames, changes, tf.repeat(classes[:, None], frames.shape[1], axis=1), training)
        states: States = []
        for recurrence in self.recurrences:
            output, *state = recurrence(x, training=training)
            x, states = x + output, [*states, state]
        return *self.predict_from(x, frames, changes), states

    def advance(
        self, frame: tf.Tensor, change: tf.Tensor, classes: tf.Tensor, states: States, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor, States]:
        """As `call`, for one (batch, width) frame and the change that led to it."""
        x = self.embed(frame, change, classes, training)
        new_states: States = []
        for recurrence, state in zip(self.recurrences, states, strict=True):
            output, state = recurrence.cell(x, state)
            x, new_states = x + output, [*new_states, state]
        return *self.predict_from(x, frame, change), new_states

    def embed(self, frames: tf.Tensor, changes: tf.Tensor, classes: tf.Tensor, training: bool) -> tf.Tensor:
        deviations = (frames - tf.tensordot(classes, self.class_means.value, 1)) / self.spread
        inputs = tf.concat([deviations, self.in_paces(changes), 4 * classes], axis=-1)
        # A glitch in a recording is hundreds of paces, and must not swamp the state.
        return self.dropout(tf.tanh(self.embedding(tf.clip_by_value(inputs, -6.0, 6.0)) / 2), training=training)

    def predict_from(self, x: tf.Tensor, frames: tf.Tensor, changes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        push, log_scale = tf.split(self.head(x), 2, axis=-1)
        following = frames + self.pace * (self.inertia * tf.clip_by_value(self.in_paces(changes), -6.0, 6.0) + push)
        return following, 2 * tf.tanh(log_scale / 2) - 1.5

    def in_paces(self, changes: tf.Tensor) -> tf.Tensor:
        return changes * tf.where(self.pace.value > 0, 1 / (self.pace.value + 1e-30), 0.0)

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            losses, weights, errors = self.score(batch, training=True)
        return self.apply_gradients(tape, losses, weights, error=(errors, weights))

    def test_step(self, batch: Batch) -> Logs:
        losses, weights, errors = self.score(batch, training=False)
        return self.report(losses, weights, error=(errors, weights))

    def score(self, batch: Batch, training: bool) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each predicted frame's loss, weight and error. The last `free_steps` follow from the model's own outputs."""
        seen, truth, classes = batch["seen"], batch["frames"][:, 1:], tf.one_hot(batch["label"], len(self.class_names))
        forced, log_scales, states = self(seen, classes, training=training)
        free = [seen[:, -1], forced[:, -1]]
        for _ in range(self.free_steps - 1):
            frame, _, states = self.advance(free[-1], free[-1] - free[-2], classes, states, training)
            free.append(frame)
        predicted = tf.concat([forced[:, :-1], tf.stack(free[1:], axis=1)], axis=1)
        weights = tf.sequence_mask(batch["length"] - 1, truth.shape[1], tf.float32) * batch["weight"][:, None]
        misses = (predicted - truth) / self.spread
        distances = tf.reduce_mean(tf.abs(misses), -1)
        errors = self.joint_errors(predicted, truth, batch["offsets"]) if self.skeleton else distances
        if not self.stochastic:
            return tf.reduce_mean(tf.square(misses), -1), weights, errors
        # The mean is trained on distances, which glitches sway less, and the scale on the likelihood of what is left.
        losses = distances + 0.02 * self.unlikeliness(predicted - truth, log_scales[:, -1:])
        if self.skeleton:
            losses += 20 * errors + 0.3 * tf.reduce_mean(tf.abs(misses[..., :ROOT_FEATURES]), -1)
        return losses, weights, errors

    def unlikeliness(self, misses: tf.Tensor, log_scale: tf.Tensor) -> tf.Tensor:
        """Each frame's negative log likelihood, if the free run strays as a random walk with steps of this scale.

        One-frame misses would be mostly sensor jitter, as large in a steady walk as in a dance. Noise of that size
        wrecks the walk, and less of it stills the dance.
        """
        strayed = self.in_paces(tf.stop_gradient(misses[:, -self.free_steps :])) / CARRY
        squares = tf.minimum(tf.square(strayed) / tf.range(1.0, self.free_steps + 1)[:, None], 9.0)
        nats = tf.reduce_mean(log_scale + 0.5 * squares * tf.exp(-2 * log_scale), -1) + 3.5
        return tf.pad(nats, [[0, 0], [misses.shape[1] - self.free_steps, 0]])

    def joint_errors(self, predicted: tf.Tensor, truth: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        """The joints' mean distance from where they should be, relative to the root, in skeleton sizes."""
        assert self.skeleton is not None
        turned = predicted[..., 2] - truth[..., 2]
        drift = tf.concat([turned[:, : -self.free_steps], tf.cumsum(turned[:, -self.free_steps :], axis=1)], axis=1)
        ours, theirs = (
            joint_positions(frames[..., ROOT_FEATURES:], angles, offsets, self.skeleton.parents, self.up_axis)
            for frames, angles in ((predicted, drift), (truth, tf.zeros_like(turned)))
        )
        return tf.reduce_mean(tf.sqrt(tf.reduce_sum(tf.square(ours - theirs), -1) + 1e-10), -1)

    @property
    def state_size(self) -> int:
        return 1 + self.width + 2 * sum(recurrence.units for recurrence in self.recurrences)

    def step(self, frame: tf.Tensor, classes: tf.Tensor, noise: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """One frame of generation. `state` starts as zeros, and `noise` is standard normal times the temperature."""
        sizes = [1, self.width, *(recurrence.units for recurrence in self.recurrences for _ in range(2))]
        begun, last, *parts = tf.split(state, sizes, axis=1)
        states = [parts[start : start + 2] for start in range(0, len(parts), 2)]
        following, log_scale, states = self.advance(frame, begun * (frame - last), classes, states)
        if self.stochastic:
            following += self.pace * tf.exp(log_scale) * (noise @ self.noise_mixing.value)
        # A take stays near the range of the data, unless it was handed a frame beyond it.
        low, high = tf.minimum(self.limits[0], frame), tf.maximum(self.limits[1], frame)
        following = tf.minimum(tf.maximum(following, low), high)
        if self.skeleton:
            following = tf.concat([following[:, :ROOT_FEATURES], orthonormal(following[:, ROOT_FEATURES:])], axis=1)
        return {
            "next_frame": following,
            "next_state": tf.concat([begun * 0 + 1, frame, *tf.nest.flatten(states)], axis=1),
        }

    @tf.function(input_signature=[tf.TensorSpec([None] * rank) for rank in (3, 2, 3)])
    def run_on(self, context: tf.Tensor, classes: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """The frames after (batch, time, width) ones, as many as there is noise for."""
        context, noise = (tf.ensure_shape(frames, [None, None, self.width]) for frames in (context, noise))
        classes = tf.ensure_shape(classes, [None, len(self.class_names)])
        known, frames = tf.shape(context)[1], tf.TensorArray(tf.float32, tf.shape(noise)[1])
        frame, state = context[:, 0], tf.zeros([tf.shape(context)[0], self.state_size])
        for time in tf.range(1 - known, tf.shape(noise)[1]):
            outputs = self.step(frame, classes, noise[:, tf.maximum(time, 0)], state)
            frame, state = context[:, time] if time < 0 else outputs["next_frame"], outputs["next_state"]
            frames = frames.write(tf.maximum(time, 0), frame)
        return tf.transpose(frames.stack(), [1, 0, 2])

    def generate(
        self,
        motion: str | Mapping[str, float],
        frames: int = 300,
        temperature: float = 0.7,
        seed: int = 0,
        context: np.ndarray | None = None,
    ) -> np.ndarray:
        """Returns a take as (frames, channels) rows: the BVH channels of `skeleton` at `fps`, or the table's columns.

        Args:
            motion: A class, or a blend such as `{"walk": 0.7, "run": 0.3}`.
            temperature: 0 gives the likeliest take, and 1 varies as much as the data.
            context: Two or more such rows to continue. Without them, the take sets out from a stretch of its class.
        """
        classes, before = self.blend({motion: 1} if isinstance(motion, str) else motion), None
        channels = sum(map(len, self.skeleton.channels)) if self.skeleton else self.width
        if context is None:
            context = self.starts.numpy()[classes.argmax()] + classes @ self.class_means.numpy()
        elif np.ndim(context) != 2 or len(context) < 2 or np.shape(context)[1] != channels:
            raise ValueError(f"Expected a context of (2 or more, {channels}); received {np.shape(context)}.")
        elif self.skeleton:
            poses = self.skeleton.to_poses(np.asarray(context))
            context, before = to_frames(poses, self.up_axis, self.skeleton.size), poses[-1]
        noise = temperature * np.random.RandomState(seed).standard_normal((1, frames, self.width))
        take = self.run_on(*(np.asarray(one, np.float32) for one in ([context], [classes], noise))).numpy()[0]
        if self.skeleton is None:
            return take
        return self.skeleton.to_rows(from_frames(take, self.up_axis, self.skeleton.size, before))

    def blend(self, shares: Mapping[str, float]) -> np.ndarray:
        if unknown := [name for name in shares if name not in self.class_names]:
            raise UserError(f"There is no class {unknown[0]!r}. The model knows: {listing(self.class_names, 100)}.")
        if not all(0 <= share < math.inf for share in shares.values()) or not sum(shares.values()):
            raise UserError(f"The shares of a blend must be 0 or more, and not all 0; they are {dict(shares)}.")
        return np.array([shares.get(name, 0) for name in self.class_names]) / sum(shares.values())


def _typical_stretch(clips: Sequence[np.ndarray]) -> np.ndarray:
    """The stretch that is as lively as the class's median one."""
    padded = [np.pad(clip, [(max(START_FRAMES - len(clip), 0), 0), (0, 0)], "edge") for clip in clips]
    stretches = [
        clip[start : start + START_FRAMES] for clip in padded for start in range(0, len(clip) - START_FRAMES + 1, 4)
    ]
    return sorted(stretches, key=lambda stretch: np.abs(np.diff(stretch, axis=0)).sum())[len(stretches) // 2]
