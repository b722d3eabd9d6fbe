"""Values, axes, names and timestamps, as instruments and cameras write them."""

from fractions import Fraction
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from samples import write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.video.clips import VideoOptions, read_clips

ROWS, COLUMNS = np.mgrid[:16, :16]


def blobs(count=8, row=8):
    return np.float32([np.exp(-((COLUMNS - 3 - 0.9 * time) ** 2 + (ROWS - row) ** 2) / 20) for time in range(count)])


BYTES = np.uint8(255 * blobs())
DEEP = np.uint16(800 * blobs())


def clips(root="data", order="auto", size=(16, 16), **video):
    return read_clips(Path(root), size, None, 2, order, ReadOptions(), VideoOptions(**video)).items


def read(*arguments, **video):
    return [np.asarray(clip.frames) for clip in clips(*arguments, **video)]


@pytest.fixture(autouse=True)
def data_folder(in_own_folder):
    Path("data").mkdir()


@pytest.mark.parametrize(
    ("suffix", "frames", "save"),
    [
        ("png", DEEP, write),
        ("pgm", DEEP, write),
        ("gif", BYTES, write),
        ("tif", blobs() * np.arange(8, dtype=np.float32)[:, None, None], write),
        ("tif", np.int16(DEEP) - 400, lambda path, frame: tifffile.imwrite(path, frame, compression="lzw")),
        ("tiff", np.float64(blobs()), tifffile.imwrite),
        ("npy", blobs(), np.save),
        (
            "png",
            np.stack([DEEP, DEEP // 2, DEEP * 9], -1),
            lambda path, frame: write(path, imagecodecs.png_encode(frame)),
        ),
    ],
)
def test_files_of_a_frame_each_keep_their_values(suffix, frames, save):
    for time, frame in enumerate(frames):
        save(f"data/{time}.{suffix}", frame)
    np.testing.assert_array_equal(read(color=frames.ndim == 4), [frames])


def save_pages(path, frames, mode=None):
    first, *others = [Image.fromarray(frame).convert(mode) for frame in frames]
    first.save(path, save_all=True, append_images=others, lossless=True)


def append_pages(path, frames):
    for frame in frames:
        tifffile.imwrite(path, frame, append=True)


@pytest.mark.parametrize(
    ("name", "frames", "save"),
    [
        ("a.tif", DEEP, save_pages),
        ("a.tif", BYTES, lambda path, frames: save_pages(path, frames, "P")),
        ("a.tif", DEEP, append_pages),
        ("a.tif", DEEP, lambda path, frames: tifffile.imwrite(path, frames, imagej=True, truncate=True)),
        ("a.ome.tif", blobs(), lambda path, frames: tifffile.imwrite(path, frames, metadata={"axes": "TYX"})),
        ("a.tif", DEEP, lambda path, frames: tifffile.imwrite(path, frames, planarconfig="separate", photometric=1)),
        ("a.png", BYTES, save_pages),
        ("a.webp", BYTES, save_pages),
    ],
    ids=["pages", "palette", "appended", "ImageJ", "OME", "bands", "APNG", "WebP"],
)
def test_a_stack_is_a_clip(name, frames, save):
    save(f"data/1{name}", frames)
    save(f"data/2{name}", frames[::-1])
    np.testing.assert_array_equal(read(), [frames, frames[::-1]])


def test_each_channel_of_a_hyperstack_is_a_clip():
    tifffile.imwrite("data/a.tif", np.stack([DEEP, DEEP + 1], axis=1), imagej=True, metadata={"axes": "TCYX"})
    np.testing.assert_array_equal(read(), [DEEP, DEEP + 1])


@pytest.mark.parametrize("save", [save_pages, tifffile.imwrite, append_pages])
def test_a_stack_that_ends_early_is_refused(save):
    save("data/a.tif", DEEP)
    write("data/a.tif", Path("data/a.tif").read_bytes()[:3000])
    with pytest.raises(UserError, match=r"a.tif: the TIFF is cut off"):
        read()


def test_a_stack_or_another_depth_among_frames_is_refused():
    for time, frame in enumerate(DEEP):
        write(f"data/{time}.tif", frame)
    save_pages("data/1.tif", DEEP)
    with pytest.raises(UserError, match=r"1.tif: it holds a whole clip"):
        read()
    write("data/1.tif", BYTES[1])
    with pytest.raises(UserError, match="values are of two kinds"):
        read()


def test_no_data_becomes_nan_and_is_reported(capsys):
    frames = blobs()
    frames[:, 0, :4] = np.nan, np.inf, -9999, 9.969209968e36
    tifffile.imwrite("data/a.tif", frames, extratags=[(42113, "s", 0, "-9999")])
    frames[:, 0, :4] = np.nan
    np.testing.assert_array_equal(read(missing_value=9.96921e36), [frames])
    assert "32 pixels (1.56%) have no data" in capsys.readouterr().err


@pytest.mark.parametrize(
    "name",
    [
        lambda film, time: f"film{film}_{time:02}",
        lambda film, time: f"{['cat', 'dog'][film]}{time}",
        lambda film, time: f"{time:03}_{film}",
        lambda film, time: f"cell_t{time}_z{film}",
        lambda film, time: f"v{film}_{time}_{1650 + 40 * time + film}",
        lambda film, time: f"{1000 * film + time}",
        lambda film, time: f"{60 * film + 0.25 * time}",
        lambda film, time: f"radar_2024-0{film + 1}-{11 + (time > 3)}T{(20 + time) % 24:02}-00",
    ],
    ids=["numbered", "named", "time first", "tagged", "with a clock", "far apart", "seconds", "over midnight"],
)
def test_films_in_one_folder_are_told_apart(name):
    films = np.uint8([255 * blobs(row=row) for row in (2, 13)])
    for film, time in np.ndindex(2, 8):
        write(f"data/{name(film, time)}.png", films[film, time])
    write("data/thumbnail.png", BYTES[0])
    np.testing.assert_array_equal(read(), films)
    assert [len(frames) for frames in read(frame_number="none")] == [17]


def test_missing_frames_are_reported(capsys):
    for time in (0, 1, 2, 4, 5):
        write(f"data/{time}.png", BYTES[time])
    assert len(read()[0]) == 5
    assert "skip ahead in 1 place" in capsys.readouterr().err


@pytest.mark.parametrize("frames", [BYTES, np.stack([BYTES] * 2), np.stack([BYTES] * 3, axis=-1)])
def test_time_may_be_the_last_axis(frames):
    has_clips = len(frames) == 2
    np.save("data/a.npy", np.moveaxis(frames, int(has_clips), -1))
    np.testing.assert_array_equal(read(), [BYTES] * (1 + has_clips))


def test_where_time_could_be_first_or_last_the_flag_settles_it():
    frames = BYTES[:5, :14]
    np.save("data/a.npy", np.moveaxis(frames, 0, -1))
    with pytest.raises(UserError, match=r"14 frames of 16x5, or 5 frames of 14x16.*--array_order"):
        read()
    np.testing.assert_array_equal(read("data", "time_last", (14, 16)), [frames])


def write_clock(path, ticks, rate=300, pixel_format="gray", gain=1):
    """A lossless video whose brightness is the time."""
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate, width=16, height=16, pix_fmt=pixel_format)
        for tick in ticks:
            pixels = np.full((16, 16), gain * tick, np.uint8 if gain == 1 else np.uint16)
            frame = av.VideoFrame.from_ndarray(pixels, format=pixel_format)
            frame.pts = tick
            frame.time_base = Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def clocks(**video):
    return [frames[:, 0, 0].tolist() for frames in read(**video)]


def test_a_varying_rate_gives_steady_motion():
    ticks = [*range(0, 90, 10), *range(90, 241, 30)]
    write_clock("data/a.mkv", ticks)
    assert clocks() == [list(range(0, 241, 30))]
    assert clocks(fps=30) == [list(range(0, 241, 10))]
    assert clocks(fps=0) == [ticks]


def test_videos_of_different_rates_agree(capsys):
    for name, step in {"a": 10, "b": 12, "c": 6}.items():
        write_clock(f"data/{name}.mkv", range(0, 241, step))
    assert clocks() == [list(range(0, 241, 12))] * 3
    assert "at 25 a second" in capsys.readouterr().err
    assert clocks(frame_stride=2) == [list(range(0, 241, 24))] * 3


def test_a_long_still_is_held_and_a_gifs_delays_count():
    first, *others = [Image.new("L", (16, 16), shade) for shade in range(0, 240, 20)]
    first.save("data/a.gif", save_all=True, append_images=others, duration=[100, 600] + [100] * 10)
    assert clocks() == [[0, *[20] * 6, *range(40, 240, 20)]]


def test_a_16_bit_video_keeps_its_values():
    write_clock("data/a.mkv", range(5), 10, "gray16le", gain=300)
    assert clocks() == [[0, 300, 600, 900, 1200]]
