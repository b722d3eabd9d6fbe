"""A page's lines as its XML describes them, whichever format that is."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lxml import etree

Element = etree._Element
MAX_COORDINATE = 1e7
MAX_POINTS = 20_000  # in one outline or baseline
SEPARATORS = str.maketrans(dict.fromkeys(",;()[]", " "))
NO_POINTS = np.zeros((0, 2))


class BadElement(ValueError):
    """Something in the XML that makes no sense. Whoever knows the file's name turns it into a `UserError`."""

    def __init__(self, element: Element, cause: str) -> None:
        super().__init__(f"line {element.sourceline}: {cause}")


@dataclass(frozen=True, eq=False)
class Line:
    """One line of writing. Points are (count, 2) arrays of x and y, and are empty where the file gives none.

    Attributes:
        angle: By how many degrees the writing is turned anticlockwise. A baseline overrules it.
    """

    element: Element
    id: str
    text: str
    baseline: np.ndarray
    outline: np.ndarray
    angle: float = 0.0

    @property
    def name(self) -> str:
        """What to search the file for."""
        return self.id[:100] or f"line {self.element.sourceline}"


@dataclass(frozen=True)
class Layout:
    """One XML file.

    Attributes:
        size: The page's width and height in the unit of its points, if it says.
        unit: "pixel", "mm10" or "inch1200".
        lines: In reading order.
    """

    path: Path
    format: str
    root: Element
    image_name: str
    size: tuple[float, float] | None
    unit: str
    lines: list[Line]


@dataclass(frozen=True)
class Prediction:
    text: str
    confidence: float


def tag(element: Element) -> str:
    """The element's name without its namespace, which differs with each version of a format."""
    return etree.QName(element).localname


def new_child(parent: Element, name: str) -> Element:
    return etree.SubElement(parent, etree.QName(etree.QName(parent).namespace, name))


def remove(element: Element) -> None:
    parent = element.getparent()
    assert parent is not None
    parent.remove(element)


def numbers(element: Element, attribute: str) -> np.ndarray:
    """All numbers in an attribute. Exporters write points as `1,2 3,4`, `1 2 3 4` or `(1, 2) (3, 4)`."""
    value = element.get(attribute, "")
    words = value.translate(SEPARATORS).split(maxsplit=2 * MAX_POINTS)
    if len(words) > 2 * MAX_POINTS:
        raise BadElement(element, f"{attribute} is over the limit of {MAX_POINTS:,} points. Simplify the shape.")
    try:
        values = np.array(words, float)
    except ValueError:
        values = np.array([np.nan])
    if not (np.abs(values) <= MAX_COORDINATE).all():
        raise BadElement(element, f'{attribute} must hold numbers up to {MAX_COORDINATE:,.0f}, not "{value[:60]}".')
    return values


def number(element: Element, attribute: str) -> float | None:
    value = element.get(attribute, "").strip()
    if not value:
        return None
    with contextlib.suppress(ValueError):
        if abs(float(value)) <= MAX_COORDINATE:
            return float(value)
    raise BadElement(element, f'{attribute} must be one number up to {MAX_COORDINATE:,.0f}, not "{value[:60]}".')


def points(element: Element, attribute: str) -> np.ndarray:
    values = numbers(element, attribute)
    if len(values) % 2:
        raise BadElement(element, f"{attribute} must hold pairs of x and y, and it has {len(values)} numbers.")
    return values.reshape(-1, 2)


def page_size(page: Element, width_attribute: str, height_attribute: str) -> tuple[float, float] | None:
    width = number(page, width_attribute) or 0
    height = number(page, height_attribute) or 0
    return (width, height) if width > 0 and height > 0 else None


def box_around(shapes: list[np.ndarray]) -> np.ndarray:
    corners = np.concatenate([NO_POINTS, *shapes])
    if not len(corners):
        return NO_POINTS
    left, top = corners.min(axis=0)
    right, bottom = corners.max(axis=0)
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def in_reading_order(lines: list[Element], ordered_ids: list[str], id_attribute: str) -> list[Element]:
    """Each line takes the place of the nearest listed element that holds it. Unlisted lines come last."""
    places = {name: place for place, name in enumerate(dict.fromkeys(ordered_ids))}

    def place_of(line: Element) -> int:
        names = (holder.get(id_attribute) for holder in (line, *line.iterancestors()))
        return next((places[name] for name in names if name in places), len(places))

    return sorted(lines, key=place_of)
