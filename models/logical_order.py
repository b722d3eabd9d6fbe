"""Turns what a line reader sees, from left to right, into the order in which right-to-left text is typed.

This undoes Unicode's bidirectional algorithm (UAX #9, whose names for classes and rules are used here). Running that
algorithm once more would not, as it takes the context of a number from the wrong side. A SavedModel does the same
with the same patterns, in `backends/tf_lines.py`.
"""

import re
import unicodedata
from collections.abc import Iterable

from bidi.mirror import MIRRORED


class LogicalOrder:
    """Reorders texts over one alphabet. Where several texts look the same, it gives one of them.

    Args:
        direction: "ltr" or "rtl", for lines whose outermost letters do not agree on one.
    """

    def __init__(self, alphabet: str, direction: str) -> None:
        patterns = _Patterns(alphabet)
        self.left_to_right_line = patterns.left_to_right_line(direction)
        self.right_to_left_run = patterns.right_to_left_run()
        self.up_to_letter = f"{patterns.none_of('R', 'AL')}*{patterns.one_of('R', 'AL')}+"
        self.up_to_arabic = f"{patterns.none_of('R', 'AL')}*{patterns.one_of('AL')}.*"
        # A unit keeps its order within right-to-left text.
        self.unit = f"(?:{patterns.left_to_right_run()}|{patterns.number()})+|."
        self.unit_after_arabic = f"(?:{patterns.left_to_right_run()}|{patterns.number_after_arabic()})+|."
        self.mirrors = {one: MIRRORED[one] for one in alphabet if one in MIRRORED}

    def __call__(self, text: str) -> str:
        """From visual order to logical order."""
        if re.fullmatch(self.left_to_right_line, text):
            return re.sub(self.right_to_left_run, lambda run: self._reverse(run[0]), text)
        return self._reverse(text)

    def _reverse(self, run: str) -> str:
        """Reverses a right-to-left run, but for the numbers and left-to-right words in it."""
        units = []
        for piece in re.split(f"({self.up_to_letter})", run):
            after_arabic = re.fullmatch(self.up_to_arabic, piece)  # the letter on the right is typed first
            units += re.findall(self.unit_after_arabic if after_arabic else self.unit, piece)
        return "".join(self.mirrors.get(unit, unit) for unit in reversed(units))


class _Patterns:
    """Regular expressions, in a syntax that RE2 shares, for parts of a line in visual order."""

    def __init__(self, alphabet: str) -> None:
        self.classes = {character: unicodedata.bidirectional(character) for character in alphabet}
        self.brackets = {
            one: MIRRORED[one] for one in MIRRORED if one in alphabet and unicodedata.category(one) == "Ps"
        }
        self.marks = f"{self.one_of('NSM', 'BN')}*"

    def one_of(self, *classes: str) -> str:
        return _any_of(character for character, name in self.classes.items() if name in classes)

    def none_of(self, *classes: str, nor: Iterable[str] = ()) -> str:
        return _any_of({character for character, name in self.classes.items() if name not in classes} - set(nor))

    def left_to_right_line(self, direction: str) -> str:
        letter = self.one_of("L")
        others = f"{self.none_of('L', 'R', 'AL')}*"
        if direction == "rtl":
            return f"{others}{letter}(?:.*{letter})?{others}"
        return f"{others}(?:{letter}.*|.*{letter}{others})?"

    def right_to_left_run(self) -> str:
        """All between two right-to-left letters goes with them, unless it has a left-to-right letter (N0, N1)."""
        letter = self.marks + self.one_of("R", "AL", "AN")
        part = "|".join([letter, *self._bracketed(letter, "L")])
        return f"(?:{part})(?:{self.none_of('L')}*?(?:{part}))*"

    def left_to_right_run(self) -> str:
        """Words take along the numbers after them (W7), and brackets that open after them (N0)."""
        letter = self.one_of("L") + self.marks
        letter_or_digit = f"(?:{letter}|{self.one_of('EN')}{self.one_of('ET')}*)"
        part = "|".join([letter_or_digit, *self._bracketed(letter_or_digit, "R", "AL", "AN")])
        return f"{letter}(?:{self.none_of('R', 'AL', 'AN', nor=self.brackets.values())}*?(?:{part}))*"

    def number(self) -> str:
        """It takes along separators between its digits, and signs such as % and $ (W4, W5)."""
        digit = self.one_of("EN")
        arabic_digit = self.one_of("AN")
        signs = f"{self.one_of('ET')}*"
        european = f"{signs}{digit}(?:(?:{self.one_of('CS', 'ES')}|{signs}){digit})*{signs}"
        return f"{european}|{arabic_digit}(?:{self.one_of('CS')}?{arabic_digit})*"

    def number_after_arabic(self) -> str:
        """There all digits count as Arabic ones (W2), which take along no signs and fewer separators."""
        digit = self.one_of("EN", "AN")
        return f"{digit}(?:{self.one_of('CS')}?{digit})*"

    def _bracketed(self, content: str, *excluded: str) -> list[str]:
        """For each kind of bracket, a pair around `content` and none of the `excluded` classes. It may hold pairs."""
        patterns = []
        for opening, closing in self.brackets.items():
            plain = f"{self.none_of(*excluded, nor=opening + closing)}*"
            start = _any_of(opening)
            end = _any_of(closing)
            balanced = f"{plain}(?:{start}{plain}{end}{plain})*"
            patterns.append(f"{start}{balanced}(?:{content}|{start}{plain}{content}{plain}{end}){balanced}{end}")
        return patterns


def _any_of(characters: Iterable[str]) -> str:
    """A character class cannot be empty, so each has NUL, which no text has."""
    return rf"[\x00{re.escape(''.join(sorted(characters)))}]"
