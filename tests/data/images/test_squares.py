"""Images of over eight bits, and HEIC."""

from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageOps
from samples import write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.images.deep import read_deep_image
from reprise.data.images.squares import SquareFormat, SquareReader, cached_squares

SIDE = 32
BRIGHT = np.linspace(0, 255, SIDE * SIDE).round().reshape(SIDE, SIDE)
DARK = BRIGHT // 4
FORMAT = SquareFormat(SIDE, resize=None)


def colour(values):
    return np.dstack([values] * 3)


def read(*names):
    entries, value_range = cached_squares(Path(), list(map(Path, names)), FORMAT, ReadOptions("cache"))
    return [entry.problem or entry.array[..., 0] for entry in entries], value_range


WRITERS = {
    "grey.png": lambda name, values: write(name, (values * 16).astype(np.uint16)),
    "grey.pgm": lambda name, values: write(name, (values * 16).astype(np.uint16)),
    "colour.png": lambda name, values: write(name, imagecodecs.png_encode(colour(values * 16).astype(np.uint16))),
    "lzw.tif": lambda name, values: tifffile.imwrite(name, colour(values * 16).astype(np.uint16), compression="lzw"),
    "signed.tif": lambda name, values: tifffile.imwrite(name, (values * 8 - 1000).astype(">i2")),
    "kelvin.tif": lambda name, values: write(name, (280 + values / 10).astype(np.float32)),
    "double.tif": lambda name, values: tifffile.imwrite(name, colour(values / 1e6), photometric="rgb"),
    "planar.tif": lambda name, values: tifffile.imwrite(
        name, np.stack([values] * 3).astype(np.float16), photometric="rgb", planarconfig="separate"
    ),
    "inverted.tif": lambda name, values: tifffile.imwrite(
        name, (65535 - values).astype(np.uint16), photometric="miniswhite"
    ),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_set_has_one_range_so_dark_stays_darker_than_bright(kind, log):
    WRITERS[kind](f"bright-{kind}", BRIGHT)
    WRITERS[kind](f"dark-{kind}", DARK)
    images, _ = read(f"bright-{kind}", f"dark-{kind}")
    np.testing.assert_array_equal(images, [BRIGHT, DARK])
    assert "range" not in log.text


def test_beside_ordinary_images_deep_ones_are_not_stretched():
    write("a.png", DARK.astype(np.uint8))
    write("b.tif", (DARK / 255).astype(np.float32))
    images, value_range = read("a.png", "b.tif")
    np.testing.assert_array_equal(images, [DARK, DARK])
    assert value_range == (0, 1)


def test_a_hot_pixel_does_not_darken_the_set(log):
    values = BRIGHT.astype(np.uint16)
    values[0, 0] = 65535
    write("hot.png", values)
    (image,), _ = read("hot.png")
    np.testing.assert_allclose(image[1:], BRIGHT[1:], atol=2)
    assert "outliers are clipped" in log.text


@pytest.mark.parametrize("mark", [np.nan, np.inf, np.finfo(np.float32).min, -9999])
def test_pixels_without_data_are_black_and_reported_on_every_reading(mark, log):
    values = BRIGHT.astype(np.float32)
    values[5, :7] = mark
    tifffile.imwrite("holes.tif", values, extratags=[(42113, "s", 0, "-9999")] if mark == -9999 else [])
    tifffile.imwrite("empty.tif", np.full_like(values, np.nan))
    for _ in range(2):
        (image, problem), _ = read("holes.tif", "empty.tif")
    np.testing.assert_array_equal(image, np.where(values == BRIGHT, BRIGHT, 0))
    assert "all its pixels are NaN" in problem
    assert log.text.count("7 pixels are NaN or marked as no data, and are taken as black, in 1 image (holes.tif)") == 2


def test_images_in_another_unit_get_a_warning(log):
    write("counts.png", (BRIGHT * 16).astype(np.uint16))
    write("fractions.tif", (BRIGHT / 255).astype(np.float32))
    read("counts.png", "fractions.tif")
    assert "Next to nothing can be seen at the range of 0 to 4080, in 1 image (fractions.tif)" in log.text
    reader = SquareReader(SquareFormat(SIDE, None, (0, 1), is_fixed=True))
    reader.read(Path("counts.png"))
    reader.report()
    assert "Much is clipped at the range of 0 to 1, in 1 image (counts.png)" in log.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned_as_pillow_turns_it(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(BRIGHT[:3, :5].astype(np.uint16)).save("a.png", exif=exif)
    with Image.open("a.png") as image:
        np.testing.assert_array_equal(read_deep_image(Path("a.png")).values[..., 0], ImageOps.exif_transpose(image))


def test_transparent_pixels_of_a_deep_image_are_white():
    write("a.png", imagecodecs.png_encode(np.dstack([DARK, (DARK < 30) * 65535]).astype(np.uint16)))
    pixels = read_deep_image(Path("a.png")).pixels((0, 255))
    np.testing.assert_array_equal(pixels[..., 0], np.where(DARK < 30, DARK, 255))


@pytest.mark.parametrize("kind", ["colour.png", "lzw.tif", "double.tif"])
def test_a_cut_file_is_a_problem_and_no_crash(kind):
    WRITERS[kind](kind, BRIGHT)
    content = Path(kind).read_bytes()
    for length in (5, 25, 60, len(content) // 2):
        write(kind, content[:length])
        with pytest.raises(UserError, match=kind):
            SquareReader(FORMAT).read(Path(kind))


def test_many_bands_are_refused():
    tifffile.imwrite("a.tif", np.zeros((4, 4, 13), np.uint16), photometric="minisblack", planarconfig="contig")
    with pytest.raises(UserError, match="it has 13 channels"):
        read_deep_image(Path("a.tif"))


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "renamed.jpg"])
def test_heic_is_read_upright(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = colour(np.rot90(BRIGHT)).astype(np.uint8)
    pillow_heif.from_pillow(Image.fromarray(sideways)).save(name, quality=95, exif=exif.tobytes())
    (image,), _ = read(name)
    np.testing.assert_allclose(image, BRIGHT, atol=6)
