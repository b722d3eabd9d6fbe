import gzip
import io
import os
import shutil
import struct
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import COLOURS, write, write_photos

from reprise.core import pictures
from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.images.decoding import read_image
from reprise.data.images.labelled import read_labelled_images
from reprise.data.images.squares import SquareFormat
from reprise.models.layers import scaling
from reprise.models.layers.scaling import resize_frames, resize_line, resize_squares

RAMP = np.tile(np.arange(0, 256, 51, dtype=np.uint8), (4, 1))
PIXELS = np.random.RandomState(0).randint(0, 256, (4, 32, 32, 3), np.uint8)


def read(root="data", size=32, **options):
    return read_labelled_images(Path(root), SquareFormat(size, resize_squares), ReadOptions(**options))


def cifar_records(*labels):
    return np.hstack([np.transpose(labels), PIXELS.transpose(0, 3, 1, 2).reshape(4, -1)]).astype(np.uint8).tobytes()


def write_cifar(root="data"):
    for name in ("data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"):
        write(f"{root}/{name}", cifar_records([1, 0, 1, 0]))
    write(f"{root}/batches.meta.txt", "cat\r\ndog\r\n\r\n")


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(RAMP).convert("RGB"),
        Image.fromarray(RAMP).convert("P"),
        Image.fromarray(RAMP.astype(np.uint16) * 257),
        Image.fromarray(np.dstack([0 * RAMP, 255 - RAMP])),
    ],
    ids=["colour", "palette", "16-bit", "transparent"],
)
def test_every_colour_mode_gives_the_same_grey(image):
    image.save("a.png")
    np.testing.assert_array_equal(read_image(Path("a.png"), "L"), RAMP)


def test_one_bit_images_and_exif_rotation():
    Image.fromarray(RAMP > 127).save("bits.tif")
    np.testing.assert_array_equal(read_image(Path("bits.tif"), "L"), (RAMP > 127) * 255)
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation
    Image.fromarray(np.rot90(RAMP)).save("turned.png", exif=exif)
    np.testing.assert_array_equal(read_image(Path("turned.png"), "L"), RAMP)


def test_scaling_averages_the_whole_image_or_its_central_square():
    wide = PIXELS[:, 8:24]
    np.testing.assert_allclose(resize_squares(wide, 4), wide.reshape(4, 4, 4, 4, 8, 3).mean((2, 4)), atol=0.52)
    centre = wide[:, :, 8:24].reshape(4, 4, 4, 4, 4, 3).mean((2, 4))
    np.testing.assert_allclose(resize_squares(wide, 4, crop=True), centre, atol=0.52)


def test_a_huge_image_is_refused_from_its_header():
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    for side in (10_000, 60_000):
        write(
            "a.png",
            b"\x89PNG\r\n\x1a\n"
            + chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
            + chunk(b"IDAT", b""),
        )
        with pytest.raises(UserError, match="over the limit of 80,000,000 pixels"):
            read_image(Path("a.png"), "L")


def test_cifar_reads_the_same_unpacked_and_from_an_archive_that_cannot_write_anywhere(tmp_path):
    write_cifar()
    with tarfile.open("cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add("data", "../outside")
    corpus = read()
    packed = read("cifar-10-binary.tar.gz")
    assert [image.class_name for image in corpus.part("test")] == ["dog", "cat", "dog", "cat"]
    np.testing.assert_array_equal([image.pixels for image in packed.part("train")], [*PIXELS, *PIXELS])
    assert packed.fingerprint == corpus.fingerprint
    assert not (tmp_path.parent / "outside").exists()


def test_cifar_100_uses_the_fine_labels():
    write("data/train.bin", cifar_records([1, 1, 2, 2], [99, 5, 6, 7]))
    assert [image.class_name for image in read().items] == ["99", "5", "6", "7"]


def test_idx_files():
    grey = PIXELS[..., 0]
    write("data/t10k-images-idx3-ubyte.gz", gzip.compress(struct.pack(">4I", 0x803, 4, 32, 32) + grey.tobytes()))
    write("data/t10k-labels.idx1-ubyte", struct.pack(">2I", 0x801, 4) + bytes([7, 3, 3, 7]))
    images = read().part("test")
    assert [image.class_name for image in images] == list("7337")
    np.testing.assert_array_equal([image.pixels[..., 2] for image in images], grey)


def test_an_archive_past_the_limit_is_refused_before_it_is_read():
    member = tarfile.TarInfo("data_batch_1.bin")
    member.size = 2**33 - 1
    write("big.tar", member.tobuf())
    with pytest.raises(UserError, match="over the limit of 2 GiB"):
        read("big.tar")


@pytest.mark.parametrize(
    ("shape", "limit"), [((1, 9000, 9000), "80,000,000 pixels"), ((10**9, 1, 1), "3,000,000 images")]
)
def test_an_idx_file_past_the_limits_is_refused_from_its_header(shape, limit):
    write("data/train-images-idx3-ubyte", struct.pack(">4I", 0x803, *shape))
    write("data/train-labels-idx1-ubyte", struct.pack(">2I", 0x801, shape[0]))
    with pytest.raises(UserError, match=f"over the limit of {limit}"):
        read()


def test_an_unpacked_cifar_file_past_the_limit_is_refused_before_it_is_read():
    os.truncate(write("data/data_batch_1.bin", b""), 3073 * 700_000)
    with pytest.raises(UserError, match="over the limit of 2 GiB"):
        read()


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "I;16"])
def test_an_image_converted_in_tiles_has_the_same_pixels(mode, monkeypatch):
    Image.fromarray(np.dstack([PIXELS[0], PIXELS[1, ..., 0]])).convert(mode).save("a.png")
    whole = read_image(Path("a.png"), "RGB")
    monkeypatch.setattr(pictures, "TILE_PIXELS", 20)
    np.testing.assert_array_equal(read_image(Path("a.png"), "RGB"), whole)
    np.testing.assert_array_equal(np.broadcast_to(np.atleast_3d(read_image(Path("a.png"), None)), whole.shape), whole)


def test_images_scaled_in_strips_have_the_same_pixels(monkeypatch):
    def scaled():
        return resize_squares(PIXELS[:, 3:], 9), resize_frames(PIXELS, 7, 12), resize_line(PIXELS[0, ..., 0], 10)

    whole = scaled()
    monkeypatch.setattr(scaling, "STRIP_VALUES", 200)
    np.testing.assert_equal(scaled(), whole)


def test_a_very_long_image_gives_its_exact_centre():
    image = np.full((1, 4, 1_000_004, 1), 255, np.uint8)
    image[:, :, 500_000:500_004, 0] = PIXELS[0, :4, :4, 0]
    np.testing.assert_array_equal(resize_squares(image, 4, crop=True)[0, ..., 0], PIXELS[0, :4, :4, 0])


def test_a_very_long_image_is_seen_from_end_to_end():
    shades = np.array([250, 3, 101, 7], np.uint8)
    image = np.repeat(shades, 250_000)[None, None, :, None]
    np.testing.assert_allclose(resize_squares(image, 4)[0, ..., 0], [shades] * 4, atol=1)


def test_litter_links_odd_names_and_moves_change_nothing():
    write_photos("data")
    clean = read(size=9)
    moved = Path(shutil.move("data", "фото [1] (copy)"))
    for name in (".DS_Store", "red/Thumbs.db", "red/._0.png", "__MACOSX/red/0.png", "red/.ipynb_checkpoints/0.png"):
        write(moved / name, b"junk")
    (moved / "red/0.png").rename(moved / "red/0.PNG")
    (moved / "red/loop").symlink_to(moved.absolute())
    (moved / "blue").symlink_to((moved / "blue").rename("elsewhere").absolute())
    before = sorted(moved.iterdir())
    assert read(moved, 9).fingerprint == clean.fingerprint
    assert sorted(moved.iterdir()) == before
    assert all(np.abs(image.pixels.mean((0, 1)) - COLOURS[image.class_name]).max() < 15 for image in clean.items)


def test_all_bad_files_are_listed_and_can_be_skipped(capsys):
    write_photos("data")
    write("data/red/cut.png", Path("data/red/0.png").read_bytes()[:60])
    write("data/blue/text.jpg", "words")
    with pytest.raises(UserError, match=r"(?s)2 problems.*text.jpg.*cut.png.*--skip_bad_files.*other 24 images"):
        read()
    assert len(read(skip_bad_files=True).items) == 24
    assert "cut.png" in capsys.readouterr().err


def cut_archive():
    write_cifar("whole")
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        archive.add("whole")
    write("data/cifar-10-binary.tar.gz", content.getvalue()[:9000])


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda: None, "does not exist"),
        (lambda: Path("data").mkdir(), "holds no folders of images"),
        (lambda: write("data/data_batch_1", b"\x80\x04"), "Download the binary version"),
        (lambda: write("data/test_batch.bin", cifar_records([1, 0, 1, 0])[:-9]), "test_batch.bin is cut off"),
        (cut_archive, "cut off or damaged"),
    ],
)
def test_bad_data_is_named(prepare, message):
    prepare()
    with pytest.raises(UserError, match=message):
        read()
