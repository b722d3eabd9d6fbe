import numpy as np
import pytest

from reprise.models.layers.value_scale import ValueScale, fit_value_scale, values_to_frame

RANDOM = np.random.RandomState(0).rand(5000).astype(np.float32)


def round_trip(values):
    scale = fit_value_scale([values], "auto", ())
    return scale.to_values(scale.to_levels(values)).numpy()


def test_drizzle_and_a_rare_downpour_both_keep_their_detail():
    rain = np.concatenate([np.zeros(50_000), 0.2 + RANDOM, [35, 40]]).astype(np.float32)
    np.testing.assert_allclose(round_trip(rain), rain, rtol=0.03)


@pytest.mark.parametrize("values", [270 + 20 * RANDOM, 4000 * RANDOM - 2000, 1e-9 * RANDOM])
def test_evenly_spread_values_come_back_within_half_a_level(values):
    assert np.abs(round_trip(values) - values).max() < np.ptp(values) / 400


@pytest.mark.parametrize("white", [1, 255])
def test_pictures_saved_as_floats_keep_their_levels(white):
    levels = np.arange(3, 250)
    values = np.float32(levels * white / 255)
    np.testing.assert_array_equal(fit_value_scale([values], "auto", ()).to_levels(values), levels)


def test_values_beyond_the_scale_take_its_ends():
    levels = ValueScale(10, 20, log=True).to_levels(np.float32([-1e30, np.nan, 1e30]))
    assert levels.numpy().tolist() == [0, 0, 255]


def test_resizing_keeps_no_data_out_of_its_neighbours():
    image = np.full((1, 16, 32, 1), 7, np.float32)
    image[:, :8, :16] = np.nan
    image[:, 13, 21] = np.nan
    expected = np.full((4, 4), 7.0)
    expected[:2, :2] = np.nan
    np.testing.assert_allclose(values_to_frame(image, 4, 4)[0, ..., 0], expected, rtol=1e-6)
