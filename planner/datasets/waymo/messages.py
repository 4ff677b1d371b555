"""The fields that are read of Waymo's protobuf messages, declared here so that no Waymo package is needed."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from planner.scene.ragged import Ragged, offsets_of
from planner.support.errors import InputError
from planner.support.kernels import kernel, leaf

# States and points come by the ten thousand, and are left as bytes for `_fill`. These are their fields.
X, Y, Z, LENGTH, WIDTH, HEIGHT, HEADING, VX, VY, VALID = range(2, 12)
_VARINT, _DOUBLE, _BYTES, _FLOAT = 0, 1, 2, 5

# Each field is `name:number:type`, with a star if it is repeated.
_FIELDS = {
    "Scenario": "times_s:1:double* tracks:2:Track* recording_car:6:int32 signals:7:Signals* features:8:Feature*",
    "Track": "id:1:int32 type:2:int32 states:3:bytes*",
    "Signals": "lanes:1:Signal*",
    "Signal": "lane:1:int64 state:2:int32 stop_point:3:Point",
    "Feature": "id:1:int64 lane:3:Lane road_line:4:Line road_edge:5:Line stop_sign:7:StopSign crosswalk:8:Polygon "
    "driveway:10:Polygon",
    "Lane": "speed_limit_mph:1:double type:2:int32 points:8:bytes* exits:10:int64* left_neighbours:11:Neighbour* "
    "right_neighbours:12:Neighbour* left_boundaries:13:Boundary* right_boundaries:14:Boundary*",
    "Neighbour": "id:1:int64 first:2:int32 last:3:int32 its_first:4:int32 its_last:5:int32",
    "Boundary": "first:1:int32 last:2:int32 id:3:int64",
    "Line": "points:2:bytes*",
    "StopSign": "lanes:1:int64* position:2:Point",
    "Polygon": "points:1:bytes*",
    "Point": "x:1:double y:2:double z:3:double",
    # A Scenario with its parts left as bytes, which is ten times as quick.
    "Outline": "tracks:2:bytes* id:5:bytes recording_car:6:int32 features:8:bytes* lidar:12:bytes* "
    "cameras:13:bytes*",
    "Example": "features:1:NamedFeatures",
    "NamedFeatures": "entries:1:NamedFeature*",
    "NamedFeature": "name:1:bytes",
}


def parse(name: str, data: bytes) -> Any:
    """The message, or None if the bytes are not one."""
    from google.protobuf.message import DecodeError  # an indexed dataset is selected from without it

    try:
        return _classes()[f"planner.waymo.{name}"].FromString(data)
    except DecodeError:
        return None


def states_of(tracks: Sequence[Any]) -> Ragged:
    """A row a track, of [steps, 12] with a column for each field's number."""
    return _numbers([track.states for track in tracks], VALID + 1)


def points_of(features: Sequence[Any]) -> list[np.ndarray]:
    """For each feature, [points, 3]."""
    offsets, table = _numbers([feature.points for feature in features], 4)
    return np.split(table[:, 1:], offsets[1:-1]) if features else []


def _numbers(lists: Sequence[Sequence[bytes]], columns: int) -> Ragged:
    messages = list(chain.from_iterable(lists))
    table, ends = np.zeros((len(messages), columns)), np.fromiter(map(len, messages), np.int64).cumsum()
    if not _fill(table, np.frombuffer(b"".join(messages), np.uint8), ends):
        raise InputError("one of its states or points is malformed.")
    return Ragged(offsets_of([len(one) for one in lists]), table)


@kernel
def _fill(table: np.ndarray, data: np.ndarray, ends: np.ndarray) -> bool:
    """Decodes messages of numbers that lie end to end. A field that is absent stays 0, as in protobuf."""
    at, raw = 0, np.zeros(8, np.uint8)
    as_double, as_float = raw.view(np.float64), raw.view(np.float32)
    for row, end in enumerate(ends):
        while at < end:
            key, at = _varint(data, at, end)
            field, wire, value = key >> 3, key & 7, 0.0
            size = 8 if wire == _DOUBLE else 4
            if wire in (_VARINT, _BYTES):
                number, at = _varint(data, at, end)
                at, value = (at + min(abs(number), end), 0.0) if wire == _BYTES else (at, float(number))
            elif wire in (_DOUBLE, _FLOAT) and at + size <= end:
                for place in range(size):
                    raw[place] = data[at + place]
                at, value = at + size, as_double[0] if wire == _DOUBLE else as_float[0]
            else:
                return False
            if 0 < field < table.shape[1]:
                table[row, field] = value
        if at > end:
            return False
    return True


@leaf
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Its low 56 bits, and where it ends; past `end` if it does not."""
    value = shift = 0
    while at < end:
        byte: Any = np.int64(data[at])
        value |= (byte & 127) << shift if shift < 56 else 0
        at, shift = at + 1, shift + 7
        if byte < 128:
            return value, at
    return value, end + 1


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, message_factory

    file, kinds = descriptor_pb2.FileDescriptorProto(), descriptor_pb2.FieldDescriptorProto
    file.name, file.package = "planner/waymo.proto", "planner.waymo"
    for message, listed in _FIELDS.items():
        fields = file.message_type.add(name=message).field
        for name, number, kind in (entry.split(":") for entry in listed.split()):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = fields.add(name=name, number=int(number), label=label)
            if (kind := kind.removesuffix("*")) in _FIELDS:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{file.package}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])
