from pathlib import Path

import numpy as np
import pytest
from samples import write

from reprise.data.images import features
from reprise.data.images.features import Extractor, cached_features
from reprise.data.images.photographs import View, are_photographs, fixed_views

NOISE = np.random.RandomState(0).randint(0, 256, (120, 120, 3), np.uint8)


def test_a_view_shrinks_moves_and_changes_the_colours():
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[:, :20] = 100
    view = View((0.5, 0, 1, 0.5), colour=(1.2, 1, 1)).of(pixels)
    assert view.shape == pixels.shape
    assert (view[:, :27] == 120).all()
    assert (view[:, 33:] == 0).all()


def test_the_first_view_is_the_image_and_the_others_differ_but_repeat():
    np.testing.assert_array_equal(fixed_views(NOISE, 3, 0)[0].of(NOISE), NOISE)
    views = [view for pixels in NOISE[:20] for seed in (0, 1) for view in fixed_views(pixels, 3, seed)[1:]]
    assert len({view.box for view in views}) == len(views)
    assert views[0] == fixed_views(NOISE[0].copy(), 2, 0)[1]


def test_every_view_has_what_lies_in_the_corners_on_its_own_side():
    pixels = np.zeros((40, 40, 3), np.uint8)
    pixels[2:6, 2:6, 0] = pixels[-6:-2, -6:-2, 2] = 255
    for one in fixed_views(pixels, 30, 0):
        view = one.of(pixels)
        assert view.shape == pixels.shape
        assert min(view[:20, :20, 0].max(), view[20:, 20:, 2].max()) > 100


@pytest.mark.parametrize(
    ("pixels", "expected"), [(NOISE, True), (NOISE[:32, :32], False), (NOISE[..., 0], False), (NOISE // 128, False)]
)
def test_photographs_are_large_and_rich_in_colours(pixels, expected):
    assert are_photographs([write("0.png", pixels)]) == expected
    assert not are_photographs([Path("missing.png")])


def test_features_are_computed_once_for_each_view_and_an_interruption_loses_one_chunk(monkeypatch):
    monkeypatch.setattr(features, "CHUNK_VIEWS", 10)
    monkeypatch.setattr(features, "BATCH_VIEWS", 1)
    views = [(row.reshape(-1, 3)[:4].reshape(2, 2, 3), View()) for row in NOISE[:25]]
    seen = []

    def computed_for(views, network="means", limit=np.inf):
        def means(images):
            if len(seen) >= limit:
                raise KeyboardInterrupt
            seen.extend(images)
            return images.mean(axis=(1, 2))

        seen.clear()
        found = cached_features(views, Extractor(network, means), "cache")
        np.testing.assert_array_equal(found, [view.of(pixels).mean(axis=(0, 1)) for pixels, view in views])
        return len(seen)

    with pytest.raises(KeyboardInterrupt):
        computed_for(views, limit=18)
    assert computed_for(views) == 15
    assert computed_for([*views[:3:-1], views[0], views[0]]) == 0
    assert computed_for([(views[0][0], View(colour=(1.1, 1, 1))), *views]) == 1
    for path in Path("cache").rglob("*.npz"):
        path.write_bytes(path.read_bytes()[:-30])
    assert computed_for(views) == 25
    assert computed_for(views, "another network") == 25
