"""Makes users' text and names from a file system safe to print and to store."""

import re

SURROGATE = re.compile("[\ud800-\udfff]")
UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\ud800-\udfff]")
FORMULA = re.compile(r"'*\s*[=+\-@]")


def escape_formula(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    return f"'{text}" if FORMULA.match(text) else text


def unescape_formula(cell: str) -> str:
    """Undoes `escape_formula`."""
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def valid_unicode(text: str) -> str:
    r"""Spells out a file name's bytes that are not UTF-8, as in `caf\xe9`. Python reads them as lone surrogates."""
    return SURROGATE.sub(_escape, text)


def printable(text: str) -> str:
    """Like `valid_unicode`, but also spells out line breaks, tabs and terminal codes."""
    return UNPRINTABLE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else ascii(match[0])[1:-1]
