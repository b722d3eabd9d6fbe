"""From scans without XML to each output, with the general finder and a reader that goes by the ink."""

import csv
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pikepdf
import pypdfium2
import pytest
import scipy
import tifffile
from pdfminer.high_level import extract_pages
from pdfminer.layout import LAParams
from PIL import ExifTags, Image
from sample_pages import FONT, LINE_FORMAT, printed_page
from samples import write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.pages import scans
from reprise.data.pages.xml_files import read_layout
from reprise.data.text.direction import to_visual
from reprise.models.word_positions import Transcription, Word
from reprise.reports.page_reading import Recognizer
from reprise.reports.transcripts import write_transcripts
from reprise.tasks.ocr_pages import marker

MARK = marker()
# A line is known by its number of words.
LINES = ["harbour  master", "ships  <&>  cargo", "=sum  of  all  dues"]
HEBREW = ["שלום עולם", "ספר 12 עמודים", "אחד שני שלוש ארבע"]
PAGE = printed_page(LINES)
TEXT = "".join(f"{' '.join(line.split())}\n" for line in LINES)


def predict(*inputs, output, texts=LINES, xml_format="auto", **options):
    def read(line):
        ink = scipy.ndimage.binary_closing(np.pad(line.min(axis=0) < 150, 20), np.ones(12))[20:-20]
        spans = [span for (span,) in scipy.ndimage.find_objects(scipy.ndimage.label(ink)[0])]
        words = texts[len(spans) - 2].split()
        spans = spans[::-1] if texts is HEBREW else spans
        placed = [
            Word(word, to_visual(word, "rtl"), span.start / len(ink), span.stop / len(ink), 0.9)
            for word, span in zip(words, spans, strict=True)
        ]
        return Transcription(" ".join(words), 0.5, placed)

    recognizer = Recognizer(lambda lines: list(map(read, lines)), MARK, LINE_FORMAT, 8, knows_pages=True)
    write_transcripts(inputs, output, Path("samples"), recognizer, ReadOptions("cache", **options), xml_format)


def save_book(path, pages=(PAGE, PAGE[:128])):
    first, *others = map(Image.fromarray, pages)
    first.save(path, save_all=True, append_images=others, dpi=(200, 200))


def assert_is_box_of_master(left, top, right, bottom):
    start, end = (50 + FONT.getlength(text) for text in ("harbour  ", "harbour  master"))
    assert (left, right) == pytest.approx((start, end), abs=5)
    assert 50 < top < 72 and 78 <= bottom < 95


def found(path, word):
    """Each place of a word by PDFium's search, in the pixels of a page that is shown 900 wide."""
    places = []
    for page in pypdfium2.PdfDocument(path):
        text = page.get_textpage()
        search = text.search(word)
        shown = page.render(900 / page.get_width()).get_posconv(page)
        while match := search.get_next():
            boxes = [text.get_charbox(index, loose=True) for index in range(match[0], sum(match))]
            corners = [shown.to_bitmap(*corner) for box in boxes for corner in (box[:2], box[2:])]
            places.append([*np.min(corners, axis=0), *np.max(corners, axis=0)])
    return places


@pytest.mark.parametrize("name", ["book.pdf", "book.tif"])
def test_a_file_of_many_pages_gives_text_rows_and_a_folder_that_can_be_read_again(name):
    save_book(name)
    for output in ("out.txt", "out.csv", "out"):
        predict(name, output=output)
    assert Path("out.txt").read_text() == f"{TEXT}\nharbour master\nships <&> cargo\n"
    with Path("out.csv").open() as file:
        rows = list(csv.reader(file))
    assert rows[3:5] == [
        [name, "'=sum of all dues", "0.5", "line_3", "1"],
        [name, "harbour master", "0.5", "line_1", "2"],
    ]
    assert Image.open("out/book-0002.png").size == (900, 128)
    predict("out", output="again.txt")
    assert Path("again.txt").read_text() == Path("out.txt").read_text()


@pytest.mark.parametrize("xml_format", ["alto", "page"])
def test_new_xml_has_lines_and_words_at_their_places(xml_format):
    write("p.png", PAGE)
    predict("p.png", output="p.xml", xml_format=xml_format)
    layout = read_layout(Path("p.xml"))
    assert (layout.format.lower(), layout.image_name, layout.size) == (xml_format, "p.png", (900, 640))
    assert "".join(f"{line.text}\n" for line in layout.lines) == TEXT
    assert [line.baseline[:, 1].mean() for line in layout.lines] == pytest.approx([80, 116, 152], abs=3)
    if xml_format == "alto":
        word = ElementTree.parse("p.xml").find(".//{*}String[@CONTENT='master']")
        left, top, width, height = (int(word.get(name)) for name in ("HPOS", "VPOS", "WIDTH", "HEIGHT"))
        assert_is_box_of_master(left, top, left + width, top + height)
    other = {"alto": "page", "page": "alto"}[xml_format]
    predict("p.xml", output="other/p.xml", xml_format=other)
    assert read_layout(Path("other/p.xml")).format.lower() == other


def test_hocr_holds_all_pages():
    save_book("book.tif")
    predict("book.tif", output="out.hocr")
    root = ElementTree.parse("out.hocr")
    assert len(root.findall(".//*[@class='ocr_page']")) == 2
    words = root.findall(".//*[@class='ocrx_word']")
    assert [word.text for word in words[:9]] == TEXT.split()
    assert_is_box_of_master(*map(int, words[1].get("title").split(";")[0].split()[1:]))


@pytest.mark.parametrize("orientation", [1, 3, 5, 6, 8])
def test_a_photograph_goes_into_the_pdf_as_it_is_and_upright(orientation):
    turn = {3: "ROTATE_180", 5: "TRANSPOSE", 6: "ROTATE_90", 8: "ROTATE_270"}.get(orientation)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (Image.fromarray(PAGE).transpose(Image.Transpose[turn]) if turn else Image.fromarray(PAGE)).save("p.jpg", exif=exif)
    predict("p.jpg", output="out.pdf")
    assert Path("p.jpg").read_bytes() in Path("out.pdf").read_bytes()
    assert np.abs(scans.Scan(Path("out.pdf"), 1).pixels() - PAGE.astype(int)).mean() < 1
    assert_is_box_of_master(*found("out.pdf", "master")[0])


def test_images_and_pdfs_are_bound_in_their_order_without_loss(monkeypatch):
    monkeypatch.setattr("reprise.reports.searchable_pdf.PAGES_IN_MEMORY", 2)
    colour = np.dstack([PAGE, PAGE, PAGE // 2])
    write("in/1.png", colour)
    save_book("in/2.pdf")
    Image.fromarray(PAGE > 150).save("in/10.tif", compression="group4")
    predict("in", output="out.pdf")
    with pikepdf.open("out.pdf") as pdf:
        assert not pdf.check_pdf_syntax()
    images = [next(page.get_objects([pypdfium2.raw.FPDF_PAGEOBJ_IMAGE])) for page in pypdfium2.PdfDocument("out.pdf")]
    np.testing.assert_array_equal(images[0].get_bitmap().to_pil().convert("RGB"), colour)
    np.testing.assert_array_equal(images[3].get_bitmap().to_pil().convert("L"), 255 * (PAGE > 150))
    assert [len(found("out.pdf", word)) for word in ("master", "dues")] == [4, 3]
    [figure] = [one for one in next(extract_pages("out.pdf", laparams=LAParams(all_texts=True))) if one.name != "Scan"]
    assert "".join(box.get_text() for box in figure).split() == TEXT.split()


def test_a_turned_and_cropped_pdf_keeps_its_title_and_loses_an_earlier_reading():
    save_book("in.pdf", [np.rot90(np.pad(PAGE, 100))])
    with pikepdf.open("in.pdf", allow_overwriting_input=True) as pdf:
        pdf.pages[0].Rotate, pdf.pages[0].CropBox = 90, [0.36 * side for side in (100, 100, 740, 1000)]
        pdf.docinfo.Title = "Dues"
        pdf.save()
    predict("in.pdf", output="once.pdf")
    predict("once.pdf", output="twice.pdf")
    [place] = found("twice.pdf", "master")
    assert_is_box_of_master(*place)
    assert pypdfium2.PdfDocument("twice.pdf").get_metadata_value("Title") == "Dues"
    np.testing.assert_array_equal(*(scans.Scan(Path(name), 1).pixels() for name in ("in.pdf", "twice.pdf")))


def test_right_to_left_columns_are_read_from_the_right_and_their_words_are_found():
    write("p.png", printed_page([LINES[0]] * 5, [LINES[2]] * 5))
    predict("p.png", output="out.txt", texts=HEBREW)
    assert Path("out.txt").read_text().splitlines() == [HEBREW[2]] * 5 + [HEBREW[0]] * 5
    predict("p.png", output="out.pdf", texts=HEBREW)
    assert_is_box_of_master(*found("out.pdf", "שלום")[0])
    assert len(found("out.pdf", "שני שלוש")) == 5


def test_bad_pdfs_are_reported_with_their_causes_and_can_be_skipped(monkeypatch):
    Path("in").mkdir()
    save_book("in/good.pdf", [PAGE])
    save_book("in/long.pdf")
    monkeypatch.setattr(scans, "MAX_PAGES", 1)
    with pikepdf.open("in/good.pdf") as pdf:
        pdf.save("in/locked.pdf", encryption=pikepdf.Encryption(user="secret", owner="secret"))
    write("in/cut.pdf", Path("in/good.pdf").read_bytes()[:900])
    with pytest.raises(
        UserError, match=r"(?s)cut.pdf: the PDF is damaged.*locked.pdf: the PDF is encrypted.*of 1 pages"
    ):
        predict("in", output="out.txt")
    predict("in", output="out.txt", skip_bad_files=True)
    assert Path("out.txt").read_text() == TEXT
    with pytest.raises(UserError, match="would replace"):
        predict("in/good.pdf", output="in/good.pdf")


def test_a_blank_page_keeps_its_place_and_a_tiffs_preview_is_no_page(log):
    with tifffile.TiffWriter("book.tif") as file:
        file.write(np.full_like(PAGE, 235))
        file.write(PAGE[::8, ::8], subfiletype=1)
        file.write(PAGE)
    predict("book.tif", output="out.txt")
    assert Path("out.txt").read_text() == f"\n{TEXT}"
    assert "book.tif, page 1: no writing was found" in log.text


def test_a_tiffs_pages_are_turned_upright_and_one_that_is_cut_off_is_refused():
    tifffile.imwrite(
        "book.tif", np.stack([np.rot90(PAGE)] * 2), photometric="minisblack", extratags=[(274, "H", 1, 6, False)]
    )
    for number in (None, 2):
        np.testing.assert_array_equal(scans.Scan(Path("book.tif"), number).pixels(), PAGE)
    write("book.tif", Path("book.tif").read_bytes()[: PAGE.size + 1000])
    with pytest.raises(UserError, match=r"broken \(after page 1"):
        scans.scans_in(Path("book.tif"))


def test_pages_that_would_share_their_files_are_refused():
    write("in/p.png", PAGE)
    write("in/p.jpg", PAGE)
    with pytest.raises(UserError, match="would have one name"):
        predict("in", output="out")
