import keras
import numpy as np
from backends import array, tensor, value_and_gradient
from keras import ops

from reprise.models.layers.block_motion import cut_patches, warp
from reprise.models.layers.forecaster import Forecaster, forecast_errors
from reprise.models.layers.tuning import stock_layers

RNG = np.random.RandomState(0)


def test_untrained_it_carries_each_clips_shape_on_its_own_way():
    video = np.zeros((2, 3, 27, 30, 3), np.float32)
    shape = RNG.rand(3, 3, 3)
    for time in range(3):
        video[0, time, 9 + time :, 14 - 2 * time :][:3, :3] = shape
        video[1, time, 14 - 2 * time :, 13:][:3, :3] = shape
    forecaster = Forecaster(4, 3, 2)
    forecasts, _ = forecaster.run(tensor(video[:, :2]), None)
    sharp = forecaster.sharp_warps(tensor(video[:, 1]), forecasts.shifts[:, 1])
    np.testing.assert_allclose(array(sharp), np.tile(video[:, 2], 2), atol=1e-6)
    assert np.square(array(forecasts.frame[:, 1]) - video[:, 2]).sum() < 0.2 * np.square(video[:, 2]).sum()


def test_a_free_run_is_given_its_own_clipped_forecasts():
    keras.utils.set_random_seed(0)
    forecaster = Forecaster(4, 1, 1)
    forecaster.head.kernel.assign(RNG.randn(*forecaster.head.kernel.shape))
    frames = np.float32(RNG.rand(1, 2, 8, 9, 1))
    free = array(forecaster.run(tensor(frames), None, free_steps=1)[0].frame)
    fed_back = np.concatenate([frames, free[:, 1:2].clip(0, 1)], axis=1)
    np.testing.assert_allclose(free, array(forecaster.run(tensor(fed_back), None)[0].frame), atol=1e-5)


def test_the_warps_gradient_is_the_one_that_differentiation_gives():
    patches = cut_patches(np.float32(RNG.rand(2, 8, 4, 3)), 1)
    shifts = np.float32(RNG.rand(2, 2, 3, 4))
    tuned = value_and_gradient(lambda x: ops.sin(warp(patches, x)), shifts)
    with stock_layers():
        for found, expected in zip(tuned, value_and_gradient(lambda x: ops.sin(warp(patches, x)), shifts), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_forecast_that_clipping_makes_right_has_no_error():
    errors = forecast_errors(*tensor(np.float32([[-1, -1, 2, 2, 0.5], [0, 0.5, 1, 0, 0]])))
    assert array(errors).tolist() == [0, 2.25, 0, 4, 0.25]
