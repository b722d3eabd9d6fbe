"""The class-conditioned recurrent network of `motion_rnn`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ..core.errors import UserError, listing
from ..kinematics import feet as foot_kinematics
from ..kinematics.locomotion import ROOT_FEATURES, from_frames, to_frames
from ..kinematics.skeleton import Skeleton
from . import motion_losses
from .base import BaseModel, Batch, Logs
from .layers.joint_inputs import JointInputs
from .layers.key_poses import KeyPoses
from .layers.kinematics import orthonormalize
from .layers.lstm import LSTM
from .layers.strips import in_strips
from .motion_statistics import SEED_FRAMES, motion_statistics
from .stored_model import Weights, numbered, weights_of

INPUT_LIMIT = 6.0  # in standard deviations: a glitch in a recording is hundreds, and would swamp the LSTM's state
JOINT_LOSS_WEIGHT = 20
JOINT_VELOCITY_LOSS_WEIGHT = 40
ROOT_LOSS_WEIGHT = 0.3
CONTACT_LOSS_WEIGHT = 0.2
LIKELIHOOD_WEIGHT = 0.02
KEY_POSE_SECONDS = 0.14  # from one key pose to the next
ROOT_KEY_WEIGHTS = np.array([20, 20, 4, 5], np.float32)  # of the root's step, turn and height, beside the joints
CHANGE_SECONDS = 0.5  # from one motion of a sequence to the next
Motion = str | Mapping[str, float]  # a class, or each class's share
States = list[list[tf.Tensor]]  # each LSTM's output and cell


class Prediction(NamedTuple):
    frame: tf.Tensor
    log_scale: tf.Tensor  # of the noise, in units of `velocity_std`, from -3.5 to 0.5
    contacts: tf.Tensor  # each foot's logit of being planted


class Goal(NamedTuple):
    """The key pose that a take is heading for. Each part has the batch as its first axis."""

    index: tf.Tensor
    clock: tf.Tensor  # the frames since it was chosen
    is_set: tf.Tensor  # 1, or 0 where there is none and the model predicts as best it can


class MotionGenerator(BaseModel):
    """Predicts the change to the next frame from the frames so far and a class. `generate` makes a whole take.

    A frame is a table's row, or for a skeleton what kinematics/locomotion.py describes. The network sees it as a
    deviation from its class's mean, so a blend of classes moves about the blend of their means.

    A best guess at an uncertain future is a still pose. So a take heads for a key pose, and draws the next from its
    class's Markov chain. In training, some sequences are given the key poses that are nearest to their true future.

    Args:
        width: The numbers in a frame.
        columns: A table's header, if it has one.
        skeleton: The fields of a `Skeleton`, or None for a table.
        free_steps: The frames at the end of a training sequence that are predicted from the model's own outputs.
        stochastic: Whether the model learns a scale for its noise. If not, it is trained on the squared error.
        noise_rank: How many random numbers make up a frame's noise. None means `width`.
        key_poses: How many each class has. With none, only noise keeps a take moving.
        joint_inputs: Whether the network sees the joints' positions too, and is trained on their velocities.
        feet: The joints of each foot whose contacts it learns.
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
        self.key_poses = None
        if key_poses:
            interval = min(max(round(KEY_POSE_SECONDS * fps), 1), free_steps)
            key_width = ROOT_FEATURES + 2 * self.joints.width if self.joints else 2 * width
            self.key_poses = KeyPoses(key_poses, interval, key_width, width)
            # The share of the way to the key pose that each channel goes of itself.
            self.pull = self.add_weight(
                shape=(width,), initializer=keras.initializers.Constant(0.3), autocast=False, name="pull"
            )
            self.steering = layers.Dense(rnn_size, "relu")
            self.steering.build((None, rnn_size + 2 * width + interval))
            self.steering_head = layers.Dense(width + len(feet), kernel_initializer="zeros", dtype="float32")
            self.steering_head.build((None, rnn_size))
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
        if self.key_poses:
            own["pull"] = self.pull
            named |= {"key_poses": self.key_poses, "steering": self.steering, "steering_head": self.steering_head}
        return super().stored_weights() | own | weights_of(named)

    def outer_layers(self) -> list[keras.Layer]:
        return [self.head, self.steering_head] if self.key_poses else [self.head]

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
        frames = np.concatenate(clips)
        velocities = np.concatenate([np.diff(clip, axis=0, prepend=clip[:1]) for clip in clips])
        frame_labels = np.repeat(labels, [len(clip) for clip in clips])
        if self.joints:
            self.joints.adapt(frames, velocities, frame_labels)
        if self.key_poses:
            keys = in_strips(self.keys, frames, velocities, frame_labels)
            targets = np.hstack([frames - self.class_means.numpy()[frame_labels], velocities])
            del frames, velocities
            # A clip's first frame has no velocity.
            ends = np.cumsum([len(clip) for clip in clips])
            spans = [slice(end - max(len(clip) - 1, 1), end) for clip, end in zip(clips, ends, strict=True)]
            self.key_poses.adapt([keys[span] for span in spans], [targets[span] for span in spans], labels)

    def call(self, frames: tf.Tensor, classes: tf.Tensor, training: bool = False) -> tuple[tf.Tensor, States]:
        """From (batch, time, width) frames: the network's features after each, and the last states."""
        x = self.embed(frames, changes(frames), tf.repeat(classes[:, None], frames.shape[1], axis=1), training)
        states: States = []
        for lstm in self.lstms:
            output, *state = lstm(x, training=training)
            x = x + output
            states.append(state)
        return x, states

    def call_on_frame(
        self, frame: tf.Tensor, velocity: tf.Tensor, classes: tf.Tensor, states: States, training: bool = False
    ) -> tuple[tf.Tensor, States]:
        """As `call`, for one (batch, width) frame and the change that led to it."""
        x = self.embed(frame, velocity, classes, training)
        new_states: States = []
        for lstm, state in zip(self.lstms, states, strict=True):
            output, new_state = lstm.cell(x, [tf.cast(part, x.dtype) for part in state])
            x = x + output
            new_states.append(new_state)
        return x, new_states

    def embed(self, frames: tf.Tensor, velocities: tf.Tensor, classes: tf.Tensor, training: bool) -> tf.Tensor:
        deviations = (frames - tf.tensordot(classes, self.class_means.value, 1)) / self.std
        embedded = self.embedding(_limit(tf.concat([deviations, self.normalize_velocity(velocities), 4 * classes], -1)))
        if self.joints:
            embedded += self.joints.embedding(_limit(self.joints(frames, velocities, classes, training=training)))
        return self.dropout(tf.tanh(embedded / 2), training=training)

    def predict_frame(
        self, features: tf.Tensor, frame: tf.Tensor, velocity: tf.Tensor, classes: tf.Tensor, goal: Goal | None = None
    ) -> Prediction:
        correction, log_scale, contacts = tf.split(self.head(features), [self.width, self.width, len(self.feet)], -1)
        change = self.inertia * _limit(self.normalize_velocity(velocity)) + correction
        if self.key_poses and goal:
            pose, pose_velocity = tf.split(tf.gather(self.key_poses.targets.value, goal.index), 2, axis=-1)
            frames_left = tf.cast(self.key_poses.interval - goal.clock, tf.float32)[:, None]
            way = _limit(self.normalize_velocity(pose + classes @ self.class_means.value - frame) / (frames_left + 1))
            clock = tf.one_hot(goal.clock, self.key_poses.interval)
            inputs = [
                tf.cast(features, tf.float32),
                way,
                _limit(self.normalize_velocity(pose_velocity - velocity)),
                clock,
            ]
            steered = goal.is_set * self.steering_head(self.steering(tf.concat(inputs, axis=-1)))
            correction, own_contacts = tf.split(steered, [self.width, len(self.feet)], axis=-1)
            change += goal.is_set * self.pull * way + correction
            contacts += own_contacts
        return Prediction(frame + self.velocity_std * change, 2 * tf.tanh(log_scale / 2) - 1.5, contacts)

    def keys(self, frames: tf.Tensor, velocities: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """What (batch, width) frames are matched to key poses by: their deviations, and their movement."""
        assert self.key_poses is not None
        deviations = frames - tf.gather(self.class_means.value, labels)
        if self.joints is None:
            return tf.concat([deviations, self.key_poses.interval * velocities], axis=-1) / tf.tile(self.std, [2])
        positions, steps = self.joints.positions_and_steps(frames, velocities)
        positions -= tf.gather(self.joints.class_means.value, labels)
        root = deviations[:, :ROOT_FEATURES] * ROOT_KEY_WEIGHTS
        return tf.concat([root, positions, self.key_poses.interval * steps], axis=-1)

    def normalize_velocity(self, velocities: tf.Tensor) -> tf.Tensor:
        return velocities * tf.where(self.velocity_std.value > 0, 1 / (self.velocity_std.value + 1e-30), 0.0)

    def train_step(self, batch: Batch) -> Logs:
        with tf.GradientTape() as tape:
            losses, weights, errors = self.score(batch, training=True)
        return self.apply_gradients(tape, losses, weights, error=(errors, weights * (1 - batch["steered"][:, None])))

    def test_step(self, batch: Batch) -> Logs:
        losses, weights, errors = self.score(batch, training=False)
        return self.report(losses, weights, error=(errors, weights * (1 - batch["steered"][:, None])))

    def score(self, batch: Batch, training: bool) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Each predicted frame's loss, weight and error, all (batch, time)."""
        truth = batch["frames"][:, 1:]
        free = self.free_steps
        predicted, log_scale, contacts = self.predict_sequence(batch, training)
        weights = tf.sequence_mask(batch["length"] - 1, truth.shape[1], tf.float32) * batch["weight"][:, None]
        residuals = predicted - truth
        normalized = residuals / self.std
        errors = losses = tf.reduce_mean(tf.abs(normalized), -1)  # glitches sway L1 less than a square
        if self.skeleton:
            found, true = motion_losses.found_and_true_joints(
                predicted, truth, batch["offsets"], self.skeleton.parents, self.up_axis, free
            )
            errors = motion_losses.mean_distance(found - true)
        if not self.stochastic:
            return tf.reduce_mean(tf.square(normalized), -1), weights, errors
        # The likelihood trains only the noise's scale, which is to be that of what key poses leave open.
        nats = motion_losses.negative_log_likelihood(self.normalize_velocity(residuals[:, -free:]), log_scale)
        free_losses = LIKELIHOOD_WEIGHT * nats * (batch["steered"][:, None] if self.key_poses else 1)
        if self.skeleton:
            root_l1 = tf.reduce_mean(tf.abs(normalized[..., :ROOT_FEATURES]), -1)
            losses += JOINT_LOSS_WEIGHT * errors + ROOT_LOSS_WEIGHT * root_l1
        if self.joints:
            free_losses += JOINT_VELOCITY_LOSS_WEIGHT * motion_losses.mean_distance(changes(found - true)[:, -free:])
        if self.feet:
            planted = motion_losses.true_contacts(truth, true, self.feet, self.up_axis, self.fps)[:, -free:]
            free_losses += CONTACT_LOSS_WEIGHT * keras.losses.binary_crossentropy(planted, contacts, from_logits=True)
        return losses + tf.pad(free_losses, [[0, 0], [truth.shape[1] - free, 0]]), weights, errors

    def predict_sequence(self, batch: Batch, training: bool) -> Prediction:
        """Predicts from the true frames of the context, then runs freely. Scale and contacts are of the free run."""
        context = batch["context"]
        classes = tf.one_hot(batch["label"], len(self.class_names))
        features, states = self(context, classes, training=training)
        velocities = changes(context)
        teacher_forced = self.predict_frame(features[:, :-1], context[:, :-1], velocities[:, :-1], classes).frame
        features, frame, velocity = features[:, -1], context[:, -1], velocities[:, -1]
        free: list[Prediction] = []
        for goal in self.true_goals(batch):
            if free:
                velocity = free[-1].frame - frame
                frame = free[-1].frame
                features, states = self.call_on_frame(frame, velocity, classes, states, training)
            free.append(self.predict_frame(features, frame, velocity, classes, goal))
        frames, _, contacts = (tf.stack(values, axis=1) for values in zip(*free, strict=True))
        return Prediction(tf.concat([teacher_forced, frames], axis=1), free[0].log_scale[:, None], contacts)

    def true_goals(self, batch: Batch) -> list[Goal | None]:
        """For each freely run frame. The last key pose is reached on the sequence's last frame."""
        if self.key_poses is None:
            return [None] * self.free_steps
        interval = self.key_poses.interval
        ends = [-1 - back for back in range(0, self.free_steps, interval)]
        frames, before = (tf.concat([batch["frames"][:, end - lag] for end in ends], axis=0) for lag in (0, 1))
        labels = tf.tile(batch["label"], [len(ends)])
        indexes = tf.split(self.key_poses.nearest(self.keys(frames, frames - before, labels), labels), len(ends))
        clocks = [tf.fill(tf.shape(batch["label"]), interval - 1 - back) for back in range(interval)]
        return [
            Goal(indexes[back // interval], clocks[back % interval], batch["steered"][:, None])
            for back in reversed(range(self.free_steps))
        ]

    @property
    def state_sizes(self) -> list[int]:
        """The parts of `step`'s state: 1 once it has begun, the last frame, each LSTM's output and cell, the `Goal`."""
        lstms = [lstm.units for lstm in self.lstms for _ in range(2)]
        return [1, self.width, *lstms, *([3] if self.key_poses else [])]

    def step(self, frame: tf.Tensor, classes: tf.Tensor, noise: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
        """One frame of generation. `state` starts as zeros, and `noise` is standard normal times the temperature."""
        begun, last_frame, *parts = tf.split(state, self.state_sizes, axis=1)
        velocity = begun * (frame - last_frame)
        goal = self.next_goal(parts.pop(), frame, velocity, classes, noise) if self.key_poses else None
        states = [parts[start : start + 2] for start in range(0, len(parts), 2)]
        features, states = self.call_on_frame(frame, velocity, classes, states)
        next_frame, log_scale, contacts = self.predict_frame(features, frame, velocity, classes, goal)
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
        parts = [*tf.nest.flatten(states), *([goal.index[:, None], goal.clock[:, None], goal.is_set] if goal else [])]
        next_state = tf.concat([begun * 0 + 1, frame, *(tf.cast(part, tf.float32) for part in parts)], axis=1)
        outputs = {"next_frame": next_frame, "next_state": next_state}
        return outputs | {"contacts": tf.sigmoid(contacts)} if self.feet else outputs

    def next_goal(
        self, last: tf.Tensor, frame: tf.Tensor, velocity: tf.Tensor, classes: tf.Tensor, noise: tf.Tensor
    ) -> Goal:
        """A key pose follows the last one, or the frame itself where there was none. Without noise there is none."""
        assert self.key_poses is not None
        index, clock, was_set = tf.unstack(tf.cast(last, tf.int32), axis=1)
        keys = self.keys(frame, velocity, tf.argmax(classes, 1, tf.int32))
        keys = tf.where(was_set[:, None] > 0, tf.gather(self.key_poses.keys.value, index), keys)
        is_due = (was_set == 0) | (clock + 1 >= self.key_poses.interval)
        index = tf.where(is_due, self.key_poses.draw_next(keys, classes, noise), index)
        is_set = tf.cast(tf.reduce_max(tf.abs(noise), axis=1, keepdims=True) > 0, tf.float32)
        return Goal(index, tf.where(is_due, 0, clock + 1), is_set)

    def rollout(self, context: np.ndarray, classes: np.ndarray, noise: np.ndarray) -> tf.Tensor:
        """The frames that follow a (batch, time, width) context, as many as there is noise for.

        `classes` is (batch, classes), or (batch, time, classes) for the first frames, and then the last holds.
        """
        return self._rollout(context, classes if len(classes.shape) == 3 else classes[:, None], noise)[0]

    @tf.function(input_signature=[tf.TensorSpec([None] * 3)] * 3)
    def _rollout(self, context: tf.Tensor, classes: tf.Tensor, noise: tf.Tensor) -> list[tf.Tensor]:
        """The frames, and their contacts."""
        context = tf.ensure_shape(context, [None, None, self.width])
        noise = tf.ensure_shape(noise, [None, None, self.width])
        classes = tf.ensure_shape(classes, [None, None, len(self.class_names)])
        rows = tf.TensorArray(tf.float32, tf.shape(noise)[1])
        frame = context[:, 0]
        state = tf.zeros([tf.shape(context)[0], sum(self.state_sizes)])
        for time in tf.range(1 - tf.shape(context)[1], tf.shape(noise)[1]):  # negative times read the context
            shares = classes[:, tf.clip_by_value(time, 0, tf.shape(classes)[1] - 1)]
            outputs = self.step(frame, shares, noise[:, tf.maximum(time, 0)] * tf.cast(time >= 0, tf.float32), state)
            frame = context[:, time] if time < 0 else outputs["next_frame"]
            state = outputs["next_state"]
            rows = rows.write(tf.maximum(time, 0), tf.concat([frame, outputs["contacts"]], 1) if self.feet else frame)
        return tf.split(tf.transpose(rows.stack(), [1, 0, 2]), [self.width, len(self.feet)], axis=-1)

    def generate(
        self,
        motion: Motion | Sequence[tuple[Motion, int]],
        frames: int = 300,
        temperature: float = 0.7,
        seed: int = 0,
        context: np.ndarray | None = None,
        pin_feet: bool = True,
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
        take, contacts = (values.numpy()[0] for values in self._rollout(*batch_of_one))
        if self.skeleton is None:
            return take
        poses = from_frames(take, self.up_axis, self.skeleton.size, last_pose)
        if pin_feet and self.feet:
            poses = foot_kinematics.pin_feet(self.skeleton, poses, contacts, self.feet, self.up_axis, self.fps)
        return self.skeleton.to_rows(poses)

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


def changes(frames: tf.Tensor) -> tf.Tensor:
    """Of (batch, time, ...) frames, each since the one before; zeros for the first."""
    return frames - tf.concat([frames[:, :1], frames[:, :-1]], axis=1)


def _limit(inputs: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(inputs, -INPUT_LIMIT, INPUT_LIMIT)
