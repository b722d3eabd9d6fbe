"""Writes scans as a PDF, each as it was, with invisible text over its words."""

import contextlib
import io
import itertools
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pikepdf
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pikepdf import Dictionary, Name, Pdf
from PIL import ExifTags

from ..core.atomic import atomic_write
from ..core.errors import UserError
from ..core.storage import scratch_folder
from ..data.pages.scans import POINTS_PER_INCH, USUAL_DPI, Scan, is_pdf
from ..data.pages.transcript import Transcript

PAGES_IN_MEMORY = 16  # so many are bound into a file at a time
MIN_STATED_DPI = 100  # a camera says 72, whatever it photographs
# The font's glyphs are all empty, and have these measures in thousandths of its size.
ADVANCE, ASCENT, DESCENT = 500, 800, -200
INVISIBLE = 3  # the text rendering mode
# By EXIF orientation: where an image's stored pixels go in the unit square.
PLACEMENTS = {
    2: (-1, 0, 0, 1, 1, 0), 3: (-1, 0, 0, -1, 1, 1), 4: (1, 0, 0, -1, 0, 1), 5: (0, -1, -1, 0, 1, 1),
    6: (0, -1, 1, 0, 0, 1), 7: (0, 1, 1, 0, 0, 0), 8: (0, 1, -1, 0, 1, 0),
}  # fmt: skip


class _Layer(NamedTuple):
    scan: Scan
    size: tuple[int, int]
    content: bytes  # compressed


def write_pdf(path: Path, pages: Iterable[Transcript]) -> None:
    """Only the texts are held in memory. One PDF as input is copied whole, with its bookmarks and metadata."""
    codes = {" ": 1}
    layers = [_Layer(page.scan, page.size, zlib.compress(_text_layer(page, codes))) for page in pages]
    with scratch_folder() as scratch, contextlib.ExitStack() as files:
        first = layers[0].scan.file
        try:
            if is_pdf(first) and all(layer.scan.file == first for layer in layers):
                pdf = files.enter_context(pikepdf.open(first))
                targets = [pdf.pages.p(layer.scan.number or 1) for layer in layers]
            else:
                pdf = files.enter_context(Pdf.new())
                for start in range(0, len(layers), PAGES_IN_MEMORY):
                    _bind(layers[start : start + PAGES_IN_MEMORY], scratch / f"{start}.pdf")
                    pdf.pages.extend(files.enter_context(pikepdf.open(scratch / f"{start}.pdf")).pages)
                targets = list(pdf.pages)
            resources = pdf.make_indirect(Dictionary(Font=Dictionary(Text=_font(pdf, list(codes)))))
            for page, layer in zip(targets, layers, strict=True):
                _remove_invisible_text(page, set())
                form = pdf.make_stream(layer.content, Filter=Name.FlateDecode, Type=Name.XObject, Subtype=Name.Form)
                form.BBox, form.Resources = [0, 0, *layer.size], resources
                page.add_overlay(form, pikepdf.Rectangle(page.cropbox) & pikepdf.Rectangle(page.mediabox))
            with atomic_write(path) as draft, draft.open("wb") as file:
                pdf.save(file, encryption=pdf.is_encrypted)
        except (pikepdf.PdfError, IndexError) as error:
            raise UserError(f"A PDF of --input is too damaged to be copied ({error}). Get a new copy of it.") from None


def _text_layer(page: Transcript, codes: dict[str, int]) -> bytes:
    """Each word is stretched over its box. PDF holds text as it stands, and viewers turn right-to-left text round."""
    operators = [f"BT {INVISIBLE} Tr /Text 1 Tf"]
    for line in page.lines:
        for word in sorted(line.words, key=lambda word: word.corners[0] @ (line.baseline[-1] - line.baseline[0])):
            top_left, _, bottom_right, bottom_left = word.corners * [1, -1] + [0, page.size[1]]
            # Viewers start a new line wherever the height changes, so all of a line's words lie on a straight one.
            start, end = line.baseline[[0, -1]] * [1, -1] + [0, page.size[1]]
            along = (end - start) / np.linalg.norm(end - start)
            up = np.array([-along[1], along[0]]) * np.linalg.norm(top_left - bottom_left)
            origin = start + along * ((bottom_left - start) @ along)
            across = along * max((bottom_right - bottom_left) @ along, 1) / (len(word.visual) * ADVANCE / 1000)
            glyphs = "".join(f"{codes.setdefault(one, len(codes) + 1):04x}" for one in f"{word.visual} ")
            operators.append(f"{' '.join(f'{value:.3f}' for value in (*across, *up, *origin))} Tm <{glyphs}> Tj")
    return "\n".join([*operators, "ET"]).encode()


def _font(pdf: Pdf, characters: Sequence[str]) -> Any:
    """It draws nothing, so it serves any script. Code i stands for `characters[i - 1]`."""
    names = [".notdef", "blank"]
    font = FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder(names)
    font.setupCharacterMap({32: "blank"})
    font.setupGlyf({name: TTGlyphPen(None).glyph() for name in names})
    font.setupHorizontalMetrics(dict.fromkeys(names, (ADVANCE, 0)))
    font.setupHorizontalHeader(ascent=ASCENT, descent=DESCENT)
    font.setupNameTable({"familyName": "Invisible", "styleName": "Regular"})
    font.setupPost()
    font.save(program := io.BytesIO())
    meanings = "".join(
        f"1 beginbfchar <{code:04x}> <{character.encode('utf-16-be').hex()}> endbfchar\n"
        for code, character in enumerate(characters, 1)
    )
    to_unicode = (
        "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapName /Invisible def /CMapType 2 def\n"
        f"1 begincodespacerange <0000> <ffff> endcodespacerange\n{meanings}"
        "endcmap CMapName currentdict /CMap defineresource pop end end"
    )
    descriptor = Dictionary(
        Type=Name.FontDescriptor, FontName=Name.Invisible, Flags=5, FontBBox=[0, DESCENT, ADVANCE, ASCENT],
        Ascent=ASCENT, Descent=DESCENT, CapHeight=ASCENT, ItalicAngle=0, StemV=80,
        FontFile2=pdf.make_stream(program.getvalue(), Length1=program.tell()),
    )  # fmt: skip
    glyphs = Dictionary(
        Type=Name.Font, Subtype=Name.CIDFontType2, BaseFont=Name.Invisible, DW=ADVANCE,
        CIDSystemInfo=Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0),
        CIDToGIDMap=pdf.make_stream(b"\0\1" * (len(characters) + 1)), FontDescriptor=pdf.make_indirect(descriptor),
    )  # fmt: skip
    return pdf.make_indirect(Dictionary(
        Type=Name.Font, Subtype=Name.Type0, BaseFont=Name.Invisible, Encoding=Name("/Identity-H"),
        DescendantFonts=[pdf.make_indirect(glyphs)], ToUnicode=pdf.make_stream(to_unicode.encode()),
    ))  # fmt: skip


def _remove_invisible_text(holder: Any, seen: set[tuple[int, int]]) -> None:
    """An earlier reading of the page would have each word found twice. `holder` is a page, or a form in one."""
    modes: list[Any] = [0]
    kept = []
    instructions = pikepdf.parse_content_stream(holder)
    for instruction in instructions:
        operator = str(instruction.operator)
        if operator == "q":
            modes.append(modes[-1])
        elif operator == "Q":
            modes = modes[:-1] or [0]
        elif operator == "Tr" and instruction.operands:
            modes[-1] = instruction.operands[0]
        if operator not in ("Tj", "TJ", "'", '"') or modes[-1] != INVISIBLE:
            kept.append(instruction)
    if len(kept) < len(instructions):
        if isinstance(holder, pikepdf.Page):
            holder.contents_coalesce()
        (holder.Contents if isinstance(holder, pikepdf.Page) else holder).write(pikepdf.unparse_content_stream(kept))
    for _, form in holder.get(Name.Resources, {}).get("/XObject", {}).items():
        if isinstance(form, pikepdf.Stream) and form.get(Name.Subtype) == Name.Form and form.objgen not in seen:
            seen.add(form.objgen)
            _remove_invisible_text(form, seen)


def _bind(layers: Sequence[_Layer], path: Path) -> None:
    with Pdf.new() as pdf, contextlib.ExitStack() as sources:
        for file, of_file in itertools.groupby(layers, lambda layer: layer.scan.file):
            source = sources.enter_context(pikepdf.open(file)) if is_pdf(file) else None
            for layer in of_file:
                pdf.pages.append(_image_page(pdf, layer) if source is None else source.pages.p(layer.scan.number or 1))
        pdf.save(path)


def _image_page(pdf: Pdf, layer: _Layer) -> pikepdf.Page:
    """A JPEG goes in as it is, and any other image without loss."""
    with layer.scan.image() as image:
        dpi = [float(value) if value >= MIN_STATED_DPI else USUAL_DPI for value in image.info.get("dpi", (0, 0))]
        is_jpeg = image.format in ("JPEG", "MPO") and image.mode in ("L", "RGB")
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        size, mode = image.size, image.mode
    if orientation > 4 and layer.size == size != size[::-1] and layer.scan.number is None and is_jpeg:
        orientation = 1  # its XML describes the pixels as they are stored
    if is_jpeg:
        stream = pdf.make_stream(layer.scan.file.read_bytes(), Filter=Name.DCTDecode, BitsPerComponent=8)
    else:
        pixels = layer.scan.pixels(None)
        size, orientation = (pixels.shape[1], pixels.shape[0]), 1
        if mode == "1":
            stream = pdf.make_stream(zlib.compress(np.packbits(pixels > 0, axis=1).tobytes()), BitsPerComponent=1)
        else:  # differences from the pixel on the left compress better
            stream = pdf.make_stream(zlib.compress(np.diff(pixels, axis=1, prepend=np.uint8(0)).tobytes(), 3))
            stream.BitsPerComponent = 8
            stream.DecodeParms = Dictionary(Predictor=2, Colors=3 if pixels.ndim == 3 else 1, Columns=size[0])
        stream.Filter, mode = Name.FlateDecode, "RGB" if pixels.ndim == 3 else "L"
    stream.Type, stream.Subtype, (stream.Width, stream.Height) = Name.XObject, Name.Image, size
    stream.ColorSpace = Name.DeviceRGB if mode == "RGB" else Name.DeviceGray
    width, height = (side * POINTS_PER_INCH / dpi[0] for side in layer.size)
    placement = " ".join(map(str, PLACEMENTS.get(orientation, (1, 0, 0, 1, 0, 0))))
    contents = pdf.make_stream(f"q {width:.4f} 0 0 {height:.4f} 0 0 cm {placement} cm /Scan Do Q".encode())
    resources = Dictionary(XObject=Dictionary(Scan=stream))
    page = Dictionary(Type=Name.Page, MediaBox=[0, 0, width, height], Contents=contents, Resources=resources)
    return pikepdf.Page(pdf.make_indirect(page))
