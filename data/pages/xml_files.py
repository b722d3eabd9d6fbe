"""Opens and saves layout files. The parser loads no entities, and nothing from outside the file."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lxml import etree

from ...core.errors import UserError
from ..files import unreadable
from .alto import fill_alto, read_alto
from .layout import BadElement, Element, Layout, Line, Prediction, tag
from .page_xml import fill_page_xml, read_page_xml

MAX_XML_BYTES = 32 * 2**20
MAX_LINES = 20_000  # on one page
READERS = {"PcGts": read_page_xml, "alto": read_alto}  # by the root's name
PARSER_OPTIONS: dict[str, Any] = {"resolve_entities": False, "load_dtd": False, "no_network": True}
HEAD_BYTES = 2**16
NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def root_name(path: Path) -> str | None:
    """The name of the file's outermost element, or None if it does not begin as XML does."""
    parser = etree.XMLPullParser(["start"], recover=True, **PARSER_OPTIONS)
    try:
        if path.is_file():
            with path.open("rb") as file:
                parser.feed(file.read(HEAD_BYTES))
    except (OSError, etree.XMLSyntaxError):
        pass  # `read_layout` says what is wrong
    elements = (element for _, element in parser.read_events() if isinstance(element, Element))
    return next((element.tag.rpartition("}")[2] for element in elements), None)


def read_layout(path: Path) -> Layout:
    root = _parse(path)
    if tag(root) not in READERS:
        raise UserError(f'{path}: it is neither PAGE nor ALTO, as it begins with "{tag(root)}". Export one of those.')
    if sum(1 for _ in root.iter("{*}TextLine")) > MAX_LINES:
        raise UserError(f"{path}: it is over the limit of {MAX_LINES:,} lines on a page. Split it.")
    try:
        return READERS[tag(root)](path, root)
    except BadElement as error:
        raise UserError(f"{path}, {error}") from None


def _parse(path: Path) -> Element:
    if not path.is_file():
        raise UserError(f"{path}: it is a broken link, or no ordinary file.")
    if path.stat().st_size > MAX_XML_BYTES:
        raise UserError(f"{path}: it is over the limit of {MAX_XML_BYTES >> 20} MiB. Export it without glyphs.")
    try:
        root = etree.fromstring(path.read_bytes(), etree.XMLParser(**PARSER_OPTIONS))
    except etree.XMLSyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: the XML is broken ({error.msg}). Export it again.") from None
    except OSError as error:
        raise UserError(unreadable(path, error)) from None
    if root.getroottree().docinfo.internalDTD is not None:  # without one, the parser refuses every entity
        raise UserError(f"{path}: it has a DOCTYPE, whose entities are never loaded. Remove that, and spell them out.")
    return root


def xml_text(text: str) -> str:
    """With the replacement character for those that XML cannot hold."""
    return NOT_IN_XML.sub("\ufffd", text)


def filled_xml(layout: Layout, predictions: Mapping[Line, Prediction]) -> bytes:
    """The file with these texts in it. This changes the layout's elements."""
    predictions = {line: replace(one, text=xml_text(one.text)) for line, one in predictions.items()}
    (fill_page_xml if layout.format == "PAGE" else fill_alto)(predictions)
    return etree.tostring(layout.root.getroottree(), encoding="UTF-8", xml_declaration=True) + b"\n"
