"""The framing of a TFRecord file: a length, its checksum, the data and its checksum, record after record."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import google_crc32c

from planner.support.errors import InputError

_HEAD, _TAIL = struct.Struct("<QI"), struct.Struct("<I")
_MOST_BYTES = 256 << 20  # of a record
_SEARCHED_BYTES = 32 << 20  # for the record after a damaged length
_SHORT_LENGTH = re.compile(rb"(?<=....)(?<!\0\0\0\0)(?=\0\0\0\0)", re.DOTALL)


class Place(NamedTuple):
    """Where a record's data lies, and the checksum that it should have."""

    start: int
    size: int
    checksum: int


def checksum(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def records(path: Path) -> Iterator[tuple[Place, bytes] | str]:
    """Each sound record, and for each other one what is wrong with it."""
    with path.open("rb") as file:
        total = os.fstat(file.fileno()).st_size
        while (at := file.tell()) < total:
            if (size := _size(file.read(_HEAD.size))) is None:
                goes_on = _seek_next(file, at + 1)
                if at or goes_on:
                    yield "has a damaged length" if at + _HEAD.size <= total else "is cut short"
                if not goes_on:
                    return
            elif size > _MOST_BYTES:
                yield f"is past the limit of {_MOST_BYTES >> 20} MB"
                file.seek(min(at + _HEAD.size + size + _TAIL.size, total))
            else:
                data, tail = file.read(size), file.read(_TAIL.size)
                if tail == _TAIL.pack(found := checksum(data)):
                    yield Place(at + _HEAD.size, size, found), data
                    continue
                # Bytes may be missing too, and then the next record has begun already.
                goes_on = _seek_next(file, at + _HEAD.size, size + _SEARCHED_BYTES)
                yield "fails its checksum" if goes_on or len(tail) == _TAIL.size else "is cut short"
                if not goes_on:
                    return


def read_record(path: Path, place: Place) -> bytes:
    with path.open("rb") as file:
        file.seek(place.start)
        data = file.read(place.size)
    if checksum(data) != place.checksum:
        raise InputError(f"{path}: the record at byte {place.start:,} has changed or is damaged.")
    return data


def _size(head: bytes) -> int | None:
    if len(head) < _HEAD.size:
        return None
    size, stored = _HEAD.unpack(head)
    return size if stored == checksum(head[:8]) else None


def _seek_next(file: BinaryIO, start: int, reach: int = _SEARCHED_BYTES) -> bool:
    """Moves to the next length that passes its checksum."""
    file.seek(start)
    data = file.read(reach)
    for match in _SHORT_LENGTH.finditer(data):
        if _size(data[(at := match.start() - 4) : at + _HEAD.size]) is not None:
            file.seek(start + at)
            return True
    return False
