"""Kernels that decode a table straight from the pages of an SQLite file (sqlite.org/fileformat2.html).

They take plain tables only, check every offset, and raise Declined at anything else, damage included.
Without them a whole `planner cache` takes twice as long at 40 boxes a frame, though a third longer at 2.
"""

from typing import NamedTuple

import numpy as np

from planner.support.kernels import kernel, leaf

_INTERIOR, _LEAF = 5, 13
_FIRST_PAGE_WITH_ROWS = 2
_FLOAT, _ZERO, _ONE, _FIRST_STRING = 7, 8, 9, 12  # serial types; 0 is NULL, and 1 to 6 are integers
_OVERFLOW_MARGIN = 35
_VARINT_BYTES = 9


class Declined(Exception):
    """Leave this table to SQLite."""


class PagedFile(NamedTuple):
    data: np.ndarray  # uint8, the whole file
    page_bytes: int


@leaf
def _unsigned(data: np.ndarray, at: int, size: int) -> np.uint64:
    value = np.uint64(0)
    for index in range(size):
        value = value << np.uint64(8) | np.uint64(data[np.uint64(at + index)])
    return value


@leaf
def _integer(data: np.ndarray, at: int, size: int) -> int:
    return np.int64(_unsigned(data, at, size))  # type: ignore[return-value]


@leaf
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """A number below 2**56, and the offset after it."""
    value = 0
    for offset in range(at, min(at + _VARINT_BYTES - 1, end)):
        byte = data[np.uint64(offset)]
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, offset + 1
    raise Declined


@leaf
def _size(serial_type: int) -> int:
    if serial_type >= _FIRST_STRING:
        return (serial_type - _FIRST_STRING) >> 1
    return serial_type if serial_type <= 4 else 6 if serial_type == 5 else 8 if serial_type <= _FLOAT else 0


@kernel
def leaf_pages(file: PagedFile, root: int, spans: np.ndarray) -> tuple[np.ndarray, int]:
    """The offsets of the leaves that may hold a rowid in one of some spans, and how many rows they hold.

    `spans` is [2, spans]: first and last rowids, in order and apart.
    """
    data, page_bytes = file
    pages, visited, rows = len(data) // page_bytes, 0, 0
    leaves = []
    pending = [(root, -1, 1 << 62)]  # a page, the rowid before its first, and its last
    while pending:
        page, after, last = pending.pop()
        visited += 1
        if not _FIRST_PAGE_WITH_ROWS <= page <= pages or visited > pages:
            raise Declined
        start, end = (page - 1) * page_bytes, page * page_bytes
        cells = _integer(data, start + 3, 2)
        if (data[start] != _INTERIOR and data[start] != _LEAF) or 12 + 2 * cells > page_bytes:
            raise Declined
        if data[start] == _LEAF:
            leaves.append(start)
            rows += cells
            continue
        child = _integer(data, start + 8, 4)
        for cell in range(cells - 1, -2, -1):
            at = start + _integer(data, start + 12 + 2 * cell, 2) if cell >= 0 else start
            before = _varint(data, at + 4, end)[0] if cell >= 0 else after
            if not after <= before <= last:
                raise Declined
            span = np.searchsorted(spans[1], before + 1)
            if span < spans.shape[1] and spans[0, span] <= last:
                pending.append((child, before, last))
            child, last = _integer(data, at, 4), before
    return np.array(leaves, np.int64), rows


@kernel
def decode(
    file: PagedFile,
    leaves: np.ndarray,
    columns: np.ndarray,
    wanted: np.ndarray,
    keys: np.ndarray,
    numbers: np.ndarray,
) -> int:
    """Fills `keys` [keys, rows] and `numbers` [rows, numbers] from the `columns`, and returns the rows used.

    Unless the sorted `wanted` is empty, only rows whose first key is in it are taken.
    """
    data, page_bytes = file
    types, offsets = np.empty((2, columns.max() + 1), np.int64)
    row, last_key, taken = 0, np.uint64(0), len(wanted) == 0 or wanted[0] == 0
    for start in leaves:
        end = start + page_bytes
        for cell in range(_integer(data, start + 3, 2)):
            size, at = _varint(data, start + _integer(data, start + 8 + 2 * cell, 2), end)
            record = _varint(data, at, end)[1]
            if size > page_bytes - _OVERFLOW_MARGIN or record + size > end:
                raise Declined
            if len(wanted):
                _locate(data, record, size, columns[0] + 1, types, offsets)
                key = _key(data, types[columns[0]], offsets[columns[0]])
                if key != last_key:
                    slot = np.searchsorted(wanted, key)
                    last_key, taken = key, slot < len(wanted) and wanted[slot] == key
            if not taken:
                continue
            _locate(data, record, size, len(types), types, offsets)
            for place in range(len(keys)):
                keys[place, row] = _key(data, types[columns[place]], offsets[columns[place]])
            for place in range(numbers.shape[1]):
                column = columns[len(keys) + place]
                numbers[row, place] = _number(data, types[column], offsets[column])
            row += 1
    return row


@leaf
def _locate(
    data: np.ndarray, record: int, size: int, count: int, types: np.ndarray, offsets: np.ndarray
) -> None:
    """Notes the serial type and the offset of a record's first `count` values."""
    header_bytes, at = _varint(data, record, record + size)
    body = offset = record + min(header_bytes, size)
    for column in range(count):
        if at < body and data[np.uint64(at)] < 0x80:
            serial_type, at = np.int64(data[np.uint64(at)]), at + 1
        else:
            serial_type, at = _varint(data, at, body)  # type: ignore[assignment]
        types[column], offsets[column] = serial_type, offset
        offset += _size(serial_type)  # type: ignore[arg-type]
        if offset > record + size:
            raise Declined


@leaf
def _key(data: np.ndarray, serial_type: int, at: int) -> np.uint64:
    size = _size(serial_type)
    if serial_type < _FIRST_STRING or not 0 < size <= 8:
        return np.uint64(0)
    return _unsigned(data, at, 8) if size == 8 else _unsigned(data, at, size) << np.uint64(64 - 8 * size)


@leaf
def _number(data: np.ndarray, serial_type: int, at: int) -> float:
    if serial_type == _FLOAT:
        return np.uint64(_unsigned(data, at, 8)).view(np.float64)
    if 0 < serial_type < _FLOAT:
        unused = 64 - 8 * _size(serial_type)
        return float(_integer(data, at, _size(serial_type)) << unused >> unused)
    return 0.0 if serial_type == _ZERO else 1.0 if serial_type == _ONE else np.nan
