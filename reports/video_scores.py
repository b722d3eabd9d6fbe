"""Scores a video model on clips: by its likelihood of the true pixels, and by the frames that it generates."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..data.stream import Examples, evaluation_stream
from ..models.layers.pixel_outputs import binary_cross_entropy
from ..models.video_pixel_network import State, VideoPixelNetwork, per_frame

Scores = dict[str, tf.Tensor]  # a value for each clip of a batch


def score_clips(
    model: VideoPixelNetwork, clips: Sequence[Any], context: int, predicted: int, batch_size: int
) -> list[dict[str, float]]:
    """Each clip's scores on the `predicted` frames after the first `context`."""
    if not clips:
        return []

    @tf.function
    def score(frames: tf.Tensor) -> Scores:
        state, future = model.state_after(frames[:, :context]), frames[:, context:]
        generated = model.frames_after(state, tf.constant(predicted), None, tf.constant(0, tf.int64))
        held = {f"last_frame_{name}": value for name, value in _likeness(frames[:, context - 1, None], future).items()}
        return _likelihood(model, state, future) | _likeness(generated, future) | held

    examples, rows = Examples(len(clips), lambda index, _: {"clip": clips[index].window(context + predicted)}), []
    for batch in evaluation_stream(examples, batch_size):
        scores = score(batch["clip"])
        rows += [{name: float(values[row]) for name, values in scores.items()} for row in range(batch_size)]
    return rows[: len(clips)]


def _likelihood(model: VideoPixelNetwork, state: State, future: tf.Tensor) -> Scores:
    batch, count = future.shape[:2]
    totals = tf.zeros([2, batch])
    for time in tf.range(count):  # a frame at a time: the softmax's logits are large
        frame = future[:, time, None]
        losses = model.pixel_output.losses(model.decode(state[0][:, None], frame), frame)
        totals += tf.stack([per_frame(pixels) for pixels in losses]) / count
        _, state = model.encode(frame, state)
    floor = per_frame(binary_cross_entropy(future, tf.cast(future, tf.float32) / 255))
    return {"loss": totals[0], "nats_per_frame": totals[1], "nats_floor": floor}


def _likeness(guess: tf.Tensor, future: tf.Tensor) -> Scores:
    guess, true = (tf.broadcast_to(tf.cast(frames, tf.float32) / 255, future.shape) for frames in (guess, future))
    similarity = tf.image.ssim(guess[..., None], true[..., None], 1.0, filter_size=min(11, *future.shape[2:]))
    return {"mse": tf.reduce_mean(tf.square(guess - true), [1, 2, 3]), "ssim": tf.reduce_mean(similarity, 1)}
