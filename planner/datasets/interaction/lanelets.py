"""Builds a LaneMap from a Lanelet2 file."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from planner.datasets.interaction.osm import Osm, Relation, read_osm
from planner.datasets.lane import Lane
from planner.datasets.lane_network import blaming, build_lane_map, merged, midline, polygon_of
from planner.scene.lane_map import AreaKind, LaneMap, StopLineType
from planner.scene.map_builder import AreaSpec
from planner.support.errors import InputError, some_of

_STOP_LINE_DEPTH_M = 0.5
_STOP_LINE_REACH_M = 1.0
_CROSSWALK_WIDEST_M = 6.0
_WIDEST_GAP_M = 8.0
_KERB_M = 0.1
_BEYOND_THE_MAP_M = 10.0
_ROADS = ("", "road", "highway", "play_street", "bus_lane", "exit")
_NOT_FOR_CARS = re.compile(r"walk|pedestrian|stairs|bicycle|bike|rail|tram")
_AREA_KINDS = {
    "crosswalk": AreaKind.CROSSWALK,
    "walkway": AreaKind.WALKWAY,
    "shared_walkway": AreaKind.WALKWAY,
}
_STOP_SIGNS = ("usR1-1", "de206")
_TYPE_OF_RULE = {
    "traffic_light": StopLineType.TRAFFIC_LIGHT,
    "all_way_stop": StopLineType.STOP_SIGN,
    "right_of_way": StopLineType.YIELD,
    "crosswalk": StopLineType.PED_CROSSING,
}
_RULES = ("speed_limit", "right_of_way", "all_way_stop")
_MPS_OF_UNIT = {"mph": 0.44704, "kmh": 1 / 3.6, "km/h": 1 / 3.6, "": 1 / 3.6, "mps": 1.0, "m/s": 1.0}


class Lanelet(NamedTuple):
    """A relation and the nodes of its borders, both in driving direction."""

    relation: Relation
    left: tuple[int, ...]
    right: tuple[int, ...]


def read_map(path: Path, name: str) -> LaneMap:
    osm = read_osm(path)
    repairs: list[str] = []
    lanelets = list(_lanelets(osm, repairs))
    roads = list(_roads(osm, lanelets, repairs))
    if not roads:
        cause = f"has no road: {some_of(repairs, 3)}" if repairs else "not a Lanelet2 map; it has no lanelet"
        raise InputError(f"{path}: {cause}.")
    repairs += _unused_relations(osm)
    lanes = _lanes(osm, roads, repairs)
    areas = _stop_lines(osm, lanes, repairs)
    areas += _footways(osm, lanelets, repairs)
    areas += [AreaSpec(AreaKind.CROSSWALK, polygon) for polygon in _painted_crosswalks(osm, repairs)]
    with blaming(path):
        surface = merged([_paving(osm, lanes), *_beyond_the_map(osm, roads, lanes)])
        areas += [AreaSpec(AreaKind.ROAD_SEGMENT, part) for part in shapely.get_parts(surface)]
        return build_lane_map(name, lanes, areas, repairs)


def _lanelets(osm: Osm, repairs: list[str]) -> Iterator[Lanelet]:
    for relation in osm.of_type("lanelet"):
        borders = [_border(osm, relation.role(side)) for side in ("left", "right")]
        if not all(borders):
            repairs.append(f"lanelet {relation.id} lacks a border and was skipped")
        elif _polygon(osm, lanelet := _oriented(osm, relation, *borders)).is_empty:
            repairs.append(f"lanelet {relation.id} has no area and was skipped")
        else:
            yield lanelet


def _subtype(relation: Relation) -> str:
    return relation.tags.get("subtype", "").strip().lower()[:40]


def _roads(osm: Osm, lanelets: list[Lanelet], repairs: list[str]) -> Iterator[Lanelet]:
    """Those that cars may drive on, once for each direction."""
    free_ids = (key for key in count(1) if key not in osm.relations)
    for lanelet in lanelets:
        relation, subtype = lanelet.relation, _subtype(lanelet.relation)
        if _NOT_FOR_CARS.search(subtype):
            if subtype not in _AREA_KINDS:
                repairs.append(f"lanelet {relation.id} is a {subtype!r}, not for cars, and was left out")
            continue
        if subtype not in _ROADS:
            repairs.append(
                f"lanelet {relation.id} has the unknown subtype {subtype!r} and is taken as a road"
            )
        yield lanelet
        if relation.tags.get("one_way", "").lower() in ("no", "false", "0"):
            yield Lanelet(relation._replace(id=next(free_ids)), lanelet.right[::-1], lanelet.left[::-1])


def _unused_relations(osm: Osm) -> Iterator[str]:
    used = {"regulatory_element": _RULES, "multipolygon": tuple(_AREA_KINDS)}
    for relation in osm.relations.values():
        kind, subtype = relation.tags.get("type", "")[:40], _subtype(relation)
        if kind != "lanelet" and subtype not in used.get(kind, ()):
            yield f"relation {relation.id}, a {f'{subtype} {kind}'.strip()!r}, was left out"


def _border(osm: Osm, ways: list[int]) -> tuple[int, ...]:
    """The nodes of ways that join end to end; none if one is missing or they do not."""
    border: tuple[int, ...] = ()
    for way in (osm.ways.get(key, ()) for key in ways):
        joins = [a + b[1:] for a in (border, border[::-1]) for b in (way, way[::-1]) if a[-1:] == b[:1]]
        if not way or (border and not joins):
            return ()
        border = joins[0] if border else way
    return border


def _oriented(osm: Osm, relation: Relation, left: tuple[int, ...], right: tuple[int, ...]) -> Lanelet:
    """Either border may be stored backwards. Traffic runs the way that puts the left one on its left."""
    ends = osm.line((left[0], left[-1])), osm.line((right[0], right[-1]))
    if np.hypot(*(ends[0] - ends[1]).T).sum() > np.hypot(*(ends[0] - ends[1][::-1]).T).sum():
        right = right[::-1]
    if shapely.is_ccw(shapely.LinearRing(osm.line(left + right[::-1]))):
        left, right = left[::-1], right[::-1]
    return Lanelet(relation, left, right)


def _polygon(osm: Osm, lanelet: Lanelet) -> shapely.Geometry:
    return polygon_of(osm.line(lanelet.left + lanelet.right[::-1]))


def _lanes(osm: Osm, lanelets: list[Lanelet], repairs: list[str]) -> list[Lane]:
    starting_at = defaultdict(list)
    for relation, left, right in lanelets:
        starting_at[left[0], right[0]].append(relation.id)
    left_of = {lanelet.right: lanelet.relation.id for lanelet in lanelets}
    right_of = {lanelet.left: lanelet.relation.id for lanelet in lanelets}
    return [
        Lane(
            lanelet.relation.id,
            midline(osm.line(lanelet.left), osm.line(lanelet.right)),
            successors=starting_at[lanelet.left[-1], lanelet.right[-1]],
            left=left_of.get(lanelet.left),
            right=right_of.get(lanelet.right),
            speed_limit_mps=_speed_limit_mps(osm, lanelet.relation, repairs),
            left_boundary=osm.line(lanelet.left),
            right_boundary=osm.line(lanelet.right),
        )
        for lanelet in lanelets
    ]


def _speed_limit_mps(osm: Osm, lanelet: Relation, repairs: list[str]) -> float:
    named = lanelet.role("regulatory_element")
    lacking = (key for key in named if key not in osm.relations)
    repairs += [f"lanelet {lanelet.id} names rule {key}, which is not in the map" for key in lacking]
    rules = [osm.relations[key].tags for key in named if key in osm.relations]
    signs = [rule.get("sign_type", "") for rule in rules if rule.get("subtype") == "speed_limit"]
    for text in (*signs, lanelet.tags.get("speed_limit", "")):
        if (sign := re.fullmatch(r"(\d{1,3}(?:\.\d+)?) *(\D*)", text)) and sign[2] in _MPS_OF_UNIT:
            return float(sign[1]) * _MPS_OF_UNIT[sign[2]]
        if text:
            repairs.append(f"lanelet {lanelet.id} has the unreadable speed limit {text[:40]!r}")
    return np.nan


def _stop_lines(osm: Osm, lanes: list[Lane], repairs: list[str]) -> list[AreaSpec]:
    """Lines at which to stop or give way. Each is also noted on the yielding lanes that it touches."""
    yielding: dict[int, set[int]] = {key: set() for key, kind in osm.way_types.items() if kind == "stop_line"}
    for rule in osm.of_type("regulatory_element"):
        for way in rule.role("ref_line") if rule.role("yield") else ():
            yielding.setdefault(way, set()).update(rule.role("yield"))
    areas: list[AreaSpec] = []
    for way in yielding:
        line = shapely.LineString(osm.line(osm.ways[way]) if way in osm.ways else None)
        if line.length > 0:
            for lane in lanes:
                if lane.id in yielding[way] and line.distance(polygon_of(lane.outline)) < _STOP_LINE_REACH_M:
                    lane.stop_lines.append(len(areas))
            polygon = line.buffer(_STOP_LINE_DEPTH_M / 2, cap_style="flat")
            areas.append(AreaSpec(AreaKind.STOP_LINE, polygon, way, _stop_line_type(osm, way)))
        else:
            repairs.append(f"stop line {way} has no length and was skipped")
    return areas


def _stop_line_type(osm: Osm, way: int) -> StopLineType:
    """By the rules that name the line. A light overrules a stop sign, and either a plain right of way."""
    rules = [rule for rule in osm.of_type("regulatory_element") if way in rule.role("ref_line")]
    found = {_TYPE_OF_RULE.get(_subtype(rule)) for rule in rules}
    if any(osm.way_subtypes.get(sign) in _STOP_SIGNS for rule in rules for sign in rule.role("refers")):
        found.add(StopLineType.STOP_SIGN)
    return next((type_ for type_ in _TYPE_OF_RULE.values() if type_ in found), StopLineType.UNKNOWN)


def _footways(osm: Osm, lanelets: list[Lanelet], repairs: list[str]) -> Iterator[AreaSpec]:
    """Crosswalks and walkways, drawn as lanelets or as areas."""
    for lanelet in lanelets:
        if kind := _AREA_KINDS.get(_subtype(lanelet.relation)):
            yield AreaSpec(kind, _polygon(osm, lanelet), lanelet.relation.id)
    for area in osm.of_type("multipolygon"):
        if kind := _AREA_KINDS.get(_subtype(area)):
            polygon = polygon_of(osm.line(_border(osm, area.role("outer"))))
            if polygon.is_empty:
                repairs.append(f"{_subtype(area)} {area.id} has no outline and was skipped")
            else:
                yield AreaSpec(kind, polygon, area.id)


def _lines_of(osm: Osm, *types: str) -> shapely.Geometry:
    ways = [nodes for key, nodes in osm.ways.items() if osm.way_types[key] in types]
    return shapely.MultiLineString([osm.line(nodes) for nodes in ways])


def _painted_crosswalks(osm: Osm, repairs: list[str]) -> list[shapely.Geometry]:
    """INTERACTION draws only a crosswalk's two edges, so lines that run side by side are paired."""
    edges = shapely.get_parts(shapely.line_merge(_lines_of(osm, "pedestrian_marking")))
    pairs = [(a, b) for a, b in combinations(edges, 2) if a.hausdorff_distance(b) < _CROSSWALK_WIDEST_M]
    if alone := len(edges) - len({id(edge) for pair in pairs for edge in pair}):
        repairs.append(f"{alone} pedestrian markings have no second edge and make no crosswalk")
    return [outline for a, b in pairs if (outline := a.union(b).convex_hull).area > 0]


def _paving(osm: Osm, lanes: list[Lane]) -> shapely.Geometry:
    """The lanes, and the gaps from a lane to another or to a kerb: shoulders and the slack of junctions."""
    roadway = merged([polygon_of(lane.outline) for lane in lanes])
    kerbs = _lines_of(osm, "curbstone", "guard_rail", "road_border")
    outline = shapely.union(roadway, kerbs.buffer(_KERB_M / 4))
    closed = outline.buffer(_WIDEST_GAP_M / 2).buffer(-_WIDEST_GAP_M / 2)
    pieces = shapely.get_parts(closed.difference(kerbs.buffer(_KERB_M)))
    return merged([roadway, *pieces[shapely.intersects(pieces, roadway.buffer(-_KERB_M))]])


def _beyond_the_map(osm: Osm, lanelets: list[Lanelet], lanes: list[Lane]) -> Iterator[shapely.Geometry]:
    """A road goes on where its map ends, so a car that straddles the end has not left it."""
    entered = {successor for lane in lanes for successor in lane.successors}
    for lanelet, lane in zip(lanelets, lanes, strict=True):
        for end, inner, is_open in ((0, 1, lane.id not in entered), (-1, -2, not lane.successors)):
            outward = lane.centerline[end] - lane.centerline[inner]
            if is_open and outward.any():
                edge = osm.line((lanelet.left[end], lanelet.right[end]))
                far = edge[::-1] + outward * _BEYOND_THE_MAP_M / np.hypot(*outward)
                yield polygon_of(np.vstack([edge, far]))
