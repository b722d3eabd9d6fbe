"""ALTO, from version 2 to 4: reads its lines, and fills in their texts."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from .layout import (
    NO_POINTS,
    BadElement,
    Element,
    Layout,
    Line,
    Prediction,
    box_around,
    in_reading_order,
    new_child,
    number,
    numbers,
    page_size,
    points,
    remove,
    tag,
)

UNITS_PER_INCH = {"mm10": 254, "inch1200": 1200}
BOX = ("HPOS", "VPOS", "WIDTH", "HEIGHT")
PIECES = ("{*}String", "{*}SP", "{*}HYP")
ABOUT_OLD_TEXT = ("CC", "SUBS_TYPE", "SUBS_CONTENT", "CS")  # attributes of a String
NARROWEST_SPACE = 0.1  # of a word's height


def read_alto(path: Path, root: Element) -> Layout:
    pages = root.findall("{*}Layout/{*}Page")
    if len(pages) != 1:
        raise BadElement(root, f"it describes {len(pages)} pages. Export one file for each page.")
    page = pages[0]
    unit = (root.findtext("{*}Description/{*}MeasurementUnit") or "").strip().lower() or "pixel"
    marks_spaces = page.find(".//{*}SP") is not None
    references = root.iterfind("{*}ReadingOrder//{*}ElementRef")
    ordered_ids = [name for reference in references for name in reference.get("REF", "").split()]
    lines = []
    for line in in_reading_order(list(page.iter("{*}TextLine")), ordered_ids, "ID"):
        outline = _outline(line)
        angle = next(filter(None, (number(block, "ROTATION") for block in line.iterancestors())), 0.0)
        baseline = _baseline(line, NO_POINTS if angle else outline)
        lines.append(Line(line, line.get("ID", ""), _text(line, marks_spaces), baseline, outline, angle))
    image_name = root.findtext("{*}Description/{*}sourceImageInformation/{*}fileName") or ""
    return Layout(path, "ALTO", root, image_name.strip(), page_size(page, "WIDTH", "HEIGHT"), unit, lines)


def _text(line: Element, marks_spaces: bool) -> str:
    """What the line shows: of a broken word its own part and the hyphen, and not SUBS_CONTENT."""
    text = ""
    previous = None
    for piece in line.iterchildren(*PIECES):
        if tag(piece) == "String":
            continues_word = marks_spaces and previous is not None and _touch(previous, piece)
            glyphs = (glyph.get("CONTENT", "") for glyph in piece.iterfind("{*}Glyph"))
            if content := piece.get("CONTENT", "").strip() or "".join(glyphs):
                text += content if continues_word else f" {content}"
        elif tag(piece) == "HYP":
            hyphen = piece.get("CONTENT", "")
            hyphen = "-" if hyphen in ("", "\xad") or hyphen.isdigit() else hyphen  # some give a character's code
            text = text.removesuffix(hyphen) + hyphen
        previous = piece if tag(piece) == "String" else None
    return text.strip()


def _touch(first: Element, second: Element) -> bool:
    """ABBYY starts a new String where the style changes within a word."""
    boxes = [_box(first), _box(second)]
    if not all(map(len, boxes)):
        return False
    width, height = np.ptp(np.concatenate(boxes), axis=0)
    gap = width - sum(np.ptp(box[:, 0]) for box in boxes)
    return abs(gap) < NARROWEST_SPACE * height


def _box(element: Element) -> np.ndarray:
    left, top, width, height = (number(element, name) for name in BOX)
    if left is None or top is None or not width or not height:
        return NO_POINTS
    return np.array([[left, top], [left + width, top], [left + width, top + height], [left, top + height]])


def _outline(line: Element) -> np.ndarray:
    polygon = line.find("{*}Shape/{*}Polygon")
    if polygon is not None and len(outline := points(polygon, "POINTS")) > 2:
        return outline
    # In newspaper archives, a line's box often leaves out the end of a word that was broken on the line before.
    return box_around([_box(element) for element in (line, *line.iterchildren("{*}String", "{*}HYP"))])


def _baseline(line: Element, outline: np.ndarray) -> np.ndarray:
    """Before version 4.2 it is a single height, which some exporters leave at 0."""
    values = numbers(line, "BASELINE")
    if len(values) != 1:
        return points(line, "BASELINE")
    if not len(outline) or not outline[:, 1].min() < values[0] <= outline[:, 1].max():
        return NO_POINTS
    return np.array([[outline[:, 0].min(), values[0]], [outline[:, 0].max(), values[0]]])


def fill_alto(predictions: Mapping[Line, Prediction]) -> None:
    """A line keeps its words' boxes if as many words were read. Otherwise it gets one String, as large as itself."""
    for line, prediction in predictions.items():
        strings = line.element.findall("{*}String")
        words = prediction.text.split()
        is_parted_by_spaces = len(line.element.findall("{*}SP")) >= len(strings) - 1
        if len(strings) == 1 or len(strings) != len(words) or not is_parted_by_spaces:
            strings = [_merge_strings(line)]
            words = [prediction.text]
        for hyphen in line.element.findall("{*}HYP"):  # if one was read, it ends the last word
            remove(hyphen)
        for string, word in zip(strings, words, strict=True):
            string.set("CONTENT", word)
            string.set("WC", f"{prediction.confidence:.4f}")
            for name in ABOUT_OLD_TEXT:
                string.attrib.pop(name, "")
            for stale in list(string.iterchildren("{*}Glyph", "{*}ALTERNATIVE")):
                remove(stale)


def _merge_strings(line: Line) -> Element:
    pieces = list(line.element.iterchildren("{*}String", "{*}SP"))
    strings = [piece for piece in pieces if tag(piece) == "String"]
    kept = strings[0] if strings else new_child(line.element, "String")
    for piece in pieces:
        if piece is not kept:
            remove(piece)
    if len(strings) != 1 and len(line.outline):
        box = (*line.outline.min(axis=0), *np.ptp(line.outline, axis=0))
        for name, value in zip(BOX, box, strict=True):
            kept.set(name, f"{value:.10g}")
        for shape in kept.findall("{*}Shape"):
            remove(shape)
    return kept
