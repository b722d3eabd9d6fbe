"""What an export of a line reader gives, and how that compares with `--mode=predict`."""

import io
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from bidi.mirror import MIRRORED
from PIL import Image

from ..core.errors import UserError, listing
from ..data.text.direction import without_direction_marks
from ..data.text.lines import TextLine
from ..models.layers.scaling import LINE_MARGIN
from ..models.line_reader import LineReader
from .line_errors import error_rate

LEFT_TO_RIGHT_CLASSES = ("L", "EN", "AN")  # Unicode's, of the letters and digits that run so in any text


def export_notes(model: LineReader, gives_text: bool) -> dict[str, Any]:
    """A format that gives indexes, and not text, can reverse a whole line and no part of one."""
    alphabet = list(model.alphabet)
    against = [one for one in alphabet if unicodedata.bidirectional(one) in LEFT_TO_RIGHT_CLASSES]
    if model.direction is not None and not against:
        alphabet = [MIRRORED.get(one, one) for one in alphabet]  # there, what looks like ")" opens a bracket
    elif model.direction is not None and not gives_text:
        raise UserError(
            f"This model reads right-to-left text with {listing(map(repr, against), 5)} in it, which run from left to "
            "right. This format cannot put such text in order. Use --format=saved_model."
        )
    search = "It decodes greedily."
    if model.language_model is not None:
        search = "It decodes greedily, without the language model, as --beam_width=1 does."
    return {"alphabet": alphabet, "decoding": {"search": search, "order": "That of the training texts."}}


def compare_readings(
    model: LineReader, serve: Callable[..., dict[str, np.ndarray]], lines: Sequence[TextLine], gives_text: bool
) -> dict[str, float]:
    """`agreement` is with greedy decoding, by characters. `predict_cer` is with the language model, if there is one."""
    alphabet = export_notes(model, gives_text)["alphabet"]
    served = []
    greedy = []
    predicted = []
    for line in lines:
        content, pixels = _as_file(line)
        if gives_text:
            served.append(serve(images=np.array([content], object))["text"][0].decode())
        else:
            indexes = serve(lines=pixels[None])["decoded_indexes"][0]
            served.append("".join(alphabet[index] for index in indexes if index >= 0))
        greedy.append(model.read([pixels], beam_width=1)[0][0])
        predicted.append(greedy[-1] if model.language_model is None else model.read([pixels])[0][0])
    served = [unicodedata.normalize("NFC", text) for text in served]
    true = [line.text if model.direction is None else without_direction_marks(line.text) for line in lines]
    return {
        "agreement": max(1 - error_rate(list(zip(greedy, served, strict=True))), 0),
        "export_cer": error_rate(list(zip(true, served, strict=True))),
        "predict_cer": error_rate(list(zip(true, predicted, strict=True))),
    }


def _as_file(line: TextLine) -> tuple[bytes, np.ndarray]:
    """A line as a PNG file and as pixels, without the margins that scaling adds."""
    pixels = np.ascontiguousarray(line.images[0][:, LINE_MARGIN:-LINE_MARGIN])
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    return png.getvalue(), pixels
