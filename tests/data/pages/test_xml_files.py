import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from sample_pages import alto_xml, equiv, page_line, page_lines, page_xml
from samples import write

from reprise.core.errors import UserError
from reprise.data.pages.layout import Prediction
from reprise.data.pages.xml_files import MAX_LINES, MAX_XML_BYTES, filled_xml, read_layout


def read(xml):
    write("p.xml", xml)
    return read_layout(Path("p.xml"))


def texts(xml):
    return [line.text for line in read(xml).lines]


def in_line(content):
    return page_xml(f"<TextRegion>{page_line(0, content)}</TextRegion>")


def string(content, left=None, more=""):
    box = "" if left is None else f'HPOS="{left}" VPOS="0" WIDTH="20" HEIGHT="20"'
    return f'<String CONTENT="{content}" {box} {more}/>'


def filled(xml, *new_texts):
    """As another parser reads it."""
    layout = read(xml)
    predictions = {line: Prediction(text, 0.25) for line, text in zip(layout.lines, new_texts, strict=True)}
    return ElementTree.fromstring(filled_xml(layout, predictions))


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (equiv("guess", 'index="1"') + equiv("truth", 'index="0"'), "truth"),
        (equiv("ten", 'index="10"') + equiv("two", 'index="2"'), "two"),
        (equiv("first") + equiv("second"), "first"),
        (f"<Word>{equiv('word')}</Word>{equiv('line')}", "line"),
        (f"<Word>{equiv('two')}</Word><Word>{equiv('words')}</Word>{equiv('')}", "two words"),
        (f"<Word><Glyph>{equiv('o')}</Glyph><Glyph>{equiv('k')}</Glyph></Word>", "ok"),
        ("<TextEquiv><PlainText>plain</PlainText><Unicode/></TextEquiv>", "plain"),
        (equiv("\n  a<!-- note -->b <![CDATA[<c>]]> &amp;\n"), "ab <c> &"),
        ("", ""),
    ],
)
def test_the_text_of_a_page_line(content, text):
    assert texts(in_line(content)) == [text]


def test_a_regions_text_goes_to_its_lines_only_if_it_has_as_many():
    lines = page_line(0, "") + page_line(1, "")
    assert texts(page_xml(f"<TextRegion>{lines}{equiv('a&#10;b')}</TextRegion>")) == ["a", "b"]
    assert texts(page_xml(f"<TextRegion>{lines}{equiv('a b')}</TextRegion>")) == ["", ""]


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (string("a") + "<SP/>" + string("b"), "a b"),
        (string("a", 0) + string("b", 20), "a b"),
        (string("in", 0) + string("to", 20) + "<SP/>" + string("it", 50) + string("all", 80), "into it all"),
        (string("re", more='SUBS_CONTENT="replied"') + '<HYP CONTENT="-"/>', "re-"),
        (string("re-") + '<HYP CONTENT="-"/>', "re-"),
        (string("re") + '<HYP CONTENT="\xad"/>', "re-"),
        (string("re") + '<HYP CONTENT="¬"/>', "re¬"),
        ('<String CONTENT="a"><ALTERNATIVE>b</ALTERNATIVE></String>', "a"),
    ],
)
def test_the_text_of_an_alto_line(content, text):
    assert texts(alto_xml(f"<TextLine>{content}</TextLine>")) == [text]


@pytest.mark.parametrize("baseline", ["10 28 90 28", "10,28 90,28", "(10, 28) (90, 28)", "28", "28.0"])
def test_each_form_of_an_alto_baseline(baseline):
    [line] = read(alto_xml(f'<TextLine HPOS="10" VPOS="5" WIDTH="80" HEIGHT="30" BASELINE="{baseline}"/>')).lines
    assert line.baseline.tolist() == [[10, 28], [90, 28]]


def test_an_alto_box_holds_all_its_words_and_a_baseline_outside_it_is_none():
    box = 'HPOS="50" VPOS="2" WIDTH="40" HEIGHT="18" BASELINE="0"'
    [line] = read(alto_xml(f"<TextLine {box}>{string('a', 10)}</TextLine>")).lines
    assert line.outline.tolist() == [[10, 0], [90, 0], [90, 20], [10, 20]]
    assert not len(line.baseline)


def test_namespaces_prefixes_encodings_and_old_points_make_no_difference():
    xml = page_xml(page_lines(["é"]))
    prefixed = re.sub("<(/?)", r"<\1pc:", xml).replace("xmlns=", "xmlns:pc=")
    corners = '<Point x="20" y="15"/><Point x="280" y="15"/><Point x="280" y="45"/><Point x="20" y="45"/>'
    old = re.sub("<Coords .*?/>", f"<Coords>{corners}</Coords>", xml).replace("2019-07-15", "2010-03-19")
    latin = b'<?xml version="1.0" encoding="ISO-8859-1"?>' + xml.encode("latin-1")
    for variant in (prefixed, old, re.sub(' xmlns=".*?"', "", xml), latin, xml.encode("utf-16")):
        [line] = read(variant).lines
        assert (line.text, line.outline.tolist()) == ("é", [[20, 15], [280, 15], [280, 45], [20, 45]])


def test_lines_come_in_reading_order():
    def line(text, index=0):
        return f'<TextLine custom="readingOrder {{index:{index};}}">{equiv(text)}</TextLine>'

    cells = [(0, 0, "3"), (1, 0, "5"), (0, 1, "4")]
    table = "".join(f'<TableCell row="{row}" col="{col}">{line(text)}</TableCell>' for row, col, text in cells)
    body = f"""
        <ReadingOrder><OrderedGroup>
          <RegionRefIndexed index="10" regionRef="table"/>
          <OrderedGroupIndexed index="2"><RegionRefIndexed index="0" regionRef="head"/></OrderedGroupIndexed>
        </OrderedGroup></ReadingOrder>
        <TextRegion id="unlisted">{line("6")}</TextRegion>
        <TableRegion id="table">{table}</TableRegion>
        <TextRegion id="head">{line("2", 1)}{line("1", 0)}</TextRegion>"""
    assert texts(page_xml(body)) == list("123456")
    order = '<ReadingOrder><OrderedGroup><ElementRef REF="b1"/><ElementRef REF="b2"/></OrderedGroup></ReadingOrder>'
    blocks = "".join(f'<TextBlock ID="b{text}"><TextLine>{string(text)}</TextLine></TextBlock>' for text in "21")
    assert texts(alto_xml(blocks, before=order)) == ["1", "2"]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ('<!DOCTYPE PcGts [<!ENTITY e SYSTEM "other.txt">]>' + in_line(equiv("&e;")), "DOCTYPE"),
        ('<!DOCTYPE alto [<!ENTITY e "x">]>' + alto_xml(f"<TextLine>{string('&e;')}</TextLine>"), "DOCTYPE"),
        ('<!DOCTYPE PcGts SYSTEM "other.txt">' + in_line(equiv("&e;")), "DOCTYPE"),
        (in_line(equiv("&nbsp;")), "line 3: the XML is broken"),
        (in_line("")[:-20], "the XML is broken"),
        ("", "the XML is broken"),
        ("<mets/>", 'neither PAGE nor ALTO, as it begins with "mets"'),
        (in_line('<Baseline points="1,2 3"/>'), "line 3: points must hold pairs"),
        (in_line('<Baseline points="1,2 nan,4"/>'), "line 3: points must hold numbers"),
        (in_line(f'<Baseline points="{"1,2 " * 20_001}"/>'), "limit of 20,000 points"),
        (alto_xml('<TextLine HPOS="1,5"/>'), 'HPOS must be one number .* not "1,5"'),
        (alto_xml("</Page><Page>"), "2 pages"),
        (alto_xml("<TextLine/>" * (MAX_LINES + 1)), "limit of 20,000 lines"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_xml_is_refused_with_its_place(xml, message):
    write("other.txt", "outside")
    with pytest.raises(UserError, match=f"^p.xml.*{message}"):
        read(xml)


def test_a_file_over_the_limit_is_not_parsed():
    with Path("p.xml").open("wb") as file:
        file.truncate(MAX_XML_BYTES + 1)
    with pytest.raises(UserError, match="limit of 32 MiB"):
        read_layout(Path("p.xml"))


def test_filled_page_keeps_the_schemas_order_and_no_stale_text():
    words = f"<Word><Glyph>{equiv('old')}</Glyph>{equiv('old')}</Word><Word/>"
    versions = equiv("other", 'index="2"') + equiv("old", 'index="1"')
    lines = page_line(0, f"<!-- c -->{words}<TextStyle/>") + page_line(1, words + versions)
    root = filled(page_xml(f"<TextRegion>{lines}{equiv('old')}</TextRegion>"), "a <&>", "b\x01")
    first, second = root.findall(".//{*}TextLine")
    assert [child.tag.split("}")[1] for child in first] == ["Coords", "Word", "Word", "TextEquiv", "TextStyle"]
    found = [content.text for content in root.findall(".//{*}Unicode")]
    assert found == ["a", "<&>", "a <&>", "b\ufffd", "a <&>\nb\ufffd"]
    assert [child.tag.split("}")[1] for child in second] == ["Coords", "TextEquiv"]  # its two words no longer fit
    assert second.find("{*}TextEquiv").attrib == {"index": "1", "conf": "0.2500"}


def test_filled_alto_keeps_the_boxes_of_words_where_as_many_were_read():
    words = string("x", 0, 'CC="1" SUBS_CONTENT="xy"') + "<SP/>" + string("y", 40) + '<HYP CONTENT="-"/>'
    xml = alto_xml(f'<TextLine>{words}</TextLine><TextLine>{words}</TextLine><TextLine HPOS="1"/>')
    root = filled(xml, "a b-", "a b c", '"d"')
    assert [[child.attrib for child in line] for line in root.findall(".//{*}TextLine")] == [
        [
            {"CONTENT": "a", "HPOS": "0", "VPOS": "0", "WIDTH": "20", "HEIGHT": "20", "WC": "0.2500"},
            {},
            {"CONTENT": "b-", "HPOS": "40", "VPOS": "0", "WIDTH": "20", "HEIGHT": "20", "WC": "0.2500"},
        ],
        [{"CONTENT": "a b c", "HPOS": "0", "VPOS": "0", "WIDTH": "60", "HEIGHT": "20", "WC": "0.2500"}],
        [{"CONTENT": '"d"', "WC": "0.2500"}],
    ]


def test_all_but_the_texts_is_kept():
    xml = "<!-- before -->" + page_xml(f'<!-- inside --><x:y xmlns:x="urn:x" z="1"/>\n  {page_lines(["old"])}')
    layout = read(xml)
    written = filled_xml(layout, {layout.lines[0]: Prediction("new", 1)}).decode()
    assert written.splitlines()[1:] == xml.replace(equiv("old"), equiv("new", 'conf="1.0000"')).splitlines()
