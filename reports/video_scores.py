"""Scores a video model on clips: by its likelihood of the true pixels, and by the frames that it generates."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..data.stream import Examples, evaluation_stream
from ..models.layers.pixel_outputs import cross_entropy_floor
from ..models.video_pixel_network import State, VideoPixelNetwork, sum_per_frame

Scores = dict[str, tf.Tensor]  # a value for each clip of a batch


def score_clips(
    model: VideoPixelNetwork, clips: Sequence[Any], context: int, predicted: int, batch_size: int
) -> list[dict[str, float]]:
    """Each clip's scores on the `predicted` frames after the first `context`."""
    if not clips:
        return []

    @tf.function
    def score(frames: tf.Tensor) -> Scores:
        state = model.encode_context(frames[:, :context])
        future = frames[:, context:]
        generated = model.sample_frames(state, tf.constant(predicted), None, tf.constant(0, tf.int64))
        baseline = _mse_and_ssim(frames[:, context - 1, None], future)
        scores = _likelihood(model, state, future) | _mse_and_ssim(generated, future)
        return scores | {f"last_frame_{name}": value for name, value in baseline.items()}

    examples = Examples(len(clips), lambda index, _: {"clip": clips[index].window(context + predicted)})
    rows = []
    for batch in evaluation_stream(examples, batch_size):
        scores = score(batch["clip"])
        rows += [{name: float(values[row]) for name, values in scores.items()} for row in range(batch_size)]
    return rows[: len(clips)]  # the last batch is padded


def _likelihood(model: VideoPixelNetwork, state: State, future: tf.Tensor) -> Scores:
    batch, count = future.shape[:2]
    means = tf.zeros([2, batch])
    for time in tf.range(count):  # a frame at a time: the softmax's logits are large
        frame = future[:, time, None]
        losses, nats = model.pixel_output.losses(model.decode(state.output[:, None], frame), frame)
        means += tf.stack([sum_per_frame(losses), sum_per_frame(nats)]) / count
        _, state = model.encode(frame, state)
    return {"loss": means[0], "nats_per_frame": means[1], "nats_floor": sum_per_frame(cross_entropy_floor(future))}


def _mse_and_ssim(predicted: tf.Tensor, future: tf.Tensor) -> Scores:
    predicted = tf.broadcast_to(tf.cast(predicted, tf.float32) / 255, future.shape)
    true = tf.cast(future, tf.float32) / 255
    ssim = tf.image.ssim(predicted[..., None], true[..., None], 1.0, filter_size=min(11, *future.shape[2:]))
    return {"mse": tf.reduce_mean(tf.square(predicted - true), [1, 2, 3]), "ssim": tf.reduce_mean(ssim, 1)}
