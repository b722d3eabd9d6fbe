import keras
import numpy as np
import pytest
from backends import array, tensor
from keras import ops

from reprise.configs.video_pixel import VideoConfig
from reprise.models.backends import backend
from reprise.models.layers.extrapolation import extrapolate
from reprise.models.layers.pixel_decoder import Context
from reprise.models.layers.pixel_outputs import Logistics, Softmax
from reprise.models.layers.wavefront import sample_frame
from reprise.models.video_pixel_network import VideoPixelNetwork
from reprise.tasks.video_pixel import VideoPrediction


def network(output="softmax", **arguments):
    keras.utils.set_random_seed(0)
    model = VideoPixelNetwork((4, 5), 4, (2,), 3, 2, output, 2, 1, **arguments)
    if arguments.get("coarse_path"):  # its head starts at zero, and would hide the LSTM
        kernel = model.encoder.forecaster.head.kernel
        kernel.assign(keras.random.normal(kernel.shape))
    return model


either_encoder = pytest.mark.parametrize("coarse_path", [False, True])


def clips(*shape):
    return np.random.RandomState(0).randint(0, 256, shape, np.uint8)


def sample_naively(model, context, frames, temperature=0.0, seed=0):
    """One pass of the whole decoder for each pixel and colour."""
    decode = backend.compile_for_inference(model, model.decoder.logits)
    encode = backend.compile_for_inference(model, lambda levels: model.encoder.run(levels)[1].context)
    batch, given, height, width = context.shape[:4]
    video = np.zeros((batch, given + frames, height, width, model.colours), np.uint8)
    video[:, :given] = context.reshape(video[:, :given].shape)
    for number, time in enumerate(range(given, given + frames)):
        known = encode(video[:, :time])
        noise = model.pixel_output.noise(video[:, 0].shape, backend.random_key(seed), number)
        for place in np.ndindex(video.shape[2:]):
            logits = decode(known, video[:, time])[:, *place]
            expected = None if known.forecast is None else known.forecast[:, *place]
            video[:, time, *place] = array(
                model.decoder.choose(logits, expected, temperature or None, noise[:, *place])
            )
    return video[:, given:].reshape(batch, frames, *context.shape[2:])


def cross_entropies(levels, logits):
    return array(ops.sparse_categorical_crossentropy(tensor(np.int32(levels)), logits, from_logits=True))


@either_encoder
def test_a_pixel_depends_on_earlier_pixels_and_frames_and_on_nothing_else(coarse_path):
    model = network(coarse_path=coarse_path)
    clip = clips(1, 3, 4, 5)
    altered = np.repeat(clip, 61, axis=0)
    altered.reshape(61, 60)[np.arange(60), np.arange(60)] ^= 128  # row n differs in pixel n, and the last in none
    logits = array(model(altered)).reshape(61, 40, -1)
    sways = np.abs(logits[:60] - logits[60]).max(axis=-1) > 1e-5  # (changed pixel, predicted pixel)
    changed, predicted = np.indices(sways.shape)
    assert not sways[changed >= predicted + 20].any()
    assert sways[:20, 20:].any(axis=0).all()
    assert sways[(changed == predicted + 19) & (predicted % 5 > 0)].all()


@either_encoder
def test_a_colour_depends_on_those_before_it_and_on_no_later_one(coarse_path):
    altered = np.repeat(clips(1, 2, 2, 2, 3), 13, axis=0)
    altered.reshape(13, 24)[np.arange(12), 12 + np.arange(12)] ^= 128
    logits = array(network(color=True, coarse_path=coarse_path)(altered)).reshape(13, 12, -1)
    sways = np.abs(logits[:12] - logits[12]).max(axis=-1) > 1e-5
    np.testing.assert_array_equal(sways, np.triu(np.ones((12, 12)), 1))


def test_pixels_with_no_data_are_left_out_of_the_loss():
    model = network(value_range=(0, 510))
    levels = clips(1, 3, 4, 5)
    levels[:, :, 1, 2] = 0
    values = 2 * np.float32(levels)
    values[:, :, 1, 2] = np.nan
    losses = cross_entropies(levels[0, 2], model(levels)[0, 1])
    loss = model.mean_scores([{"clip": values, "weight": np.ones(1, np.float32)}])["loss"]
    assert loss == pytest.approx(losses.sum() - losses[1, 2], rel=1e-5)


@pytest.mark.parametrize(
    ("output", "shape", "temperature", "coarse_path"),
    [
        ("softmax", (2, 2, 5, 4), 0, False),
        ("softmax", (2, 2, 3, 9), 0.8, True),
        ("sigmoid", (1, 3, 6, 1), 0, True),
        ("sigmoid", (2, 1, 4, 5), 1, False),
        ("logistics", (2, 2, 3, 4, 3), 0.8, True),
        ("logistics", (1, 2, 3, 9), 0, True),
    ],
)
def test_the_wavefront_sampler_matches_pixel_by_pixel(output, shape, temperature, coarse_path):
    model = network(output, color=len(shape) == 5, coarse_path=coarse_path, crop=True)  # which scales no frame
    frames = model.sample(clips(*shape), 2, temperature, seed=3)
    np.testing.assert_array_equal(frames, sample_naively(model, clips(*shape), 2, temperature, seed=3))
    assert len(np.unique(frames)) > 4
    if temperature:
        assert not np.array_equal(frames, model.sample(clips(*shape), 2, temperature, seed=4))


def test_the_sampler_works_at_the_papers_size():
    model = VideoPixelNetwork(
        **VideoPrediction(VideoConfig(preset="paper", pixel_output="sigmoid")).model_arguments(None, None)
    )
    context = Context(keras.random.normal([2, 3, 4, 256], seed=1), None)
    frame = sample_frame(model.decoder, context, None, None)
    expected = 255 * ops.sigmoid(model.decoder.logits(context, frame)[..., 0])
    np.testing.assert_allclose(array(frame), array(expected), atol=0.51)


def test_at_temperature_zero_a_pixel_takes_the_first_of_its_likeliest_values():
    logits = np.float32(clips(50, 256))
    np.testing.assert_array_equal(Softmax.choose(tensor(logits), None, None), logits.argmax(axis=-1))


def test_random_pixels_follow_the_softmax():
    logits = np.full(256, -30, np.float32)
    logits[[3, 4, 200]] = np.log([0.2, 0.3, 0.5]) / 2
    drawn = Softmax.choose(tensor(np.tile(logits, (20_000, 1))), 0.5, Softmax.noise([20_000], backend.random_key(1), 2))
    np.testing.assert_allclose(np.bincount(np.int32(array(drawn)))[[3, 4, 200]] / 20_000, [0.2, 0.3, 0.5], atol=0.01)


def test_training_from_the_warm_state_scores_the_frames_after_the_context():
    model = network()
    clip = clips(2, 4, 4, 5)
    losses = model.score({"clip": tensor(clip), "weight": ops.ones(2)}, training=False).losses
    np.testing.assert_allclose(array(losses), cross_entropies(clip[:, 2:], model(clip)[:, 1:]).sum((1, 2, 3)) / 2, 1e-5)


def test_frames_that_only_fill_a_short_clip_count_for_nothing():
    model = network(coarse_path=True, free_steps=3)
    clip = np.repeat(clips(1, 6, 4, 5), 4, axis=0)
    clip[[1, 3], 4:] ^= 128
    batch = {"clip": tensor(clip), "length": tensor([4, 4, 6, 6]), "weight": ops.ones(4)}
    losses = array(model.score(batch, training=False).losses)
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)
    assert losses[2] != pytest.approx(losses[3], rel=1e-4)


def test_the_logistics_are_a_distribution_with_the_mean_and_the_draws_that_it_states():
    logits = np.float32([0, 1, -1, 0.5, 20, 31, 1, 0, 0])
    losses, nats = map(array, Logistics.losses(tensor(np.tile(logits, (256, 1))), ops.arange(256)))
    probabilities = np.exp(-losses)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert 255 * np.exp(-nats[255]) == pytest.approx(probabilities @ np.arange(256), abs=0.1)
    drawn = Logistics.choose(
        tensor(np.tile(logits, (50_000, 1))), 1.0, Logistics.noise([50_000], backend.random_key(1), 2)
    )
    np.testing.assert_allclose(np.bincount(np.int32(array(drawn))).cumsum() / 50_000, probabilities.cumsum(), atol=0.01)
    assert Logistics.choose(tensor(logits[None]), None, None) == 160


def test_block_matching_carries_each_shape_on_its_own_way():
    video = np.zeros((3, 1, 23, 50), np.uint8)
    shape = clips(6, 5)
    for time, frame in enumerate(video):
        frame[0, 2 + 3 * time :, 9 - 2 * time :][:6, :5] = shape
        frame[0, 12 - time :, 36 + time :][:5, :6] = shape.T
    for divisors in ([1], [1, 2, 3]):
        before, now, after = video[..., None] // np.uint8(divisors)
        np.testing.assert_allclose(array(extrapolate(tensor(now), tensor(before), 3)), after, atol=0.5)


def test_only_a_sigmoid_without_a_forecast_takes_a_faint_pixel_for_black():
    clip = np.zeros((3, 2, 4, 5), np.uint8)
    clip[:, 1, 0, 0] = 0, 3, 30
    for output, coarse_path, sees_faint in (
        ("softmax", False, True),
        ("sigmoid", False, False),
        ("sigmoid", True, True),
    ):
        black, faint, grey = array(network(output, coarse_path=coarse_path)(clip))
        assert (not np.allclose(black, faint, atol=1e-5)) == sees_faint
        assert not np.allclose(black, grey, atol=1e-5)
