"""The nodes, ways and relations of an OpenStreetMap XML file, in INTERACTION's metres."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyproj

from planner.support.errors import InputError
from planner.support.text import read_text

_MAX_BYTES = 64 << 20
_FURTHEST_M = 1e5


class Relation(NamedTuple):
    id: int
    tags: dict[str, str]
    members: list[tuple[str, int]]  # role and id

    def role(self, name: str) -> list[int]:
        return [member for role, member in self.members if role == name]


@dataclass(frozen=True)
class Osm:
    nodes: dict[int, np.ndarray]
    ways: dict[int, tuple[int, ...]]  # only those of two or more nodes, all of them placed
    way_types: dict[int, str]
    way_subtypes: dict[int, str]
    relations: dict[int, Relation]

    def line(self, nodes: tuple[int, ...]) -> np.ndarray:
        return np.array([self.nodes[node] for node in nodes])

    def of_type(self, name: str) -> list[Relation]:
        return [relation for relation in self.relations.values() if relation.tags.get("type") == name]


def read_osm(path: Path) -> Osm:
    text = read_text(path, _MAX_BYTES)
    if "<!ENTITY" in text:
        raise InputError(f"{path}: not a Lanelet2 map; it declares XML entities.")
    try:
        root = ElementTree.fromstring(text.lstrip())
        kept = [element for element in root if element.get("action") != "delete"]
        points = [element for element in kept if element.tag == "node"]
        nodes = _placed(points)
        ways = {_number(way, "id"): way for way in kept if way.tag == "way"}
        lines = {key: tuple(_number(node, "ref") for node in way.iter("nd")) for key, way in ways.items()}
        relations = [_relation(element) for element in kept if element.tag == "relation"]
    except (ElementTree.ParseError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: damaged, or not a Lanelet2 map ({error}).") from error
    if points and not nodes:
        lat, lon = (str(points[0].get(name))[:20] for name in ("lat", "lon"))
        raise InputError(
            f"{path}: its nodes are at latitude {lat}, longitude {lon}, and it does not say where the tracks have "
            "their origin. INTERACTION's is at latitude 0, longitude 0: move the map there, with the same metres."
        )
    return Osm(
        nodes,
        {key: line for key, line in lines.items() if len(line) > 1 and all(node in nodes for node in line)},
        {key: _tags(way).get("type", "") for key, way in ways.items()},
        {key: _tags(way).get("subtype", "") for key, way in ways.items()},
        {relation.id: relation for relation in relations},
    )


def _number(element: ElementTree.Element, name: str) -> int:
    return int(np.int64(element.get(name, "")))


def _tags(element: ElementTree.Element) -> dict[str, str]:
    return {tag.get("k", ""): tag.get("v", "") for tag in element.iter("tag")}


def _relation(element: ElementTree.Element) -> Relation:
    members = [(member.get("role", ""), _number(member, "ref")) for member in element.iter("member")]
    return Relation(_number(element, "id"), _tags(element), members)


def _placed(nodes: list[ElementTree.Element]) -> dict[int, np.ndarray]:
    """A node lies at its UTM zone 31 projection, less that of latitude 0 and longitude 0."""
    degrees = np.array([[float(node.get(name) or "nan") for name in ("lon", "lat")] for node in nodes])
    utm = pyproj.Proj(proj="utm", zone=31, ellps="WGS84")
    xy = np.column_stack(utm(*degrees.reshape(-1, 2).T)) - utm(0.0, 0.0)
    placed = (np.abs(xy) < _FURTHEST_M).all(axis=1)
    return {_number(node, "id"): point for node, point, ok in zip(nodes, xy, placed, strict=True) if ok}
