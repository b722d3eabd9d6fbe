import keras
import numpy as np
import pytest
import tensorflow as tf

from reprise.configs.video_pixel import VideoConfig
from reprise.models.layers.extrapolation import extrapolate
from reprise.models.layers.pixel_outputs import Softmax
from reprise.models.video_pixel_network import VideoPixelNetwork
from reprise.tasks.video_pixel import VideoPrediction


def network(output="softmax", **arguments):
    keras.utils.set_random_seed(0)
    return VideoPixelNetwork((4, 5), 4, (2,), 3, 2, output, 2, 1, **arguments)


def clips(*shape):
    return np.random.RandomState(0).randint(0, 256, shape, np.uint8)


def sample_naively(model, context, frames, temperature=0.0, seed=0):
    """One pass of the whole decoder for each pixel and colour."""
    decode = tf.function(model.decode, autograph=False)
    video = np.pad(context, [(0, 0), (0, frames), (0, 0), (0, 0), (0, 0)][: context.ndim])
    for number, time in enumerate(range(context.shape[1], video.shape[1])):
        memory = model.encode(tf.constant(video[:, :time]))[0][:, -1:]
        noise = model.pixel_output.noise(video[:, 0].shape, tf.constant([seed, number], tf.int64))
        for place in np.ndindex(video.shape[2:]):
            logits = decode(memory, video[:, time, None])[:, 0, *place]
            video[:, time, *place] = model.pixel_output.choose(logits, temperature or None, noise[:, *place])
    return video[:, context.shape[1] :]


def test_a_pixel_depends_on_earlier_pixels_and_frames_and_on_nothing_else():
    model = network()
    clip = clips(1, 3, 4, 5)
    altered = np.repeat(clip, 61, axis=0)
    altered.reshape(61, 60)[np.arange(60), np.arange(60)] ^= 128  # row n differs in pixel n, and the last in none
    logits = model(altered).numpy().reshape(61, 40, -1)
    sways = np.abs(logits[:60] - logits[60]).max(axis=-1) > 1e-5  # (changed pixel, predicted pixel)
    changed, predicted = np.indices(sways.shape)
    assert not sways[changed >= predicted + 20].any()
    assert sways[:20, 20:].any(axis=0).all()
    assert sways[(changed == predicted + 19) & (predicted % 5 > 0)].all()


def test_a_colour_depends_on_those_before_it_and_on_no_later_one():
    altered = np.repeat(clips(1, 2, 2, 2, 3), 13, axis=0)
    altered.reshape(13, 24)[np.arange(12), 12 + np.arange(12)] ^= 128
    logits = network(color=True)(altered).numpy().reshape(13, 12, -1)
    sways = np.abs(logits[:12] - logits[12]).max(axis=-1) > 1e-5
    np.testing.assert_array_equal(sways, np.triu(np.ones((12, 12)), 1))


def test_pixels_with_no_data_are_left_out_of_the_loss():
    model = network(value_range=(0, 510))
    levels = clips(1, 3, 4, 5)
    levels[:, :, 1, 2] = 0
    values = 2 * np.float32(levels)
    values[:, :, 1, 2] = np.nan
    losses = tf.nn.sparse_softmax_cross_entropy_with_logits(np.int32(levels[0, 2]), model(levels)[0, 1]).numpy()
    loss = model.test_step({"clip": tf.constant(values), "weight": tf.ones(1)})["loss"]
    assert float(loss) == pytest.approx(losses.sum() - losses[1, 2], rel=1e-5)


@pytest.mark.parametrize(
    ("output", "shape", "temperature"),
    [
        ("softmax", (2, 2, 5, 4), 0),
        ("softmax", (2, 2, 3, 9), 0.8),
        ("sigmoid", (1, 3, 6, 1), 0),
        ("sigmoid", (2, 1, 4, 5), 1),
        ("softmax", (2, 2, 3, 4, 3), 0.8),
    ],
)
def test_the_wavefront_sampler_matches_pixel_by_pixel(output, shape, temperature):
    model = network(output, color=len(shape) == 5)
    frames = model.sample(clips(*shape), 2, temperature, seed=3)
    np.testing.assert_array_equal(frames, sample_naively(model, clips(*shape), 2, temperature, seed=3))
    assert len(np.unique(frames)) > 4
    if temperature:
        assert not np.array_equal(frames, model.sample(clips(*shape), 2, temperature, seed=4))


def test_the_sampler_works_at_the_papers_size():
    model = VideoPixelNetwork(
        **VideoPrediction(VideoConfig(preset="paper", pixel_output="sigmoid")).model_arguments(None, None)
    )
    context = tf.random.stateless_normal([2, 3, 4, 256], [1, 2])
    frame = model.sample_next_frame(context, None, None)
    expected = 255 * tf.sigmoid(model.decode(context[:, None], frame[:, None])[:, 0, ..., 0])
    np.testing.assert_allclose(frame, expected, atol=0.51)


def test_at_temperature_zero_a_pixel_takes_the_first_of_its_likeliest_values():
    logits = np.float32(clips(50, 256))
    np.testing.assert_array_equal(Softmax.choose(logits, None, None), logits.argmax(axis=-1))


def test_random_pixels_follow_the_softmax():
    logits = np.full(256, -30, np.float32)
    logits[[3, 4, 200]] = np.log([0.2, 0.3, 0.5]) / 2
    drawn = Softmax.choose(np.tile(logits, (20_000, 1)), 0.5, Softmax.noise([20_000], tf.constant([1, 2], tf.int64)))
    np.testing.assert_allclose(np.bincount(np.int32(drawn))[[3, 4, 200]] / 20_000, [0.2, 0.3, 0.5], atol=0.01)


def test_training_from_the_warm_state_scores_the_frames_after_the_context():
    model = network()
    clip = tf.constant(clips(2, 4, 4, 5))
    expected = tf.nn.sparse_softmax_cross_entropy_with_logits(tf.cast(clip[:, 2:], tf.int32), model(clip)[:, 1:])
    np.testing.assert_allclose(
        model.score(clip, model.burn_in(clip))[0], tf.reduce_sum(expected, [1, 2, 3]) / 2, rtol=1e-5
    )


def test_block_matching_carries_each_shape_on_its_own_way():
    video = np.zeros((3, 1, 23, 50), np.uint8)
    shape = clips(6, 5)
    for time, frame in enumerate(video):
        frame[0, 2 + 3 * time :, 9 - 2 * time :][:6, :5] = shape
        frame[0, 12 - time :, 36 + time :][:5, :6] = shape.T
    np.testing.assert_allclose(extrapolate(video[1], video[0], 3), video[2], atol=0.5)
    coloured = video[..., None] // np.uint8([1, 2, 3])
    np.testing.assert_allclose(extrapolate(coloured[1], coloured[0], 3), coloured[2], atol=0.5)


def test_only_the_softmax_tells_a_faint_pixel_from_black():
    clip = np.zeros((3, 2, 4, 5), np.uint8)
    clip[:, 1, 0, 0] = 0, 3, 30
    for output, sees_faint in (("softmax", True), ("sigmoid", False)):
        black, faint, grey = network(output)(clip).numpy()
        assert (not np.allclose(black, faint, atol=1e-5)) == sees_faint
        assert not np.allclose(black, grey, atol=1e-5)
