"""Builds a LaneMap from an Argoverse 2 map archive."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from planner.datasets.lane import Lane, completed
from planner.datasets.lane_network import blaming, build_lane_map, midline, polygon_of
from planner.scene.lane_map import AreaKind, LaneMap
from planner.scene.map_builder import AreaSpec
from planner.support.errors import InputError
from planner.support.text import read_json_text

Part = TypeVar("Part")

_MAX_BYTES = 64 << 20
_FURTHEST_M = 1e7
_LAYERS = ("lane_segments", "drivable_areas", "pedestrian_crossings")


def read_map(path: Path, name: str) -> LaneMap:
    archive = read_json_text(path, _MAX_BYTES)
    if not isinstance(archive, dict) or not all(isinstance(archive.get(layer), dict) for layer in _LAYERS):
        raise InputError(f"{path}: not an Argoverse 2 map; it needs the objects {', '.join(_LAYERS)}.")
    repairs: list[str] = []

    def parts(layer: str, build: Callable[[Any], Part]) -> Iterator[Part]:
        for key, entry in archive[layer].items():
            try:
                yield build(entry)
            except (LookupError, TypeError, ValueError, OverflowError):
                repairs.append(f"{layer} {key} is incomplete and was skipped")

    segments = list(parts("lane_segments", lambda segment: (_lane(segment), segment["lane_type"])))
    lanes = {lane.id: lane for lane, kind in segments if kind != "BIKE"}
    for_bicycles = {lane.id for lane, kind in segments if kind == "BIKE"}
    repairs += [f"lane {lane} is for bicycles and was left out" for lane in sorted(for_bicycles)]
    uses = Counter(lane.id for lane, _ in segments)
    repairs += [
        f"lane {lane} is given {count} times; the last is kept" for lane, count in uses.items() if count > 1
    ]
    for lane in lanes.values():
        repairs += [
            f"lane {lane.id} lies beside lane {side}, which is not in the map"
            for side in (lane.left, lane.right)
            if side is not None and side not in uses
        ]
        lane.successors = [successor for successor in lane.successors if successor not in for_bicycles]
        lane.left, lane.right = (_same_way(lane, lanes.get(side or -1)) for side in (lane.left, lane.right))
    areas = [*parts("drivable_areas", _drivable_area), *parts("pedestrian_crossings", _crosswalk)]
    with blaming(path):
        return build_lane_map(name, list(lanes.values()), areas, repairs)


def _lane(segment: Any) -> Lane:
    left, right = _line(segment["left_lane_boundary"]), _line(segment["right_lane_boundary"])
    centerline = _line(segment["centerline"]) if "centerline" in segment else midline(left, right)
    left_id, right_id = (segment[f"{side}_neighbor_id"] for side in ("left", "right"))
    lane = Lane(
        _id(segment["id"]),
        centerline,
        successors=list(map(_id, segment["successors"])),
        left=None if left_id is None else _id(left_id),
        right=None if right_id is None else _id(right_id),
        left_boundary=left,
        right_boundary=right,
        in_junction=bool(segment["is_intersection"]) or None,
    )
    if polygon_of(lane.outline).is_empty:
        raise ValueError("no extent")
    return completed(lane)  # here, so that a lane which is refused costs only itself


def _same_way(lane: Lane, neighbour: Lane | None) -> int | None:
    """The files also call an oncoming lane a neighbour."""
    if neighbour is None or neighbour is lane:
        return None
    chords = [one.centerline[-1] - one.centerline[0] for one in (lane, neighbour)]
    return neighbour.id if chords[0] @ chords[1] > 0 else None


def _drivable_area(area: Any) -> AreaSpec:
    polygon = polygon_of(_line(area["area_boundary"]))
    return AreaSpec(AreaKind.GENERIC_DRIVABLE, polygon, _id(area.get("id", -1)))


def _crosswalk(crossing: Any) -> AreaSpec:
    ring = np.vstack([_line(crossing["edge1"]), _line(crossing["edge2"])[::-1]])
    return AreaSpec(AreaKind.CROSSWALK, polygon_of(ring), _id(crossing.get("id", -1)))


def _line(points: Any) -> np.ndarray:
    xy = np.array([(float(point["x"]), float(point["y"])) for point in points])
    if len(xy) < 2 or not (np.abs(xy) < _FURTHEST_M).all():
        raise ValueError("no line")
    return xy


def _id(value: Any) -> int:
    return int(np.int64(int(value)))
