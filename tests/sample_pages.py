"""Small pages, whose lines can be told apart by their ink alone, and XML for them."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from samples import write

from reprise.data.text.lines import LineFormat

WIDTH = 300
HEIGHT = 200
PAGE_2019 = "http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15"
FONT = ImageFont.load_default(24)
ALTO_4 = "http://www.loc.gov/standards/alto/ns-v4#"


def _resize(image, height):
    width = max(round(image.shape[1] * height / image.shape[0]), 1)
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BOX))


LINE_FORMAT = LineFormat(32, _resize, lambda width: width // 4)


def page_pixels(strokes=(3, 5, 7)):
    """Line i has that many upright strokes, which stand on y = 40 + 50 i."""
    pixels = np.full((HEIGHT, WIDTH), 230, np.uint8)
    for line, count in enumerate(strokes):
        for x in range(30, 30 + 12 * count, 12):
            pixels[20 + 50 * line : 40 + 50 * line, x : x + 4] = 20
    return pixels


def printed_page(*columns, pitch=36, size=(900, 640)):
    """Real writing, for the finder. Line i of column j starts at x = 50 + 420 j and stands on y = 80 + pitch i."""
    image = Image.new("L", size, 235)
    for column, texts in enumerate(columns):
        for row, text in enumerate(texts):
            ImageDraw.Draw(image).text((50 + 420 * column, 80 + pitch * row), text, 30, FONT, anchor="ls")
    return np.asarray(image)


def count_strokes(picture):
    dark = picture[len(picture) // 2] < 128
    return int((dark[1:] & ~dark[:-1]).sum())


def page_xml(body, image="p.png", size=(WIDTH, HEIGHT)):
    page = f'<Page imageFilename="{image}" imageWidth="{size[0]}" imageHeight="{size[1]}">'
    return f'<PcGts xmlns="{PAGE_2019}">\n{page}\n{body}</Page></PcGts>'


def alto_xml(body, unit="pixel", page=f'WIDTH="{WIDTH}" HEIGHT="{HEIGHT}"', before=""):
    description = f"<Description><MeasurementUnit>{unit}</MeasurementUnit></Description>"
    return f'<alto xmlns="{ALTO_4}">{description}{before}<Layout><Page {page}>{body}</Page></Layout></alto>'


def equiv(text, attributes=""):
    return f"<TextEquiv {attributes}><Unicode>{text}</Unicode></TextEquiv>"


def page_line(number, content):
    top = 15 + 50 * number
    coords = f'<Coords points="20,{top} 280,{top} 280,{top + 30} 20,{top + 30}"/>'
    return f'<TextLine id="l{number}">{coords}{content}</TextLine>\n'


def page_lines(texts=("a", "b", "c")):
    return f"<TextRegion>{''.join(page_line(number, equiv(text)) for number, text in enumerate(texts))}</TextRegion>"


def alto_lines(texts=("a", "b", "c"), scale=1):
    boxes = [np.array([20, 15 + 50 * number, 260, 30]) * scale for number in range(len(texts))]
    line = '<TextLine HPOS="{}" VPOS="{}" WIDTH="{}" HEIGHT="{}"><String CONTENT="{}"/></TextLine>'
    return "".join(line.format(*box, text) for box, text in zip(boxes, texts, strict=True))


def write_page(image="data/p.png", xml=None, texts=("a", "b", "c"), strokes=(3, 5, 7), named=None):
    write(image, page_pixels(strokes))
    write(xml or Path(image).with_suffix(".xml"), page_xml(page_lines(texts), named or Path(image).name))
