"""Times one 64x64 frame from the wavefront sampler, beside the loop that runs the whole decoder for each pixel.

Both are compiled beforehand, and start from the same context. The model is the default preset with its
first random weights, whose frames are far from blank. In colour the plain loop runs the decoder three times a pixel.
"""

import json
import math
import statistics
import time

import numpy as np

from reprise.runner.startup import load_backend

load_backend("tensorflow")

import keras
import tensorflow as tf

from reprise.configs import VideoConfig
from reprise.data.video.bouncing import bouncing_clip, shapes
from reprise.models.layers.wavefront import sample_frame
from reprise.tasks.video_pixel import VideoPrediction


def pixel_by_pixel(model, jit_compile):
    """The plain sampler as one graph, with no Python between pixels. It stops after `count` values."""

    @tf.function(jit_compile=jit_compile)
    def sample(context, temperature, noise, count):
        shape = context.forecast.shape
        values = tf.zeros(math.prod(shape), tf.uint8)
        noise = tf.reshape(noise, [len(values), 1, -1])
        forecast = tf.reshape(context.forecast, [-1, 1])
        for index in tf.range(count):
            logits = tf.reshape(model.decoder.logits(context, tf.reshape(values, shape)), [len(values), 1, -1])
            chosen = model.decoder.choose(logits[index], forecast[index], temperature, noise[index])
            values = tf.tensor_scatter_nd_update(values, [[index]], tf.cast(chosen, tf.uint8))
        return tf.reshape(values, shape)

    return sample


def timed(function, *arguments, times=1):
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        result = function(*arguments).numpy()
        seconds.append(time.perf_counter() - began)
    return result, statistics.median(seconds)


def compare(pixel_output, noise_scale, color=False):
    keras.utils.set_random_seed(0)
    task = VideoPrediction(VideoConfig(pixel_output=pixel_output, color=color))
    model = task.model_class(**task.model_arguments(None, None))
    planes = [bouncing_clip(shapes(24), 10, model.frame_size, np.random.RandomState(seed)) for seed in range(3)]
    clip = np.stack(planes, axis=-1) if color else planes[0]
    context = model.state_after(model.to_levels(clip[None])[0]).context
    pixels = clip[0].size
    temperature = tf.constant(noise_scale) if noise_scale else None
    key = tf.constant(0, tf.int64)
    noise = model.frame_noise(context, key, 0)

    loops = {jit_compile: pixel_by_pixel(model, jit_compile) for jit_compile in (False, True)}
    trials = {xla: timed(loop, context, temperature, noise, tf.constant(32), times=3)[1] for xla, loop in loops.items()}
    xla = min(trials, key=trials.get)  # the plain sampler gets whichever is faster for it

    @tf.function(autograph=False)
    def wavefront(context, temperature, key):
        return sample_frame(
            model.decoder, context, temperature, model.frame_noise(context, key, 0) if noise_scale else None
        )

    timed(wavefront, context, temperature, key, times=5)
    slow_frame, slow = timed(loops[xla], context, temperature, noise, tf.constant(pixels))
    fast_frame, fast = timed(wavefront, context, temperature, key, times=200)
    levels = len(np.unique(fast_frame))
    print(
        f"{pixel_output}{' in colour' * color}, temperature {noise_scale}: {slow:.1f} s a frame pixel by pixel "
        f"(XLA: {xla}), {1000 * fast:.2f} ms by wavefront; {np.count_nonzero(slow_frame != fast_frame)} "
        f"values differ, of {levels} levels"
    )
    same = bool(np.array_equal(slow_frame, fast_frame)) and levels > 1
    return {"speedup": round(slow / fast), "same_pixels": same, "passes": round(fast / slow * pixels, 2)}


if __name__ == "__main__":
    default = compare("logistics", 0.0)
    others = {"softmax_at_random": compare("softmax", 1.0), "sigmoid": compare("sigmoid", 0.0)}
    others["color"] = compare("logistics", 0.0, color=True)
    print(json.dumps(default | others))
