import re
import struct
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence
from samples import splits_of, write

from reprise.configs.video_pixel import VideoConfig
from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.video.bouncing import bouncing_clip, moving_mnist, shapes
from reprise.data.video.clips import VideoOptions, read_clips
from reprise.data.video.decoding import open_clips
from reprise.data.video.encoding import grid_shape, write_clips
from reprise.models.layers.scaling import resize_frames
from reprise.tasks.video_pixel import VideoPrediction

CLIPS = np.array([bouncing_clip(shapes(7), 12, (16, 16), np.random.RandomState(seed)) for seed in range(5)])
CLIPS[:, :, 0, 0] = np.arange(12)  # no frame repeats the last, which a GIF would merge with it


def read(root="data", order="auto", min_frames=4, **video):
    corpus = read_clips(Path(root), (16, 16), resize_frames, min_frames, order, ReadOptions(), VideoOptions(**video))
    return np.array([clip.frames for clip in corpus.items])


def write_video(path, codec, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 10, width=16, height=16, bit_rate=10**6)
        for frame in np.concatenate(CLIPS):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(stream.encode())
    return Path(path)


@pytest.mark.parametrize(
    "array",
    [CLIPS, CLIPS.swapaxes(0, 1), CLIPS / 255, CLIPS.astype(np.int64)[..., None], np.stack([CLIPS] * 3, axis=2)],
    ids=["clip first", "time first", "floats", "one channel", "colours first"],
)
def test_arrays(array):
    np.save("a.npy", array)
    np.savez_compressed("a.npz", clips=array, labels=np.arange(5))
    for path in ("a.npy", "a.npz"):
        np.testing.assert_allclose(read(path), CLIPS * (array.max() / CLIPS.max()), rtol=1e-6)


def test_several_arrays_of_frames_in_one_file_are_named_as_one_may_be_a_mask(log):
    np.savez("a.npz", video=CLIPS[0], times=np.arange(12))
    assert len(read("a.npz")) == 1
    assert "masks" not in log.text
    np.savez("b.npz", video=CLIPS[0], mask=CLIPS[0] > 0)
    assert len(read("b.npz")) == 2
    assert "keep masks and the like elsewhere: b.npz[video], b.npz[mask]" in log.text


def test_an_ambiguous_array_asks_for_its_order():
    np.save("a.npy", noise := np.random.RandomState(0).randint(0, 255, (6, 5, 16, 16), np.uint8))
    with pytest.raises(UserError, match=r"a.npy: it could be 6 clips of 5 frames.*--array_order"):
        read("a.npy")
    np.testing.assert_array_equal(read("a.npy", "time_first"), noise.swapaxes(0, 1))


@pytest.mark.parametrize(("name", "tolerance"), [("a.GIF", 0), ("a.npy", 0), ("a.tif", 0), ("a.mp4", 4)])
def test_a_written_clip_reads_back(name, tolerance):
    write_clips(Path(name), CLIPS[:1])
    assert np.abs(read(name).astype(int) - CLIPS[:1]).mean() <= tolerance


@pytest.mark.parametrize(("name", "tolerance"), [("a.gif", 0), ("a.npy", 0), ("a.tif", 0), ("a.mp4", 12)])
def test_a_written_colour_clip_reads_back(name, tolerance):
    clips = np.stack([CLIPS[:1], 0 * CLIPS[:1], 0 * CLIPS[:1] + 200], axis=-1)
    write_clips(Path(name), clips)
    assert np.abs(read(name, color=True).astype(int) - clips).mean() <= tolerance


def test_frames_come_in_natural_order_and_colour_is_noted(capsys):
    for number, frame in enumerate(CLIPS[0], 1):
        write(
            f"data/film/{number}.png",
            np.dstack([0 * frame, frame.repeat(1, 0), 0 * frame + 40]).repeat(2, 0).repeat(2, 1),
        )
    np.testing.assert_allclose(read()[0], 0.587 * CLIPS[0] + 0.114 * 40, atol=1)
    assert re.search("Colour is converted to grey.*--color", capsys.readouterr().err)


@pytest.mark.parametrize(
    "make",
    [
        lambda: write_video("a.avi", "mpeg4"),
        lambda: write_video("a.mp4", "h264"),
        lambda: write_video("a.mp4", "mpeg4", movflags="faststart"),
        lambda: write_video("a.mp4", "mpeg4", movflags="frag_keyframe+empty_moov"),
        lambda: write_video("a.mkv", "h264"),
        lambda: write_video("a.mkv", "mpeg4", live="1"),
    ],
    ids=["avi", "mp4", "streaming mp4", "fragmented mp4", "mkv", "live mkv"],
)
def test_a_video_is_read_whole_or_named_as_cut_off(make):
    path = make()
    assert read(path).shape == (1, 60, 16, 16)
    write(path, path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match=f"{path}: it is cut off"):
        read(path)


def test_a_download_that_ends_in_zeros_is_cut_off():
    content = write_video("a.mkv", "mpeg4", cluster_size_limit="500").read_bytes()
    write("a.mkv", content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(UserError, match=r"a.mkv: it is cut off"):
        read("a.mkv")


def test_an_edit_list_gives_the_frames_that_a_player_shows():
    whole = read(write_video("a.mp4", "mpeg4"))[0]
    content = bytearray(Path("a.mp4").read_bytes())
    (movie_ticks,) = struct.unpack_from(">I", content, content.rindex(b"mvhd") + 16)
    (track_ticks,) = struct.unpack_from(">I", content, content.rindex(b"mdhd") + 16)
    struct.pack_into(">2I", content, content.rindex(b"elst") + 12, 2 * movie_ticks, 3 * track_ticks // 2)
    np.testing.assert_array_equal(read(write("trimmed.mp4", bytes(content)))[0], whole[15:35])


@pytest.mark.parametrize("name", ["a.gif", "a.npy"])
def test_other_cut_off_files(name):
    write_clips(Path(name), CLIPS[:1])
    write(name, Path(name).read_bytes()[:-200])
    with pytest.raises(UserError, match=f"{name}: .*cut off"):
        read(name)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (CLIPS[0, 0], r"its shape is \(16, 16\)"),
        (CLIPS[0] * np.nan, "none of its pixels has data"),
        (CLIPS[0, :3], "it has 3 frames"),
        (np.array([{}]), "holds Python objects"),
    ],
)
def test_bad_arrays_are_named(array, message):
    np.save("a.npy", array)
    with pytest.raises(UserError, match=f"a.npy: .*{message}"):
        read("a.npy")


def test_a_long_video_is_cut_by_time_with_no_frame_in_two_splits():
    np.save("a.npy", np.arange(250, dtype=np.uint8)[:, None, None] + np.zeros((16, 16), np.uint8))
    task = VideoPrediction(VideoConfig(data_dir="a.npy", frame_size=16))
    splits = splits_of(task)
    frames = [
        {int(frame[0, 0]) for video in videos for clip in video.cut(7, True) for frame in clip.frames}
        for videos in splits.values()
    ]
    assert [len(numbers) for numbers in frames] == [205, 20, 25]
    assert len(set().union(*frames)) == 250


def test_moving_mnist_holds_out_digits_and_fixes_its_held_out_clips():
    for name, shades in (("train", range(1, 25)), ("t10k", range(101, 105))):
        digits = np.array(shades, np.uint8).repeat(28 * 28)
        write(f"data/{name}-images-idx3-ubyte", struct.pack(">4I", 0x803, len(shades), 28, 28) + digits.tobytes())
    corpus = moving_mnist(Path("data"), (64, 64))
    rng = np.random.default_rng(0)
    shades = {
        part: set(np.unique([clip.window(1) for clip in corpus.part(part)])) - {0}
        for part in ("train", "validation", "test")
    }
    assert shades == {"train": set(range(1, 23)), "validation": {23, 24}, "test": {101, 102, 103, 104}}
    clip = corpus.items[0]
    np.testing.assert_array_equal(clip.window(20)[:7], clip.window(7))
    assert not np.array_equal(clip.window(7, rng), clip.window(7, rng))


@pytest.mark.parametrize(("name", "count", "side"), [("a.gif", 4100, 16 * 65), ("a.mp4", 1025, 16 * 33)])
def test_clips_too_many_for_one_row_are_written_as_a_grid(name, count, side):
    shades = np.arange(count) % 200
    write_clips(Path(name), np.broadcast_to(shades[:, None, None, None], (count, 1, 16, 16)).astype(np.uint8))
    (clip,) = open_clips([Path(name)], "auto")
    (frame,) = clip.frames
    assert frame.shape[1] == side
    np.testing.assert_allclose(frame[8::16, 8::16, 0].ravel()[:count], shades, atol=3)


def test_clips_too_many_for_a_grid_are_refused():
    with pytest.raises(UserError, match=r"a.mp4: 600 clips of 512x512 do not fit.*\.npy"):
        grid_shape(Path("a.mp4"), 600, 512, 512)


def test_a_still_that_outlasts_a_gifs_longest_frame_keeps_its_length():
    write_clips(Path("a.gif"), np.zeros((1, 7000, 2, 2), np.uint8))
    with Image.open("a.gif") as gif:
        assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 700_000


@pytest.mark.parametrize("side", [10_000, 60_000])
def test_frames_over_the_pixel_limit_are_refused_from_their_header(side):
    write_clips(Path("a.gif"), CLIPS[:1])
    content = Path("a.gif").read_bytes()
    write("a.gif", content[:6] + struct.pack("<2H", side, side) + content[10:])
    np.lib.format.open_memmap("a.npy", "w+", np.uint8, (1, 10_000, 10_000))
    for name in ("a.gif", "a.npy"):
        with pytest.raises(UserError, match=f"{name}: .*over the limit of 80,000,000 pixels"):
            read(name)


def test_a_frame_converted_in_strips_has_the_same_pixels(monkeypatch):
    np.save("a.npy", colours := np.random.RandomState(0).randint(0, 256, (4, 16, 16, 3), np.uint8))
    monkeypatch.setattr("reprise.data.video.raw_clip.STRIP_PIXELS", 50)
    expected = [Image.fromarray(frame).convert("L") for frame in colours]
    np.testing.assert_array_equal(read("a.npy")[0], np.array(expected))
