import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sample_pages import LINE_FORMAT, count_strokes, equiv, page_line, page_xml, printed_page, write_page
from samples import write

from reprise.core.errors import UserError
from reprise.data.files import ReadOptions
from reprise.data.pages.training_pages import PageLine, TrainingPage
from reprise.models.word_positions import Transcription
from reprise.reports.line_errors import Reading
from reprise.reports.page_errors import report_pages
from reprise.reports.page_reading import Recognizer
from reprise.reports.transcripts import write_transcripts
from reprise.tasks.ocr_pages import marker

MARK = marker()


def predict(*inputs, output=None, read=lambda line: (str(count_strokes(line)), 0.5), **options):
    recognizer = Recognizer(lambda lines: [Transcription(*read(line)) for line in lines], MARK, LINE_FORMAT, 2)
    write_transcripts(inputs, output, Path("samples"), recognizer, ReadOptions("cache", **options))


def texts_in(path):
    return [content.text for content in ElementTree.parse(path).findall(".//{*}Unicode")]


@pytest.mark.parametrize("name", ["data", "data/p.png", "data/page", "data/page/p.xml"])
def test_a_page_is_read_by_whichever_of_its_files_is_named(name, capsys):
    write_page(xml="data/page/p.xml")
    write("data/mets.xml", "<mets/>")
    predict(name)
    rows = [row.split("\t")[1:] for row in capsys.readouterr().out.splitlines()]
    assert rows == [["3", "0.5", "l0", "1"], ["5", "0.5", "l1", "1"], ["7", "0.5", "l2", "1"]]
    assert texts_in("samples/pages/p.xml") == ["3", "5", "7"]


def test_the_outputs_name_chooses_its_form():
    write_page("data/a/p.png")
    write_page("data/b/p.png", texts=[""], strokes=[2])
    for output in ("out", "out.txt", "out.json"):
        predict("data", output=output)
    predict("data/b/p.png", output="out.xml")
    assert (texts_in("out/a/p.xml"), texts_in("out/b/p.xml"), texts_in("out.xml")) == (["3", "5", "7"], ["2"], ["2"])
    assert Path("out/a/p.txt").read_text() == "3\n5\n7\n"
    assert Path("out.txt").read_text() == "3\n5\n7\n\n2\n"
    last = {"file": "data/b/p.xml", "text": "2", "confidence": 0.5, "line": "l0", "page": 1}
    assert json.loads(Path("out.json").read_text())[-1] == last
    with pytest.raises(UserError, match="can hold one page"):
        predict("data", output="out.xml")


@pytest.mark.parametrize("name", ["data/p.png", "data/p.xml", "data"])
@pytest.mark.parametrize("output", ["data", "data/p.xml", "link"])
def test_the_input_is_never_written_over(name, output):
    write_page()
    Path("link").symlink_to("data")
    with pytest.raises(UserError, match="would replace"):
        predict(name, output=output)
    assert texts_in("data/p.xml") == ["a", "b", "c"]


def test_a_line_without_a_place_loses_its_old_text_with_a_warning(log):
    write_page()
    write("data/p.xml", page_xml(f"<TextRegion>{page_line(0, '')}{page_line(9, equiv('old'))}</TextRegion>"))
    predict("data", output="out.xml")
    assert texts_in("out.xml") == ["3", None]
    assert "no place on the image, and so no text: l9" in log.text


@pytest.mark.parametrize(("other_confidence", "expected"), [(0.01, "small"), (0.5, "large")])
def test_lines_are_framed_otherwise_only_where_the_model_is_clearly_surer(other_confidence, expected):
    def read(line):
        is_small = (line < 128).any(axis=1).mean() < 0.6
        return ("small", 0.6) if is_small else ("large", other_confidence)

    write_page()
    predict("data", output="out.xml", read=read)
    assert texts_in("out.xml") == [expected] * 3


def test_a_page_whose_xml_has_no_lines_gets_them_from_the_finder():
    write("data/p.png", printed_page(["the first line", "and another one"]))
    write("data/p.xml", page_xml("", size=(900, 640)))
    predict("data", output="out", read=lambda line: ("text", 0.9))
    assert Path("out/p.txt").read_text() == "text\ntext\n"


def test_a_page_with_broken_xml_is_not_read_as_a_line():
    write_page()
    write_page("data/broken.png")
    write("data/broken.xml", "<PcGts>")
    predict("data/p.png")
    with pytest.raises(UserError, match=r"broken\.xml, line 1: the XML is broken"):
        predict("data/broken.png")


def test_a_large_picture_of_one_word_is_no_page(capsys):
    write("word.png", printed_page(["Bakery"])[50:95, 40:140].repeat(14, 0).repeat(14, 1))
    predict("word.png", read=lambda line: ("word", 0.3))
    assert capsys.readouterr().out == "word.png\tword\t0.3\n"


def test_errors_are_listed_by_page_worst_first():
    pages = {name: TrainingPage(Path(name), None, None) for name in "ab"}

    def reading(page, name, true, read):
        return Reading(PageLine((), true, f"{page}#{name}", page=pages[page]), true, read)

    readings = [reading("a", "1", "abcdefgh", "abcdef"), reading("b", "1", "ab", "ab"), reading("b", "2", "=d", "")]
    assert report_pages(readings, Path("test")) == {
        "worst_pages": [{"page": "b", "cer": 0.5}, {"page": "a", "cer": 0.25}]
    }
    with Path("test-pages.csv").open() as file:
        assert list(csv.reader(file))[1] == ["b", "0.5", "2", "4", "2", "2", "'=d", ""]
