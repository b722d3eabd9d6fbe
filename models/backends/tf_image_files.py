"""Decodes PNG and JPEG files inside a SavedModel, to the pixels that Pillow gives `--mode=predict`."""

import tensorflow as tf

PNG_SIGNATURE = b"\x89PNG"
ORIENTATION_TAG = 0x0112
LONG_TYPE = 4  # of an EXIF entry; it has four bytes, where the usual type has two
ENTRY_BYTES = 12


def decode_grey(content: tf.Tensor) -> tf.Tensor:
    """A file as upright (height, width) bytes. Transparency shows white, or black behind light ink."""

    def jpeg_as_rgba() -> tf.Tensor:
        colours = tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE")
        return tf.pad(colours, [[0, 0], [0, 0], [0, 1]], constant_values=255)

    def png_as_rgba() -> tf.Tensor:
        is_png = tf.strings.substr(content, 0, len(PNG_SIGNATURE)) == PNG_SIGNATURE
        with tf.control_dependencies([tf.Assert(is_png, ["Expected a PNG or JPEG file. Save the image as one."])]):
            return tf.io.decode_png(content, 4)

    pixels = tf.cast(tf.cond(tf.io.is_jpeg(content), jpeg_as_rgba, png_as_rgba), tf.float32)
    grey = tf.round(tf.tensordot(pixels[..., :3], [0.299, 0.587, 0.114], 1))
    alpha = pixels[..., 3] / 255
    light_ink = tf.reduce_any(alpha > 0.5) & tf.reduce_all((grey > 127) | (alpha <= 0.5))
    grey = tf.cast(tf.round(alpha * grey + (1 - alpha) * tf.where(light_ink, 0.0, 255.0)), tf.uint8)
    return _turn_upright(grey, _orientation(content))


def _turn_upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    def is_one_of(*orientations: int) -> tf.Tensor:
        return tf.reduce_any(orientation == orientations)

    upright = tf.cond(is_one_of(5, 6, 7, 8), lambda: tf.transpose(image), lambda: image)
    flipped_axes = tf.where([is_one_of(3, 4, 7, 8), is_one_of(2, 3, 6, 7)])[:, 0]
    return tf.reverse(upright, flipped_axes)


def _orientation(content: tf.Tensor) -> tf.Tensor:
    """From 1 to 8, as the file's EXIF data states it, or else its XMP data. It is 0 where neither does."""
    data = tf.io.decode_raw(content, tf.uint8)
    exif = tf.cond(tf.io.is_jpeg(content), lambda: _bytes_after(data, b"Exif\0\0"), lambda: _bytes_after(data, b"eXIf"))
    digit = tf.concat([_bytes_after(data, b'tiff:Orientation="')[:1], _bytes_after(data, b"tiff:Orientation>")[:1]], 0)
    stated = tf.concat([_exif_orientations(exif), tf.cast(digit, tf.int64) - ord("0"), [0]], 0)
    is_readable = (tf.size(exif) > 0) | (tf.size(_bytes_after(data, b"Raw profile type exif\0")) == 0)
    refusal = "This PNG file keeps its EXIF data as text, which may say that it is turned. Save it without that."
    with tf.control_dependencies([tf.Assert(is_readable, [refusal])]):
        return stated[0]


def _exif_orientations(exif: tf.Tensor) -> tf.Tensor:
    """The values of the orientation's entries in the first directory: one, or none."""
    padded = tf.pad(exif, [[0, 1]])  # what lies past the end reads as 0

    def numbers(places: tf.Tensor, size: int) -> tf.Tensor:
        indexes = tf.minimum(places[..., None] + tf.range(size, dtype=tf.int64), tf.size(exif, tf.int64))
        little_endian = tf.constant([256**power for power in range(size)], tf.int64)
        weights = tf.where(padded[0] == ord("I"), little_endian, little_endian[::-1])
        return tf.reduce_sum(tf.cast(tf.gather(padded, indexes), tf.int64) * weights, axis=-1)

    directory = numbers(tf.constant(4, tf.int64), 4)
    entries = directory + 2 + ENTRY_BYTES * tf.range(numbers(directory, 2))
    found = tf.boolean_mask(entries, numbers(entries, 2) == ORIENTATION_TAG)
    return tf.where(numbers(found + 2, 2) == LONG_TYPE, numbers(found + 8, 4), numbers(found + 8, 2))


def _bytes_after(data: tf.Tensor, marker: bytes) -> tf.Tensor:
    """The bytes that follow the first `marker`. Without one there are none."""
    starts = tf.where(data[: -len(marker)] == marker[0])
    following = tf.gather(data, starts + tf.range(len(marker), dtype=tf.int64))  # (starts, bytes)
    ends = tf.boolean_mask(starts[:, 0], tf.reduce_all(following == list(marker), axis=1)) + len(marker)
    return data[tf.concat([ends, [tf.size(data, tf.int64)]], 0)[0] :]
