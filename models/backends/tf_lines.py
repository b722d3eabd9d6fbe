"""The graphs of a line reader's exports."""

import tensorflow as tf

from ..layers.scaling import to_line
from ..line_reader import LineReader, frames_in
from ..logical_order import LogicalOrder
from .tf_image_files import decode_grey
from .tf_kernels.ctc import ctc_loss, greedy_decode

BREAK = "\n"  # no line holds one


def read_greedily(model: LineReader, lines: tf.Tensor) -> dict[str, tf.Tensor]:
    """In operations that ONNX has: (batch, height, width) bytes to classes, padded with -1.

    With a `direction` they run from right to left, which is the logical order if no character runs the other way.
    """
    lines = tf.ensure_shape(to_line(lines, model.line_height), [None, model.line_height, None])
    log_probs = tf.nn.log_softmax(model(lines, tf.fill(tf.shape(lines)[:1], tf.shape(lines)[2])))
    if model.direction is not None:
        log_probs = tf.reverse(log_probs, [1])
    best = tf.argmax(log_probs, axis=-1, output_type=tf.int32)  # (batch, frames)
    frames = tf.shape(log_probs)[1]
    previous = tf.pad(best + 1, [[0, 0], [1, 0]])[:, :-1] - 1
    kept = tf.cast((best != len(model.alphabet)) & (best != previous), tf.int32)  # neither blank nor a repeat
    classes = kept * (best + 1) - 1
    # `top_k` sorts the kept frames to the front, in their order.
    order = tf.math.top_k(tf.cast(kept * (frames - tf.range(frames)), tf.float32), frames).indices
    flat_order = order + frames * tf.range(tf.shape(best)[0])[:, None]
    longest = tf.maximum(tf.reduce_max(tf.reduce_sum(kept, axis=1)), 1)  # LiteRT cannot return an empty tensor
    return {
        "decoded_indexes": tf.gather(tf.reshape(classes, [-1]), flat_order)[:, :longest],
        "decoded_log_prob": tf.reduce_sum(tf.reduce_max(log_probs, axis=-1), axis=-1),
    }


def read_files(model: LineReader, images: tf.Tensor) -> dict[str, tf.Tensor]:
    """For a SavedModel: from the contents of PNG or JPEG files to texts and their probabilities."""

    def read_one(content: tf.Tensor) -> dict[str, tf.Tensor]:
        line = to_line(decode_grey(content)[None], model.line_height)
        logits = model(tf.ensure_shape(line, [None, model.line_height, None]), tf.shape(line)[2:])
        frames = frames_in(tf.shape(line)[2:])
        label = greedy_decode(logits, frames).values
        confidence = tf.exp(-ctc_loss(logits, frames, label[None], tf.shape(label))[0])
        text = tf.strings.reduce_join(tf.gather(list(model.alphabet), label))
        if model.logical_order:
            text = reorder(model.logical_order, text)
        return {"text": text, "confidence": confidence}

    return tf.map_fn(read_one, images, fn_output_signature={"text": tf.string, "confidence": tf.float32})


def reorder(order: LogicalOrder, text: tf.Tensor) -> tf.Tensor:
    """What `order` does to a text, as a graph."""
    is_left_to_right = tf.strings.regex_full_match(text, order.left_to_right_line)
    runs = tf.where(is_left_to_right, _mark_matches(text, order.right_to_left_run), BREAK + text)
    runs = tf.strings.split(runs, BREAK)
    is_right_to_left = tf.range(tf.size(runs)) % 2 == 1
    return tf.strings.reduce_join(tf.where(is_right_to_left, _reverse(order, runs), runs))


def _reverse(order: LogicalOrder, runs: tf.Tensor) -> tf.Tensor:
    """Reverses right-to-left runs, but for the numbers and left-to-right words in them."""
    pieces = tf.strings.split(_mark_matches(runs, order.up_to_letter), BREAK)  # (runs, pieces)
    flat = pieces.values
    after_arabic = tf.strings.regex_full_match(flat, order.up_to_arabic)  # the letter on the right is typed first
    flat = tf.where(after_arabic, _mark_matches(flat, order.unit_after_arabic), _mark_matches(flat, order.unit))
    units = tf.strings.split(tf.strings.reduce_join(pieces.with_values(flat), axis=1), BREAK).to_tensor()
    mirrored = units  # (runs, units)
    for character, mirror in order.mirrors.items():
        mirrored = tf.where(units == character, mirror, mirrored)
    return tf.strings.reduce_join(mirrored[:, ::-1], axis=1)


def _mark_matches(texts: tf.Tensor, pattern: str) -> tf.Tensor:
    return tf.strings.regex_replace(texts, pattern, rf"{BREAK}\0{BREAK}")
