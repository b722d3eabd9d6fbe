"""Writes a page that has been read as ALTO 4, as PAGE 2019 or as hOCR, with its blocks, lines and words."""

import datetime
from collections.abc import Iterable, Sequence

import numpy as np
from lxml import etree
from lxml.builder import ElementMaker

from ..data.pages.layout import Element, box_around
from ..data.pages.transcript import ReadLine, Transcript
from ..data.pages.xml_files import xml_text

ALTO = "http://www.loc.gov/standards/alto/ns-v4#"
PAGE = "http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15"
XSI = "http://www.w3.org/2001/XMLSchema-instance"
SCHEMAS = {ALTO: "http://www.loc.gov/standards/alto/v4/alto-4-2.xsd", PAGE: f"{PAGE}/pagecontent.xsd"}
HOCR_START = b"""<!DOCTYPE html>
<html xmlns="http://www.w3.org/1999/xhtml">
<head>
<title></title>
<meta http-equiv="Content-Type" content="text/html; charset=utf-8"/>
<meta name="ocr-system" content="Reprise"/>
<meta name="ocr-capabilities" content="ocr_page ocr_carea ocr_par ocr_line ocrx_word ocrp_dir ocrp_wconf"/>
</head>
<body>
"""
HOCR_END = b"</body>\n</html>\n"


def alto_xml(page: Transcript, image_name: str) -> bytes:
    new = ElementMaker(namespace=ALTO, nsmap={None: ALTO, "xsi": XSI})

    def box(points: np.ndarray) -> dict[str, str]:
        left, top, right, bottom = _bounds(points, page)
        return {"HPOS": str(left), "VPOS": str(top), "WIDTH": str(right - left), "HEIGHT": str(bottom - top)}

    def text_line(line: ReadLine, name: str) -> Element:
        pieces = []
        for word in line.words:
            pieces += [
                new.SP(),
                new.String(box(word.corners), CONTENT=xml_text(word.text), WC=f"{word.confidence:.4f}"),
            ]
        return new.TextLine(
            new.Shape(new.Polygon(POINTS=_points(line.outline, page, " "))),
            *(pieces[1:] or [new.String(CONTENT="")]),
            {"ID": name, "BASELINE": _points(line.baseline, page, " ")} | box(line.outline),
        )

    blocks = [
        new.TextBlock({"ID": name} | box(_around(lines)), *(text_line(line, own) for line, own in lines.items()))
        for name, lines in _named_blocks(page)
    ]
    width, height = map(str, page.size)
    space = new.PrintSpace(*blocks, HPOS="0", VPOS="0", WIDTH=width, HEIGHT=height)
    source = new.sourceImageInformation(new.fileName(xml_text(image_name)))
    number = str(page.scan.number or 1)
    layout = new.Layout(new.Page(space, ID="page", PHYSICAL_IMG_NR=number, WIDTH=width, HEIGHT=height))
    return _document(new.alto(new.Description(new.MeasurementUnit("pixel"), source), layout), ALTO)


def page_xml(page: Transcript, image_name: str) -> bytes:
    new = ElementMaker(namespace=PAGE, nsmap={None: PAGE, "xsi": XSI})

    def coords(points: np.ndarray) -> Element:
        return new.Coords(points=_points(points, page, ","))

    def text(content: str, confidence: float | None = None) -> Element:
        return new.TextEquiv(
            new.Unicode(xml_text(content)), {} if confidence is None else {"conf": f"{confidence:.4f}"}
        )

    def text_line(line: ReadLine, name: str) -> Element:
        words = [
            new.Word(coords(word.corners), text(word.text, word.confidence), id=f"{name}_{number}")
            for number, word in enumerate(line.words, 1)
        ]
        baseline = new.Baseline(points=_points(line.baseline, page, ","))
        direction = {"readingDirection": "right-to-left"} if line.is_right_to_left else {}
        return new.TextLine(
            coords(line.outline), baseline, *words, text(line.text, line.confidence), direction, id=name
        )

    regions = [
        new.TextRegion(
            coords(_around(lines)),
            *(text_line(line, own) for line, own in lines.items()),
            text("\n".join(line.text for line in lines)),
            id=name,
        )
        for name, lines in _named_blocks(page)
    ]
    places = [new.RegionRefIndexed(index=str(at), regionRef=region.get("id")) for at, region in enumerate(regions)]
    order = [new.ReadingOrder(new.OrderedGroup(*places, id="order"))] if regions else []
    width, height = map(str, page.size)
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    metadata = new.Metadata(new.Creator("Reprise"), new.Created(now), new.LastChange(now))
    body = new.Page(*order, *regions, imageFilename=xml_text(image_name), imageWidth=width, imageHeight=height)
    return _document(new.PcGts(metadata, body), PAGE)


def hocr_page(page: Transcript, number: int) -> bytes:
    """One of the pages between `HOCR_START` and `HOCR_END`, counted from 0."""
    new = ElementMaker()

    def about(kind: str, points: np.ndarray, more: str = "") -> dict[str, str]:
        return {"class": kind, "title": f"bbox {' '.join(map(str, _bounds(points, page)))}{more}"}

    def text_line(line: ReadLine) -> Element:
        (x, y), (run, rise) = line.baseline[0], line.baseline[-1] - line.baseline[0]
        left, _, _, bottom = _bounds(line.outline, page)
        baseline = f"; baseline {rise / run:.4f} {y + (left - x) * rise / run - bottom:.0f}" if run > abs(rise) else ""
        words = [
            new.span(xml_text(word.text), about("ocrx_word", word.corners, f"; x_wconf {100 * word.confidence:.0f}"))
            for word in line.words
        ]
        direction = "rtl" if line.is_right_to_left else "ltr"
        spaced = [piece for word in words for piece in (word, " ")]
        return new.span(*spaced, "\n", about("ocr_line", line.outline, baseline), dir=direction)

    areas = [
        new.div(new.p(*map(text_line, lines), about("ocr_par", _around(lines))), about("ocr_carea", _around(lines)))
        for lines in page.blocks
    ]
    image = xml_text(str(page.scan.file)).replace("\\", "/").replace('"', '\\"')
    whole = about("ocr_page", np.array([(0, 0), page.size]), f'; image "{image}"; ppageno {number}')
    return etree.tostring(new.div("\n", *areas, whole, id=f"page_{number + 1}"), encoding="utf-8") + b"\n"


def _named_blocks(page: Transcript) -> list[tuple[str, dict[ReadLine, str]]]:
    """The ids of another file's lines need not be valid here, or differ, so lines are numbered anew."""
    names = {line: f"line_{number}" for number, line in enumerate(page.lines, 1)}
    return [(f"block_{at}", {line: names[line] for line in lines}) for at, lines in enumerate(page.blocks, 1)]


def _around(lines: Iterable[ReadLine]) -> np.ndarray:
    return box_around([line.outline for line in lines])


def _on_page(points: np.ndarray, page: Transcript) -> np.ndarray:
    return points.clip(0, page.size).round().astype(int)


def _bounds(points: np.ndarray, page: Transcript) -> Sequence[int]:
    return _on_page(box_around([points])[::2], page).ravel().tolist()


def _points(points: np.ndarray, page: Transcript, separator: str) -> str:
    return " ".join(f"{x}{separator}{y}" for x, y in _on_page(points, page))


def _document(root: Element, namespace: str) -> bytes:
    root.set(f"{{{XSI}}}schemaLocation", f"{namespace} {SCHEMAS[namespace]}")
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)
