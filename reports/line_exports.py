"""What an export of a line reader says about its output."""

from ..core.log import log
from ..models.line_reader import LineReader


def describe_export(model: LineReader, reorders: bool) -> dict[str, str]:
    """Warns of whatever the export does otherwise than `read`."""
    description = {
        "search": "It decodes greedily.",
        "order": "The characters come as they stand in the image, from left to right.",
    }
    if model.language_model is not None:
        description["search"] = "The export decodes greedily, without the language model, as --beam_width=1 does."
        log.warning(description["search"])
    if model.direction is not None and reorders:
        description["order"] = "The text is in logical order."
    elif model.direction is not None:
        description["direction"] = model.direction
        description["order"] = (
            "This format cannot reorder right-to-left text: the characters come as they stand in the image, from left "
            "to right, and brackets as they look. For logical order, use --format=saved_model or `read`."
        )
        log.warning(description["order"])
    return description
