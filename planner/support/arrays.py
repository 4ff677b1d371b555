"""Named arrays in one ordinary `.npz` file that can also be memory-mapped."""

import io
import json
import math
import os
import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, get_type_hints

import numpy as np
import pyarrow as pa

from planner.support.errors import InputError
from planner.support.files import atomic_write

Arrays = dict[str, np.ndarray]

_ALIGNMENT = 64
_CHUNK_BYTES = 1 << 20
_HEADER = "header.json"
_LOCAL_HEADER_BYTES = 30
_ZIP64_FIELD_BYTES = 20
_PADDING_FIELD_ID = 0xD935


class Damaged(InputError):
    """A file was read, and its bytes are wrong. That is proof, as a failure to read it is not."""


def save_arrays(path: Path, arrays: Mapping[str, np.ndarray], header: Any) -> None:
    """Write `arrays` and a JSON `header` atomically. Equal input gives equal bytes."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps(header))
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            start = file.tell() + _LOCAL_HEADER_BYTES + len(member.filename.encode()) + _ZIP64_FIELD_BYTES + 4
            padding = -start % _ALIGNMENT
            member.extra = struct.pack("<HH", _PADDING_FIELD_ID, padding) + bytes(padding)
            with archive.open(member, "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, np.asarray(array, order="C"), allow_pickle=False)


def map_arrays(path: Path, *, verify: bool = False) -> tuple[Arrays, Any]:
    """Read-only views of a file's arrays, and its header. `verify` reads every byte against its checksum."""
    try:
        # Arrow's mapping outlives its file descriptor, so thousands of files can stay mapped.
        with pa.memory_map(str(path)) as file:
            data = np.frombuffer(file.read_buffer(), np.uint8)
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file.") from error
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({os.strerror(error.errno) if error.errno else error})."
        ) from error
    data.flags.writeable = False
    try:
        with zipfile.ZipFile(pa.BufferReader(data.data)) as archive:
            header = json.loads(archive.read(_HEADER))
            members = [member for member in archive.infolist() if member.filename != _HEADER]
        starts = [_start(data, member) for member in members]
        arrays = {
            member.filename.removesuffix(".npy"): _view(data[start : start + member.file_size])
            for member, start in zip(members, starts, strict=True)
        }
    except MemoryError:
        raise
    except Exception as error:  # a damaged archive raises a dozen unrelated types
        raise Damaged(f"{path}: damaged, or not written by planner ({error}).") from error
    if verify:
        _verify(path, zip(members, starts, strict=True))
    return arrays, header


def _verify(path: Path, members: Iterable[tuple[zipfile.ZipInfo, int]]) -> None:
    """Not through the mapping, which would leave a whole cache among the process's resident pages."""
    try:
        with path.open("rb") as file:
            for member, start in members:
                file.seek(start)
                crc = 0
                for left in range(member.file_size, 0, -_CHUNK_BYTES):
                    crc = zlib.crc32(file.read(min(left, _CHUNK_BYTES)), crc)
                if crc != member.CRC:
                    raise Damaged(
                        f"{path}: damaged, or not written by planner ({member.filename} fails its checksum)."
                    )
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error


def _start(data: np.ndarray, member: zipfile.ZipInfo) -> int:
    name_bytes, extra_bytes = struct.unpack_from("<HH", data.data, member.header_offset + 26)
    name_start = member.header_offset + _LOCAL_HEADER_BYTES
    # No checksum covers the list of members, but each repeats its name.
    if data[name_start : name_start + name_bytes].tobytes() != member.filename.encode():
        raise ValueError(f"{member.filename} is misnamed")
    if (start := name_start + name_bytes + extra_bytes) + member.file_size > len(data):
        raise ValueError(f"{member.filename} is cut short")
    return int(start)


def _view(content: np.ndarray) -> np.ndarray:
    stream = io.BytesIO(content[:4096].tobytes())
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(content, dtype, math.prod(shape), stream.tell()).reshape(shape)


def flatten(value: Any, prefix: str) -> Arrays:
    """The arrays of nested named tuples, under dotted names."""
    if isinstance(value, np.ndarray):
        return {prefix: value}
    fields = value._asdict().items()
    return {key: array for name, part in fields for key, array in flatten(part, f"{prefix}.{name}").items()}


def unflatten(kind: Any, arrays: Mapping[str, np.ndarray], prefix: str) -> Any:
    """The inverse of `flatten` for a named tuple of the type `kind`."""
    return kind(
        *[
            arrays[key] if part is np.ndarray else unflatten(part, arrays, key)
            for key, part in _fields(kind, prefix)
        ]
    )


@cache
def _fields(kind: Any, prefix: str) -> list[tuple[str, Any]]:
    return [(f"{prefix}.{name}", part) for name, part in get_type_hints(kind).items()]
