import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from sample_pages import (
    LINE_FORMAT,
    alto_lines,
    alto_xml,
    count_strokes,
    equiv,
    page_line,
    page_lines,
    page_pixels,
    page_xml,
    write_page,
)
from samples import split, write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.labels.options import LabelOptions
from reprise.data.pages import page_images
from reprise.data.pages.corpus import read_pages
from reprise.data.pages.page_files import page_files
from reprise.tasks.ocr_pages import marker

EXPECTED = [("a", 3), ("b", 5), ("c", 7)]


def read(root="data", labels=None, **options):
    flags = LabelOptions(labels)
    files = page_files(Path(root), flags)
    return read_pages(Path(root), files, LINE_FORMAT, marker(), ReadOptions("cache", **options), flags)


def pairs(**arguments):
    return [(line.text, count_strokes(line.images[0])) for line in read(**arguments).items]


@pytest.mark.parametrize(
    ("image", "xml", "named", "root"),
    [
        ("p.png", "p.xml", "p.png", ""),
        ("p.png", "p.xml", "p.png", "p.xml"),
        ("p.png", "page/p.xml", "p.png", "page"),
        ("p.PNG", "alto/p.xml", r"C:\scans\old name.tif", ""),
        ("p.png", "p.alto.xml", "/gone/x.tif", ""),
        ("é 1.png", "other.xml", "file:///gone/e%CC%81%201.jpg", ""),
        ("OCR-D-IMG/i_17.png", "OCR-D-GT/gt_1.xml", "OCR-D-IMG/i_17.png", "OCR-D-GT"),
        ("a/book/p.png", "b/book/p.xml", "p.png", ""),
    ],
)
def test_a_page_finds_its_image(image, xml, named, root):
    write_page(f"data/{image}", f"data/{xml}", named=named)
    write("data/mets.xml", "<mets/>")
    write("data/metadata.xml", "<trpDocMetadata/>")
    assert pairs(root=f"data/{root}") == EXPECTED


def test_pages_of_one_name_keep_to_their_own_images():
    write_page("data/images/one/p.png", "data/xml/one/p.xml")
    write_page("data/images/two/p.png", "data/xml/two/p.xml", "xy", (2, 4))
    assert pairs() == [*EXPECTED, ("x", 2), ("y", 4)]
    Path("data/images/two/p.png").unlink()
    with pytest.raises(UserError, match=r"both describe .* with different texts"):
        read()


def test_renamed_files_go_by_their_names_with_a_warning(log):
    write_page("data/1.png", named="2.png")
    write_page("data/2.png", texts="x", strokes=[2], named="3.png")
    assert pairs() == [*EXPECTED, ("x", 2)]
    assert "name one image and have the name of another" in log.text


def test_an_export_in_several_formats_counts_once_and_a_folder_can_be_chosen():
    write_page("data/p.1.png", "data/page/p.1.xml")
    write("data/alto/p.1.xml", alto_xml(alto_lines()))
    write("data/txt/p.1.txt", "a\nb\nc")
    write("data/regions/p.1.xml", page_xml(""))
    assert pairs() == EXPECTED
    write("data/alto/p.1.xml", alto_xml(alto_lines("xyz")))
    with pytest.raises(UserError, match="--labels=page"):
        read()
    assert pairs(labels="alto") == [("x", 3), ("y", 5), ("z", 7)]


@pytest.mark.parametrize("labels", [["0.gt.txt", "1.gt.txt", "2.gt.txt"], ["labels.csv"]])
def test_lines_with_their_pages_xml_lying_about_stay_lines(labels):
    write("data/p.xml", page_xml(page_lines()))
    for name in ["0.bin.png", "1.png", "2.png", *labels]:
        write(f"data/{name}", "")
    assert not page_files(Path("data"), LabelOptions())


@pytest.mark.parametrize(
    ("xml", "zoom"),
    [
        (page_xml(page_lines()), 2),
        (alto_xml(alto_lines(scale=4), "inch1200", 'WIDTH="1200" HEIGHT="800"'), 1),
        (alto_xml(alto_lines(scale=2), "mm10", ""), 1),
    ],
    ids=["scaled since", "other unit", "by resolution"],
)
def test_points_are_brought_to_the_images_pixels(xml, zoom):
    write("data/p.xml", xml)
    Image.fromarray(page_pixels().repeat(zoom, 0).repeat(zoom, 1)).save("data/p.png", dpi=(127, 127))
    assert pairs() == EXPECTED


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("is_upright", [True, False])
def test_xml_may_describe_a_photograph_turned_by_exif_or_as_stored(orientation, is_upright):
    write("data/p.xml", page_xml(page_lines()))
    image = Image.fromarray(page_pixels())
    turn = {5: "TRANSPOSE", 6: "ROTATE_90", 7: "TRANSVERSE", 8: "ROTATE_270"}[orientation]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    (image.transpose(Image.Transpose[turn]) if is_upright else image).save("data/p.jpg", exif=exif)
    assert pairs() == EXPECTED
    picture = read().items[0].images[0]
    assert picture[:, : picture.shape[1] // 2].min() < 128  # not mirrored


def test_all_problems_are_reported_together_and_can_be_skipped():
    write_page()
    write_page("data/cropped.png")
    write("data/cropped.png", page_pixels()[:150])
    write("data/lost.xml", page_xml(page_lines(), "lost.png"))
    write("data/empty.xml", "")
    write("data/odd.png", page_pixels([1]))
    lines = page_line(9, equiv("beyond")) + page_line(0, equiv("two&#10;lines")) + page_line(1, "")
    write("data/odd.xml", page_xml(f"<TextRegion>{lines}</TextRegion>", "odd.png"))
    with pytest.raises(UserError, match="5 problems") as error:
        read()
    for cause in ("another shape, 300x150", '"lost.png" is missing', "XML is broken", "no baseline", "several lines"):
        assert cause in str(error.value)
    assert pairs(skip_bad_files=True) == EXPECTED


def test_untranscribed_lines_are_left_out_and_no_other(log):
    long = "ab" * 100
    write_page(texts=[unicodedata.normalize("NFD", "é"), " ", long])
    first, last = read().items
    assert (first.text, last.text) == ("é", long)
    assert LINE_FORMAT.frames_in(last.images[0].shape[1]) == len(long)
    assert "too short for their texts" in log.text
    write_page(texts=["", ""])
    with pytest.raises(UserError, match="no lines with texts"):
        read()


def test_a_page_is_decoded_once_and_stays_in_one_split(monkeypatch):
    for number in range(6):
        write_page(f"data/{'test' if number == 5 else 'train'}/{number}.png", strokes=(number + 1, 2, 3))
    decoded = []
    read_image = page_images.read_image
    monkeypatch.setattr(page_images, "read_image", lambda path, mode: decoded.append(path) or read_image(path, mode))
    first = read()
    again = read()
    assert len(decoded) == 6
    np.testing.assert_array_equal(first.items[-1].images[0], again.items[-1].images[0])
    splits = split(again, 0.3, 0.1, seed=0)
    pages = {name: {str(line.page.file) for line in lines} for name, lines in splits.items()}
    assert pages["test"] == {"data/test/5.xml"}
    assert [len(splits[name]) for name in pages] == [3 * len(of_split) for of_split in pages.values()] == [9, 6, 3]


def test_the_fingerprint_follows_texts_and_shapes_but_not_the_folder():
    write_page()
    write_page("moved/p.png")
    fingerprint = read().fingerprint
    assert read("moved").fingerprint == fingerprint
    for old, new in [(">a<", ">z<"), ("280,", "270,")]:
        write("moved/p.xml", Path("data/p.xml").read_text().replace(old, new))
        assert read("moved").fingerprint != fingerprint
