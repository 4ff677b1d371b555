"""The fields that are read of Waymo's protobuf messages, declared here so that no Waymo package is needed."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np

X, Y, Z, LENGTH, WIDTH, HEIGHT, HEADING, VX, VY, VALID = range(10)  # the columns of `states_of`

# Each field is `name:number:type`, with a star if it is repeated.
_FIELDS = {
    "Scenario": "times_s:1:double* tracks:2:Track* recording_car:6:int32 signals:7:Signals* features:8:Feature*",
    "Track": "id:1:int32 type:2:int32 states:3:State*",
    "State": "x:2:double y:3:double z:4:double length:5:float width:6:float height:7:float heading:8:float "
    "vx:9:float vy:10:float valid:11:bool",
    "Signals": "lanes:1:Signal*",
    "Signal": "lane:1:int64 state:2:int32 stop_point:3:Point",
    "Feature": "id:1:int64 lane:3:Lane road_line:4:Line road_edge:5:Line stop_sign:7:StopSign crosswalk:8:Polygon "
    "driveway:10:Polygon",
    "Lane": "speed_limit_mph:1:double type:2:int32 points:8:Point* exits:10:int64* left_neighbours:11:Neighbour* "
    "right_neighbours:12:Neighbour* left_boundaries:13:Boundary* right_boundaries:14:Boundary*",
    "Neighbour": "id:1:int64 first:2:int32 last:3:int32 its_first:4:int32 its_last:5:int32",
    "Boundary": "first:1:int32 last:2:int32 id:3:int64",
    "Line": "points:2:Point*",
    "StopSign": "lanes:1:int64* position:2:Point",
    "Polygon": "points:1:Point*",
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


def states_of(tracks: Sequence[Any]) -> np.ndarray:
    """[states, 10], track after track."""
    return _table("State", [track.states for track in tracks])


def points_of(features: Sequence[Any]) -> list[np.ndarray]:
    """For each feature, [points, 3]."""
    lines = [feature.points for feature in features]
    return np.split(_table("Point", lines), np.cumsum([len(line) for line in lines])[:-1]) if lines else []


def _table(message: str, lists: Sequence[Sequence[Any]]) -> np.ndarray:
    """A row for each message, and a column for each of its fields."""
    names = [field.partition(":")[0] for field in _FIELDS[message].split()]
    rows = map(attrgetter(*names), chain.from_iterable(lists))
    return np.fromiter(chain.from_iterable(rows), np.float64).reshape(-1, len(names))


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
