"""Pages of meaningless text with known baselines, for the general line finder to learn from.

The fonts are Debian's, all under the SIL Open Font License: `apt-get install` the packages in `PACKAGES`.
"""

import functools
import io
import itertools
import string
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import scipy
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

from reprise.data.pages.baselines import Baseline, MarkedPage

LATIN = "eeeeeeetttttaaaaaooooiiiiinnnnnssssrrrrhhdddllluuuccmmmfwgyppbvkq"
ARABIC = "ااااللللممييوووننهررتتببععددسفقكحجشصطخذزضةى"
HEBREW = "ייייוווהההלללאאררתתבבממששננעדחקפכסגטצזםן"
DEVANAGARI = [consonant + vowel for consonant in "कखगचजतदनपबमयरलवसह" for vowel in ("", "", "ा", "ि", "ी", "ु", "े", "ो")]
JAPANESE = [chr(code) for code in range(0x3042, 0x3090, 2)] + list("日本国語書読時間年月人山川東京新聞学校電車")
# By kind of writing: the share of pages, the letters, and the fonts as a package and a pattern for its files.
KINDS = {
    "print": (0.30, LATIN, ["ebgaramond/*.otf", "oldstandard/*.ttf", "cmu/cmun[rtbs][misx].ttf",
                            "junicode/*-Cond*d.otf", "liberation2/*[rd].ttf", "courier-prime/*Prime.otf",
                            "bebas-neue/*-[BR][oe][lg]*.otf"]),
    "gothic": (0.15, LATIN, ["gotico-antiqua/*[0-9GR].otf", "blankenburg/*.ttf", "gamaliel/*.ttf"]),
    "script": (0.21, LATIN, ["joscelyn/*.otf", "joscelyn/*.otf", "dancingscript/*r.otf", "kristi/*.ttf", "breip/B*.ttf",
                             "kaushanscript/*.otf", "ecolier-court/*.ttf", "levien-typoscript/*.otf", "bwht/*.otf",
                             "ebgaramond/*12-Italic.otf"]),
    "pen": (0.18, LATIN, []),
    "arabic": (0.11, ARABIC, ["hosny-amiri/Amiri-[BR]*[rd].ttf", "sil-scheherazade/*.ttf", "sil-lateef/*-Regular.ttf",
                              "noto-core/NotoNaskhArabic-*", "noto-core/NotoNastaliqUrdu-R*"]),
    "hebrew": (0.02, HEBREW, ["noto-core/NotoRashiHebrew-R*", "noto-core/NotoSerifHebrew-*"]),
    "devanagari": (0.015, DEVANAGARI, ["noto-core/NotoSerifDevanagari-*"]),
    "japanese": (0.015, JAPANESE, ["klee/*.ttf"]),
}  # fmt: skip
PACKAGES = sorted({f"fonts-{font.split('/')[0]}" for _, _, fonts in KINDS.values() for font in fonts})
# Words are drawn once, with this height of ink, on a strip with room for flourishes.
WORD_SIZE = 40
ABOVE, BELOW = 2, 1
WORDS_OF_A_FONT = 120
PEN_HANDS = 60


@dataclass(frozen=True)
class Style:
    """Lengths other than `size` are in units of it."""

    kind: str
    font: Path | int  # a number stands for a made-up hand
    size: float  # the height of the ink, in pixels
    pitch: float
    space: float
    stretch: float
    slant: float
    unsteadiness: float  # 0 for print
    darkness: float
    case: str = "lower"  # or "upper", "spaced" or "digits"

    @property
    def is_right_to_left(self) -> bool:
        return self.kind in ("arabic", "hebrew")


@functools.cache
def font_files(font: str) -> list[Path]:
    package, pattern = font.split("/")
    listed = subprocess.run(["dpkg", "-L", f"fonts-{package}"], capture_output=True, text=True)
    if listed.returncode:
        raise SystemExit(f"Fonts are missing. Run: apt-get install {' '.join(PACKAGES)}")
    return sorted(path for path in map(Path, listed.stdout.splitlines()) if path.match(pattern))


@functools.cache
def words_of(kind: str, font: Path | int, case: str) -> list[np.ndarray]:
    """Pictures of words, ink on 0, all of one height and with one baseline."""
    rng = np.random.default_rng(font if isinstance(font, int) else list(font.name.encode()))
    if isinstance(font, int):
        return _pen_words(rng)
    letters = list(string.digits if case == "digits" else KINDS[kind][1])
    count = WORDS_OF_A_FONT if case == "lower" else WORDS_OF_A_FONT // 4
    texts = ["".join(rng.choice(letters, rng.integers(1, 5 if case == "digits" else 10))) for _ in range(count)]
    if case == "lower":
        texts = [text.title() if rng.random() < 0.2 else text for text in texts]
        stops = list(".,,;-") if KINDS[kind][1] is LATIN else [""]
        texts = [text + rng.choice(stops) if rng.random() < 0.15 else text for text in texts]
    else:
        texts = [(" " if case == "spaced" else "").join(text.upper()) for text in texts]
    trial = np.hstack([_typeset(text, ImageFont.truetype(font, WORD_SIZE)) for text in texts[:30]])
    if not trial.any():  # some old types have no digits
        return words_of(kind, font, "lower")
    face = ImageFont.truetype(font, WORD_SIZE**2 / _ink_height(trial))
    return [picture for text in texts if (picture := _typeset(text, face)).any()]


def _typeset(text: str, face: ImageFont.FreeTypeFont) -> np.ndarray:
    left, _, right, _ = face.getbbox(text, anchor="ls")
    image = Image.new("L", (max(round(right - left), 4), (ABOVE + BELOW) * WORD_SIZE))
    ImageDraw.Draw(image).text((-left, ABOVE * WORD_SIZE), text, 255, face, anchor="ls")
    return np.asarray(image)


def _ink_height(picture: np.ndarray) -> float:
    """Of the rows that hold 96% of the upright edges, which is how lines are measured when they are cut."""
    edges = np.abs(np.diff(picture.astype(float))).sum(axis=1).cumsum()
    return float(np.ptp(np.searchsorted(edges, [0.02 * edges[-1], 0.98 * edges[-1]])))


def _pen_words(rng: np.random.Generator) -> list[np.ndarray]:
    """Cursive writing as a pen that swings up and down while it moves on (Hollerbach, 1981)."""
    body = rng.uniform(0.27, 0.5) * WORD_SIZE
    advance, loops, nib = rng.uniform([0.5, 0.1, 0], [1.1, 0.45, 3])
    width = int(rng.integers(1, 4))
    phase = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    words = []
    for _ in range(WORDS_OF_A_FONT):
        strokes, x = [], 0.0
        for number in range(rng.integers(2, 14)):
            is_capital = number == 0 and rng.random() < 0.35
            reach = rng.choice([body, 0.85 * WORD_SIZE, -0.6 * WORD_SIZE], p=[0.76, 0.16, 0.08]) * rng.uniform(0.7, 1.3)
            reach = rng.uniform(0.8, 1.7) * WORD_SIZE if is_capital else reach
            step = body * advance * rng.uniform(0.6, 1.5) * (1 + is_capital)
            swing = rng.normal(loops, 0.35) * body * (1 + 2 * is_capital)
            along = x + step * phase / (2 * np.pi) + swing * np.sin(phase + rng.normal(0, 0.4))
            strokes.append(np.column_stack([along, -reach * (1 - np.cos(phase)) / 2 + rng.normal(0, 0.07 * body)]))
            x += step
        path = np.vstack(strokes)
        path += [2 - path[:, 0].min(), ABOVE * WORD_SIZE]
        image = Image.new("L", (int(path[:, 0].max()) + 6, (ABOVE + BELOW) * WORD_SIZE))
        lifts = np.flatnonzero(rng.random(len(path)) < 0.025)
        for piece in np.split(path, lifts):
            for shift in np.arange(0, nib, 1.0) if len(piece) > 4 else ():
                ImageDraw.Draw(image).line((piece[2:] + shift * np.array([1, -0.5])).ravel().tolist(), 255, width)
        words.append(np.asarray(image))
    return words


class Sheet:
    """Ink on one leaf, and its baselines."""

    def __init__(self, width: int, height: int, rng: np.random.Generator) -> None:
        self.rng = rng
        self.ink = Image.new("L", (width, height))
        self.draw = ImageDraw.Draw(self.ink)
        self.lines: list[Baseline] = []

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def write(self, style: Style, left: float, right: float, y: float, align: str) -> np.ndarray | None:
        """Fills the room with words, and returns their baseline; None if no word fits."""
        rng = self.rng
        zoom = style.size / WORD_SIZE
        room = (right - left) / (zoom * style.stretch)
        pool = words_of(style.kind, style.font, style.case)
        words, used, space = [], 0.0, style.space * WORD_SIZE * (3 if style.case == "spaced" else 1)
        for _ in range(4):  # a word that does not fit makes way for a shorter one
            while used + (word := pool[rng.integers(len(pool))]).shape[1] <= room:
                words.append(word)
                used += word.shape[1] + space
        if not words:
            return None
        gaps = space * rng.lognormal(0, 0.1 + 0.35 * style.unsteadiness, len(words))
        gaps[-1] = 0
        if align == "justified" and len(words) > 1:
            gaps *= (room - sum(word.shape[1] for word in words)) / gaps.sum()
        pieces = []
        for word, gap in zip(words, gaps, strict=True):
            shifted = np.roll(word, round(rng.normal(0, 1.5 * style.unsteadiness)), axis=0)
            faded = shifted * np.float32(1 - 0.45 * style.unsteadiness * rng.random())
            pieces += [faded.astype(np.uint8), np.zeros((len(word), round(gap)), np.uint8)]
        strip = Image.fromarray(np.hstack(pieces))
        width = max(min(round(strip.width * zoom * style.stretch), round(right - left)), 2)
        strip = strip.resize((width, round(strip.height * zoom)), Image.Resampling.BOX)
        x = {"right": right - width, "centre": (left + right - width) / 2}.get(align, left)
        slope = rng.normal(0, 0.16 * style.unsteadiness) * style.size / max(width, 8 * style.size)
        pad, base = round(style.size), ABOVE * style.size
        matrix = (1, style.slant, -pad - style.slant * base, -slope, 1, slope * (pad + width / 2))
        strip = strip.transform((width + 2 * pad, strip.height), Image.Transform.AFFINE, matrix, Image.BILINEAR)
        self.ink.paste(round(255 * style.darkness), (round(x) - pad, round(y - base)), strip)
        return np.array([[x, y - slope * width / 2], [x + width, y + slope * width / 2]])

    def line(self, style: Style, left: float, right: float, y: float, align: str) -> None:
        self.mark(style, [self.write(style, left, right, y, align)])

    def mark(self, style: Style, pieces: list[np.ndarray | None]) -> None:
        if written := [piece for piece in pieces if piece is not None]:
            self.lines.append(Baseline(np.vstack(written), style.size, float(style.unsteadiness > 0)))

    def rule(self, style: Style, *points: float) -> None:
        self.draw.line(points, round(255 * style.darkness * self.rng.uniform(0.3, 1)), int(self.rng.integers(1, 4)))

    def paragraph(self, style: Style, left: float, right: float, top: float, bottom: float, justified: bool) -> float:
        rng, size = self.rng, style.size
        start = "right" if style.is_right_to_left else "left"
        count = min(int(rng.integers(1, 16)), int((bottom - top) / (style.pitch * size)))
        initial = int(rng.integers(2, 5)) if count > 4 and start == "left" and self.chance(0.12) else 0
        indent = initial * style.pitch * size or rng.choice([0, 1.5, 3]) * size
        if initial:
            self.picture(style, left, left + indent - size / 3, top + size / 3, top + indent)
        is_verse = self.chance(0.1)
        for number in range(count):
            top += style.pitch * size * (1 + rng.normal(0, 0.05 * style.unsteadiness))
            before = indent * (number < max(initial, 1)) + abs(rng.normal(0, 0.3 * style.unsteadiness * size))
            is_short = is_verse or number == count - 1
            after = (right - left - before) * rng.uniform(0, 0.45 if is_verse else 0.9) * is_short
            before, after = (before, after) if start == "left" else (after, before)
            self.line(style, left + before, right - after, top, "justified" if justified and not is_short else start)
        return top + rng.choice([0, 0, 0.5, 1.5]) * size

    def heading(self, style: Style, left: float, right: float, top: float, bottom: float) -> float:
        rng = self.rng
        other = random_style(rng, style.size, "print" if self.chance(0.4) else style.kind)
        case = (
            rng.choice(["lower", "upper", "spaced"], p=[0.55, 0.35, 0.1]) if KINDS[other.kind][1] is LATIN else "lower"
        )
        size = min(style.size * np.exp(abs(rng.normal(0, 0.65)) - 0.1), 4.5 * style.size, (right - left) / 5)
        other = replace(other, size=size, case=str(case), space=rng.uniform(0.3, 1.1), darkness=style.darkness)
        for _ in range(rng.choice([1, 1, 2, 3])):
            if top + 1.9 * size < bottom:
                top += 1.45 * size
                inset = (right - left) * rng.uniform(0, 0.3)
                self.line(other, left + inset, right - inset, top, "centre")
        return top + rng.uniform(0.35, 1) * size

    def table(self, style: Style, left: float, right: float, top: float, bottom: float) -> float:
        """A row is one line, across its cells."""
        rng, size = self.rng, style.size
        shares = rng.dirichlet(np.full(int(np.clip((right - left) / size / rng.uniform(7, 16), 2, 6)), 1.6))
        edges = left + np.cumsum([0, *(3 * size + shares * (right - left - 3 * size * len(shares)))])
        cells = [
            replace(style, case="digits") if width < 6 * size and self.chance(0.6) else style
            for width in np.diff(edges)
        ]
        aligns = rng.choice(["left", "left", "centre", "right"], len(cells))
        has_leaders, has_columns, has_rows = rng.random(3) < [0.55, 0.7, 0.3]
        pitch, first = max(style.pitch, 1.2) * size * rng.uniform(1, 1.5), top
        for _ in range(min(int(rng.integers(4, 40)), int((bottom - top) / pitch))):
            top += pitch
            if self.chance(0.08):
                continue
            pieces = []
            runs_on = self.chance(0.15)  # the widest cell of the row above
            for number, (cell, align) in enumerate(zip(cells, aligns, strict=True)):
                start, end = edges[number] + size / 3, edges[number + 1] - size / 3
                spare = min((end - start) * rng.uniform(0, 0.7), (14 if has_leaders else 5) * size)
                before = spare * {"left": 0, "centre": 0.5, "right": 1}[align]
                if not runs_on or number == shares.argmax():
                    pieces.append(self.write(cell, start + before, end - spare + before, top, align))
            written = [piece for piece in pieces if piece is not None]
            for one, following in zip(written, written[1:] if has_leaders else (), strict=False):
                shade = round(255 * style.darkness * rng.uniform(0.35, 1))
                for x in np.arange(one[-1, 0] + size / 2, following[0, 0] - size / 3, size * rng.uniform(0.3, 0.7)):
                    self.draw.ellipse((x, top - 2, x + rng.uniform(1, 2.2), top), shade)
            self.mark(style, pieces)
            if has_rows:
                self.rule(style, left, top + 0.3 * size, right, top + 0.3 * size)
        for x in edges if has_columns else ():
            self.rule(style, x, first, x + rng.normal(0, 2 * style.unsteadiness), top + size / 2)
        return top + size

    def picture(self, style: Style, left: float, right: float, top: float, bottom: float) -> None:
        """Whatever is no writing: a photograph, an engraving, a drawing, or a row of ornaments."""
        rng = self.rng
        width, height = max(round(right - left), 4), max(round(bottom - top), 4)
        shades = sum(_clouds(rng, width, height, rng.uniform(3, 12) * 3**octave) for octave in range(3)) / 2
        kind = rng.integers(4)
        if kind == 1:
            rows, columns = np.ogrid[:height, :width]
            shades = 3 * np.sin(rng.uniform(0.4, 1.5) * (rows + rng.normal() * columns) + 4 * shades) + 2 * shades - 2
        elif kind == 2:
            shades = 3 - 30 * np.abs(_clouds(rng, width, height, rng.uniform(10, 50)))
        elif kind == 3:
            tile = _clouds(rng, *rng.integers(6, 20, 2), 4)
            tile = np.block([[tile, tile[:, ::-1]], [tile[::-1], tile[::-1, ::-1]]])
            shades = 5 * np.tile(tile, (height // len(tile) + 1, width // tile.shape[1] + 1))[:height, :width]
        ink = (255 * style.darkness * (0.5 + shades / 2).clip(0, 1)).astype(np.uint8)
        self.ink.paste(Image.fromarray(ink), (round(left), round(top)))

    def column(self, style: Style, left: float, right: float, top: float, bottom: float, tables: float) -> None:
        rng, size = self.rng, style.size
        justified = self.chance(0.35 if style.unsteadiness else 0.85)
        while top < bottom - 2 * style.pitch * size:
            block = rng.choice(["text", "heading", "picture", "rule", "gap"], p=[0.66, 0.15, 0.05, 0.07, 0.07])
            if block == "text" and right - left > 14 * size and self.chance(tables):
                top = self.table(style, left, right, top, bottom)
            elif block == "text":
                own = replace(style, size=size * rng.uniform(0.7, 1.2)) if self.chance(0.15) else style
                top = self.paragraph(own, left, right, top, bottom, justified)
            elif block == "heading":
                top = self.heading(style, left, right, top, bottom)
            elif block == "picture":
                end = min(top + size * rng.uniform(2, 18), bottom)
                inset = (right - left) * rng.uniform(0, 0.3)
                self.picture(style, left + inset, right - inset, top + size / 2, end)
                top = end + size / 2
            elif block == "rule":
                inset = (right - left) * rng.choice([0, 0.35])
                self.rule(style, left + inset, top + 0.6 * size, right - inset, top + 0.6 * size)
                top += 0.7 * size
            else:
                top += size * rng.exponential(5)

    def fill(self, style: Style) -> None:
        rng, size = self.rng, style.size
        width, height = self.ink.size
        left, right = width * rng.uniform(0.02, 0.17), width * rng.uniform(0.83, 0.99)
        top, bottom = height * rng.uniform(0.03, 0.12), height * rng.uniform(0.85, 0.98)
        if self.chance(0.5):
            x = rng.choice([left, (left + right) / 2, right - 3 * size])
            self.line(replace(style, case="digits"), x, x + 3 * size, top, "left")
            top += size
        if self.chance(0.22) and right - left > 30 * size:  # notes in a margin
            notes, gap = replace(style, size=size * rng.uniform(0.65, 1)), size * rng.uniform(1, 3)
            breadth = size * rng.uniform(5, 9)
            if self.chance(0.5):
                x, left = left, left + breadth + gap
            else:
                x, right = right - breadth, right - breadth - gap
            y = top
            while (y := y + size * rng.exponential(12)) < bottom - 4 * size:
                y = self.paragraph(notes, x, x + breadth, y, min(y + 8 * size, bottom), False)
        is_register = self.chance(0.4 if style.unsteadiness else 0.08)
        while top < bottom - 6 * size:
            if self.chance(0.4):
                top = self.heading(style, left, right, top, bottom)
            most = max(int((right - left) / size / 13), 1)
            columns = 1 if is_register or self.chance(0.4) else int(rng.integers(min(2, most), most + 1))
            has_rules = self.chance(0.5)
            gutter = size * (rng.uniform(0.55, 1.6) if has_rules and not style.unsteadiness else rng.uniform(1.2, 4))
            end = bottom if self.chance(0.7) else top + (bottom - top) * rng.uniform(0.2, 1)
            edges = np.linspace(left, right + gutter, columns + 1)
            for start, stop in zip(edges, edges[1:] - gutter, strict=False):
                self.column(style, start, stop, top, end, 1 if is_register else 0.06)
                if has_rules and start > left:
                    self.rule(style, start - gutter / 2, top, start - gutter / 2, end)
            top = end + size
        for _ in range(rng.poisson(0.8)):  # flourishes, stamps and strokes of the pen
            turns = np.linspace(0, rng.uniform(2, 14), 60)[:, None]
            curve = np.sin(turns * rng.uniform(0.6, 1.4, 2) + [0, 1.5]) * rng.uniform(0.5, 4, 2) * size
            self.rule(style, *(curve + turns * rng.normal(0, 6, 2) + rng.uniform(0, [width, height])).ravel())


def random_style(rng: np.random.Generator, size: float, kind: str | None = None) -> Style:
    kind = kind or str(rng.choice(list(KINDS), p=[share for share, _, _ in KINDS.values()]))
    fonts = KINDS[kind][2]
    choices = font_files(fonts[rng.integers(len(fonts))]) if fonts else range(PEN_HANDS)
    by_hand = kind in ("script", "pen") or (kind != "print" and rng.random() < 0.35)
    return Style(
        kind,
        choices[rng.integers(len(choices))],
        size,
        pitch=(1.0 if by_hand or kind == "arabic" else 1.15) + rng.exponential(0.55 if by_hand else 0.3),
        space=rng.uniform(0.1, 0.8) if by_hand else rng.uniform(0.2, 0.55),
        stretch=rng.uniform(0.75, 1.35) if by_hand else rng.uniform(0.85, 1.1),
        slant=rng.uniform(-0.15, 0.65) * (kind in ("script", "pen")),
        unsteadiness=rng.uniform(0.3, 1) * by_hand,
        darkness=rng.uniform(0.3, 1) if by_hand else rng.uniform(0.55, 1),
    )


def _clouds(rng: np.random.Generator, width: int, height: int, grain: float) -> np.ndarray:
    coarse = rng.standard_normal((int(height / grain) + 2, int(width / grain) + 2), np.float32)
    return np.asarray(Image.fromarray(coarse).resize((int(width), int(height)), Image.Resampling.BICUBIC))


def _paper(rng: np.random.Generator, ink: Image.Image, style: Style) -> np.ndarray:
    """One leaf's brightness from 0 to 1, with its ink, its stains and what shows through from its back."""
    width, height = ink.size
    back = ImageChops.offset(ink.transpose(Image.Transpose.FLIP_LEFT_RIGHT), *map(int, rng.integers(-30, 30, 2)))
    showing = rng.uniform(0, 0.28) * (rng.random() < 0.6)
    paper = 1 - showing / 255 * np.asarray(back.filter(ImageFilter.BoxBlur(rng.uniform(0.7, 2.2))), np.float32)
    paper *= 1 + rng.uniform(0, 0.035) * _clouds(rng, width, height, rng.uniform(2, 30))
    if rng.random() < 0.4:
        stains = _clouds(rng, width, height, rng.uniform(30, 250)) + 0.15 * _clouds(rng, width, height, 10)
        paper *= 1 - rng.uniform(0.05, 0.35) * ((stains - rng.uniform(0.8, 2)) * rng.uniform(1, 8)).clip(0, 1)
    if style.unsteadiness and rng.random() < 0.35:  # ruled paper
        paper[np.arange(rng.uniform(0, 50), height, style.pitch * style.size).astype(int)] *= rng.uniform(0.65, 0.95)
    for x, y in rng.integers(0, [width, height], (int(rng.exponential(60)), 2)):
        paper[y : y + rng.integers(1, 5), x : x + rng.integers(1, 5)] *= rng.uniform(0.2, 0.9)
    strokes = np.asarray(ink.filter(ImageFilter.BoxBlur(rng.uniform(0, 0.7))), np.float32) / 255
    strokes = (strokes * rng.uniform(0.9, 1.7)).clip(0, 1) ** np.float32(rng.uniform(0.7, 1.4))
    wear = 1 - rng.uniform(0, 0.3) * np.abs(_clouds(rng, width, height, rng.choice([2, 6, 150])))
    return paper * (1 - rng.uniform(0.6, 0.97) * strokes * wear.clip(0.3))


def generate_page(seed: int) -> MarkedPage:
    """One leaf or two, on a scanner's bed, a little bent."""
    rng = np.random.default_rng(seed)
    style = random_style(rng, rng.uniform(14, 20))
    leaves = 2 if rng.random() < 0.3 else 1
    width, height = int(rng.uniform(520, 1250 - 400 * (leaves - 1))), int(rng.uniform(700, 1200))
    border = int(rng.uniform(15, 70)) * (rng.random() < 0.65)
    full = (leaves * width + 2 * border, height + 2 * border)
    scan = rng.uniform(0.05, 0.9) * (1 + 0.06 * _clouds(rng, *full, rng.uniform(2, 60)))
    edges = rng.uniform(0.3, 1, (1, full[0])).astype(np.float32)  # of the leaves below
    scan[border : border + height, border // 3 : full[0] - border // 3] = edges[:, border // 3 : full[0] - border // 3]
    lines = []
    for leaf in range(leaves):
        sheet = Sheet(width, height, rng)
        if rng.random() < 0.96:
            sheet.fill(style)
        paper = _paper(rng, sheet.ink, style)
        if leaves == 2:
            from_fold = np.arange(width, dtype=np.float32)[:: 2 * leaf - 1]
            paper *= 1 - rng.uniform(0.2, 0.7) * np.exp(-from_fold / rng.uniform(2, 30))
        corner = (border + leaf * width, border)
        scan[border : border + height, corner[0] : corner[0] + width] = paper
        lines += [replace(line, points=line.points + corner) for line in sheet.lines]
    scan *= rng.uniform(0.6, 1) * (1 + rng.uniform(0, 0.1) * _clouds(rng, *full, 500))
    if style.darkness > 0.7 and rng.random() < 0.25:  # as a microfilm or a fax
        scan = 0.5 + (scan / (scipy.ndimage.uniform_filter(scan, 41) + 0.02) - rng.uniform(0.75, 0.9)) * rng.uniform(
            3, 12
        )
    return _bent(Image.fromarray((255 * scan.clip(0, 1)).astype(np.uint8)), lines, rng)


def _bent(image: Image.Image, lines: list[Baseline], rng: np.random.Generator) -> MarkedPage:
    xs = np.linspace(0, image.width, 25).round()
    sag = _clouds(rng, len(xs), 2, rng.uniform(4, 20)) * rng.exponential(3)  # at the top and the bottom
    mesh = [
        ((int(a), 0, int(b), image.height),
         (a, -sag[0, i], a, image.height - sag[1, i], b, image.height - sag[1, i + 1], b, -sag[0, i + 1]))
        for i, (a, b) in enumerate(itertools.pairwise(xs))
    ]  # fmt: skip
    bent = image.transform(image.size, Image.Transform.MESH, mesh, Image.Resampling.BILINEAR, fillcolor=128)
    compressed = io.BytesIO()
    bent.save(compressed, "JPEG", quality=int(rng.integers(35, 95)))
    moved = []
    for line in lines:
        x = np.linspace(line.points[0, 0], line.points[-1, 0], int(np.ptp(line.points[:, 0]) / 40) + 2)
        y = np.interp(x, *line.points.T)
        top, bottom = (np.interp(x, xs, row) for row in sag)
        moved.append(replace(line, points=np.column_stack([x, y + top + (bottom - top) * y / image.height])))
    return MarkedPage(np.asarray(Image.open(compressed)), moved)
