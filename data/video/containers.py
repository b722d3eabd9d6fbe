"""Tells a video file that was cut off from a whole one, by the lengths that its container states.

Counting frames cannot: an MP4's edit list hides some that it holds, and Matroska does not say how many it has.
"""

import os
from typing import BinaryIO

EBML_HEADER = b"\x1a\x45\xdf\xa3"
SEGMENT = b"\x18\x53\x80\x67"
MP4_MEDIA_BOXES = (b"mdat", b"moov", b"moof")


def is_cut_off(file: BinaryIO) -> bool:
    """Of an MP4, QuickTime, AVI, Matroska or WebM file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    magic = file.read(4)
    file.seek(0)
    if magic == EBML_HEADER:
        return _matroska_is_cut_off(file, size)
    return _avi_is_cut_off(file, size) if magic == b"RIFF" else _mp4_is_cut_off(file, size)


def _mp4_is_cut_off(file: BinaryIO, size: int) -> bool:
    start = 0
    while start + 8 <= size:
        file.seek(start)
        length = int.from_bytes(file.read(4), "big")
        kind = file.read(4)
        if length == 1:
            length = int.from_bytes(file.read(8), "big")
        if length < 8:  # 0 means "to the end"
            return False
        start += length
        if start > size:
            return kind in MP4_MEDIA_BOXES  # cameras append data of their own, which is no box
    return False


def _avi_is_cut_off(file: BinaryIO, size: int) -> bool:
    while file.read(4) == b"RIFF":
        length = int.from_bytes(file.read(4), "little")
        if length == 2**32 - 1:  # written to a pipe
            return False
        if file.seek(length + length % 2, os.SEEK_CUR) > size + 1:
            return True
    return False


def _matroska_is_cut_off(file: BinaryIO, size: int) -> bool:
    """Steps over each element of the segment, and into those of unknown length, which live recordings have."""
    end = size
    while file.tell() < end:
        identifier = _read_variable_integer(file)
        stated = _read_variable_integer(file)
        if not identifier or not stated:
            return True
        unknown = 2 ** (7 * len(stated)) - 1
        length = int.from_bytes(stated, "big") & unknown
        if length == unknown:
            continue
        if file.tell() + length > size:
            return True
        if identifier == SEGMENT:
            end = file.tell() + length
        else:
            file.seek(length, os.SEEK_CUR)
    return False


def _read_variable_integer(file: BinaryIO) -> bytes:
    """EBML's: the leading zeros of the first byte count the bytes that follow. Empty if there is no whole one."""
    first = file.read(1)
    if first in (b"", b"\0"):
        return b""
    following = 8 - first[0].bit_length()
    rest = file.read(following)
    return first + rest if len(rest) == following else b""
