"""PAGE XML, from 2010 to 2019: reads its lines, and fills in their texts."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from .layout import (
    MAX_POINTS,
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
    page_size,
    points,
    remove,
    tag,
)

ANGLES = {"top-to-bottom": -90.0, "bottom-to-top": 90.0}  # by readingDirection
BEFORE_TEXT = {"AlternativeImage", "Coords", "Baseline", "Word", "Glyph"}  # the schema fixes the children's order


def read_page_xml(path: Path, root: Element) -> Layout:
    pages = root.findall("{*}Page")
    if len(pages) != 1:
        raise BadElement(root, f"it describes {len(pages)} pages. Export one file for each page.")
    page = pages[0]
    texts = {line: text for region in _regions(page) for line, text in _line_texts(region).items()}
    ordered_ids = [name for order in page.iterfind("{*}ReadingOrder") for name in _region_ids(order)]
    lines = [
        Line(line, line.get("id", ""), texts[line], _shape(line, "Baseline"), _outline(line), _angle(line))
        for line in in_reading_order(list(texts), ordered_ids, "id")
    ]
    size = page_size(page, "imageWidth", "imageHeight")
    return Layout(path, "PAGE", root, page.get("imageFilename", ""), size, "pixel", lines)


def _regions(page: Element) -> list[Element]:
    """All that holds lines. Transkribus lists a table's cells column by column, and they are read row by row."""
    regions = dict.fromkeys(next(line.iterancestors()) for line in page.iter("{*}TextLine"))
    siblings = itertools.groupby(regions, key=lambda region: region.getparent())
    return [
        region
        for _, group in siblings
        for region in sorted(group, key=lambda cell: (number(cell, "row") or 0, number(cell, "col") or 0))
    ]


def _region_ids(group: Element) -> Iterator[str]:
    for member in sorted(group.iterchildren("{*}*"), key=_index):
        yield from _region_ids(member)
        if name := member.get("regionRef"):
            yield name


def _index(element: Element) -> float:
    """Its place among its siblings, by the schema's attribute or by that of Transkribus."""
    index = number(element, "index")
    if index is not None:
        return index
    custom = re.search(r"readingOrder\s*\{\s*index:\s*(\d{1,9})", element.get("custom", ""))
    return int(custom[1]) if custom else math.inf


def _children(parent: Element, name: str) -> list[Element]:
    return sorted(parent.iterfind(f"{{*}}{name}"), key=_index)


def _line_texts(region: Element) -> dict[Element, str]:
    lines = _children(region, "TextLine")
    texts = [_text(line) for line in lines]
    if not any(texts) and len(rows := _own_text(region).split("\n")) == len(lines):
        texts = rows
    return dict(zip(lines, texts, strict=True))


def _text(line: Element) -> str:
    words = (_own_text(word) or "".join(map(_own_text, _children(word, "Glyph"))) for word in _children(line, "Word"))
    return _own_text(line) or " ".join(filter(None, words))


def _own_text(element: Element) -> str:
    """Of several versions, the schema makes the one with the lowest index the main one."""
    for version in _children(element, "TextEquiv")[:1]:
        for content in (*version.iterfind("{*}Unicode"), *version.iterfind("{*}PlainText")):
            if text := str(content.xpath("string()")).strip():
                return text
    return ""


def _shape(element: Element, name: str) -> np.ndarray:
    shape = element.find(f"{{*}}{name}")
    if shape is None:
        return NO_POINTS
    listed = [[number(point, "x") or 0, number(point, "y") or 0] for point in shape.iterfind("{*}Point")]  # before 2013
    if len(listed) > MAX_POINTS:
        raise BadElement(shape, f"it is over the limit of {MAX_POINTS:,} points. Simplify the shape.")
    return np.array(listed, float) if listed else points(shape, "points")


def _outline(line: Element) -> np.ndarray:
    outline = _shape(line, "Coords")
    if len(outline) > 2:
        return outline
    return box_around([outline, *(_shape(word, "Coords") for word in line.iterfind("{*}Word"))])


def _angle(line: Element) -> float:
    holders = (line, *line.iterancestors())
    direction = next(filter(None, (holder.get("readingDirection") for holder in holders)), "")
    orientation = next(filter(None, (number(holder, "orientation") for holder in holders)), 0.0)
    return orientation + ANGLES.get(direction, 0.0)


def fill_page_xml(predictions: Mapping[Line, Prediction]) -> None:
    """Sets the lines' texts, and keeps their words and regions in step with them.

    Some programs read a line's words where it has any, and join all its versions, so nothing stale may stay.
    """
    for line, prediction in predictions.items():
        main = _set_text(line.element, prediction.text)
        main.set("conf", f"{prediction.confidence:.4f}")
        words = _children(line.element, "Word")
        for stale in [version for version in line.element.iter("{*}TextEquiv") if version is not main]:
            remove(stale)
        if len(texts := prediction.text.split()) == len(words):
            for word, text in zip(words, texts, strict=True):
                _set_text(word, text)
        else:
            for word in words:
                remove(word)
    for region in dict.fromkeys(holder for line in predictions for holder in line.element.iterancestors()):
        if region.find("{*}TextEquiv") is not None:
            lines = _children(region, "TextLine") or region.iter("{*}TextLine")
            _set_text(region, "\n".join(map(_own_text, lines))).attrib.pop("conf", "")


def _set_text(element: Element, text: str) -> Element:
    """Returns the main version, which it puts first, as many readers look no further."""
    first = element.find("{*}TextEquiv")
    if first is None:
        place = max((i for i, child in enumerate(element, 1) if _comes_before_text(child)), default=0)
        main = new_child(element, "TextEquiv")
        element.insert(place, main)
    else:
        main = _children(element, "TextEquiv")[0]
        if main is not first:
            first.addprevious(main)
    for plain in main.findall("{*}PlainText"):
        remove(plain)
    content = main.find("{*}Unicode")
    if content is None:
        content = new_child(main, "Unicode")
    del content[:]
    content.text = text
    return main


def _comes_before_text(child: Element) -> bool:
    return isinstance(child.tag, str) and tag(child) in BEFORE_TEXT  # a comment has no name
