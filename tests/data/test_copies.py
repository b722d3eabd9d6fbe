"""Near-copies stay in one split, and pictures that are only alike do not."""

import dataclasses
from pathlib import Path

import numpy as np
import scipy.ndimage
from PIL import Image
from samples import split, write

from reprise.data.files import ReadOptions
from reprise.data.images.labelled import read_labelled_images
from reprise.data.images.squares import SquareFormat
from reprise.data.motion.bvh import write_bvh
from reprise.data.motion.clips import read_motion_clips
from reprise.data.motion.demo import GAITS, perform, stick_figure
from reprise.data.motion.mirroring import find_mirror
from reprise.data.video.clips import read_clips
from reprise.models.layers.scaling import resize_squares


def smooth(shape, sigma, seed):
    values = scipy.ndimage.gaussian_filter(np.random.RandomState(seed).normal(size=shape), sigma)
    return (128 + 40 * values / values.std()).clip(0, 255).astype(np.uint8)


def images():
    return read_labelled_images(Path("data"), SquareFormat(32, resize_squares), ReadOptions())


def originals(corpus):
    """For each split, the names of its files up to the first dash."""
    splits = split(corpus, 0.2, 0.2).values()
    return [{Path(item.name).stem.partition("-")[0] for item in items} for items in splits]


def assert_whole_originals_are_held_out(corpus, count):
    splits = originals(corpus)
    assert all(splits)
    assert sum(map(len, splits)) == count


def test_a_picture_saved_again_or_scaled():
    for number in range(20):
        image = Image.fromarray(smooth((32, 32), 3, number))
        image.save(write(f"data/{number % 2}/p{number}-a.png", b""))
        image.save(write(f"data/{number % 2}/again/p{number}-b.jpg", b""), quality=60)
        image.resize((21, 21)).save(write(f"data/{number % 2}/small/p{number}-c.png", b""))
    assert_whole_originals_are_held_out(images(), 20)


def test_the_slices_of_a_stack():
    for number in range(10):
        for depth, pixels in enumerate(smooth((8, 32, 32), 3, number)):
            write(f"data/{number % 2}/s{number}-{depth}.png", pixels)
    assert_whole_originals_are_held_out(images(), 10)


def test_pictures_that_are_only_alike_are_split_as_usual():
    for number in range(100):
        write(
            f"data/{number % 2}/{number}.png",
            smooth((32, 32), 4, number % 2) // 2 + smooth((32, 32), 2, 9 + number) // 8,
        )
    assert [len(items) for items in split(images(), 0.2, 0.2).values()] == [60, 20, 20]


def test_copies_in_the_owners_parts_are_counted_and_left_there(log):
    for number in range(12):
        write(f"data/train/{number % 2}/{number}.png", smooth((32, 32), 3, number))
        write(f"data/test/{number % 2}/{number}.jpg", smooth((32, 32), 3, number if number < 3 else 100 + number))
    assert len(split(images())["test"]) == 12
    assert "3 of the data's own validation and test examples have near-copies" in log.text


def test_videos_that_share_frames_or_mirror_each_other():
    Path("data").mkdir()
    scene = smooth((16, 16), 2, 99) // 2  # from one fixed camera
    for number in range(6):
        frames = scene + smooth((16, 16, 16), (1, 2, 2), number) // 8
        for name, clip in {"a": frames[:10], "b": frames[6:], "c": frames[:10, :, ::-1]}.items():
            np.save(f"data/v{number}-{name}.npy", clip)
    assert_whole_originals_are_held_out(read_clips(Path("data"), (16, 16), None, 3, "auto", ReadOptions()), 6)


def test_motions_that_share_frames_or_mirror_each_other():
    figure = stick_figure()
    for number in range(5):
        gait = dataclasses.replace(GAITS["walk"], swing=15 + 4 * number)
        rows = perform(gait, 1, np.random.RandomState(number))
        mirrored = figure.to_rows(find_mirror(figure, 1).of_poses(figure.to_poses(rows[:40])))
        for name, clip in {"a": rows[:40], "b": rows[25:], "c": mirrored}.items():
            write_bvh(Path(f"data/walk/m{number}-{name}.bvh"), figure, clip, 60)
    assert_whole_originals_are_held_out(read_motion_clips(Path("data"), 30, ReadOptions()), 5)
