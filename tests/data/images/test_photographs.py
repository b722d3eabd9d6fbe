import numpy as np
import pytest
from samples import write

from reprise.data.images import features
from reprise.data.images.features import Extractor, cached_features
from reprise.data.images.photographs import View, are_photographs, nth_view

NOISE = np.random.RandomState(0).randint(0, 256, (120, 120, 3), np.uint8)


def test_a_view_shrinks_moves_and_changes_the_colours():
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[:, :20] = 100
    view = View((0.5, 0, 1, 0.5), colour=(1.2, 1, 1)).of(pixels)
    assert view.shape == pixels.shape
    assert (view[:, :27] == 120).all()
    assert (view[:, 33:] == 0).all()


def test_the_first_view_is_the_image_and_the_others_differ_but_repeat():
    np.testing.assert_array_equal(nth_view(0, 3, 0).of(NOISE), NOISE)
    views = [nth_view(number, index, seed) for number in (1, 2) for index in range(20) for seed in (0, 1)]
    assert len({view.box for view in views}) == len(views)
    assert views[0] == nth_view(1, 0, 0)


def test_every_view_has_what_lies_in_the_corners_on_its_own_side():
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[2:6, 2:6, 0] = pixels[-6:-2, -6:-2, 2] = 255
    for number in range(30):
        view = nth_view(number, 0, 0).of(pixels)
        assert view.shape == pixels.shape
        assert min(view[:20, :20, 0].max(), view[20:, 20:, 2].max()) > 100


@pytest.mark.parametrize(
    ("pixels", "expected"), [(NOISE, True), (NOISE[:32, :32], False), (NOISE[..., 0], False), (NOISE // 128, False)]
)
def test_photographs_are_large_and_rich_in_colours(pixels, expected):
    assert are_photographs([str(write("0.png", pixels))]) == expected
    assert not are_photographs(["train image 1"])


def test_features_are_computed_once_and_an_interruption_loses_one_chunk(monkeypatch):
    monkeypatch.setattr(features, "CHUNK_VIEWS", 10)
    views = [(row.reshape(-1, 3)[:4].reshape(2, 2, 3), View()) for row in NOISE[:25]]
    expected = np.array([pixels.mean(axis=(0, 1)) for pixels, _ in views], np.float32)
    seen = []

    def means(images, limit=np.inf):
        if len(seen) >= limit:
            raise KeyboardInterrupt
        seen.extend(images)
        return images.mean(axis=(1, 2))

    with pytest.raises(KeyboardInterrupt):
        cached_features(views, Extractor("means", lambda images: means(images, 18)), "cache")
    for _ in range(2):
        np.testing.assert_array_equal(cached_features(views, Extractor("means", means), "cache"), expected)
        assert len(seen) == 18 + 15

    views[24] = (views[24][0], View(colour=(1.1, 1, 1)))
    views[0] = views[1]
    cached_features(views, Extractor("means", means), "cache")
    assert len(seen) == 33 + 15
    cached_features(views, Extractor("another network", means), "cache")
    assert len(seen) == 48 + 25
