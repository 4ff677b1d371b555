"""Writes a generated LaneMap as the layers of a nuPlan map."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from planner.datasets.nuplan.map_layers import _AREA_LAYERS, _CONNECTOR_POLYGONS
from planner.datasets.town.database import new_database
from planner.datasets.town.geopackage import write_layers
from planner.datasets.town.layout import EPSG, MAP_NAME, MAP_VERSION
from planner.scene.curves import as_xy, resample
from planner.scene.lane_map import AreaKind, LaneMap
from planner.support.files import write_json

_TOLERANCE_M = 0.02  # of outlines


def lane_fid(lane_id: Any) -> Any:
    """A generated block has the id of its first lane, but nuPlan's layers share none."""
    return 2 * lane_id


def block_fid(block_id: Any) -> Any:
    return 2 * block_id + 1


def write_map(folder: Path, lane_map: LaneMap, vertex_spacing_m: float) -> None:
    with new_database(folder / MAP_NAME / MAP_VERSION / "map.gpkg") as database:
        write_layers(database, _Drawing(lane_map, vertex_spacing_m).layers, EPSG)
    write_json(folder / "nuplan-maps-v1.0.json", {MAP_NAME: {"version": MAP_VERSION}})


class _Drawing:
    """Rows by layer."""

    def __init__(self, lane_map: LaneMap, vertex_spacing_m: float) -> None:
        self.map, self.vertex_spacing_m = lane_map, vertex_spacing_m
        self.lane_fids, self.block_fids = (
            lane_fid(lane_map.lanes.id).tolist(),
            block_fid(lane_map.blocks.id).tolist(),
        )
        self.ids = itertools.count(max(self.lane_fids) + 2)
        self.layers: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.stop_fids = self.add_stop_lines()
        self.add_areas()
        self.junctions = shapely.STRtree([row["geom"] for row in self.layers["intersections"]])
        for block in range(len(self.block_fids)):
            self.add_block(block)

    def add(self, layer: str, shape: shapely.Geometry, fid: int | None = None, **attributes: Any) -> int:
        fid = fid or next(self.ids)
        self.layers[layer].append({"fid": fid, "geom": shape, **attributes})
        return fid

    def add_areas(self) -> None:
        for layer, kind in _AREA_LAYERS.items():
            if kind == AreaKind.STOP_LINE:
                continue
            shapes = list(self.areas(kind).values())
            if kind in (AreaKind.ROAD_SEGMENT, AreaKind.INTERSECTION):  # nuPlan has one at each place
                shapes = shapely.get_parts(shapely.union_all(shapes)).tolist()
            self.layers[layer] = []  # present even when empty
            for shape in shapes:
                self.add(layer, shape.simplify(_TOLERANCE_M))

    def add_stop_lines(self) -> dict[int, int]:
        """Returns each area's fid. They are widened, so that their connectors cross them."""
        causes = self.map.areas.stop_line_type.tolist()
        return {
            area: self.add(
                "stop_polygons", shape.buffer(0.1, join_style="mitre"), stop_polygon_type_fid=causes[area]
            )
            for area, shape in self.areas(AreaKind.STOP_LINE).items()
        }

    def areas(self, kind: AreaKind) -> dict[int, shapely.Polygon]:
        areas = np.flatnonzero(self.map.areas.kind == kind).tolist()
        return {area: shapely.Polygon(self.map.area_outline(area)) for area in areas}

    def add_block(self, block: int) -> None:
        blocks, fid = self.map.blocks, self.block_fids[block]
        lanes = blocks.lanes.row(block).tolist()
        lines = [self.map.left_boundary(lanes[0]), *map(self.map.right_boundary, lanes)]
        # Each edge is simplified alone, so that neighbours share theirs exactly and never overlap.
        edges = [shapely.linestrings(line).simplify(_TOLERANCE_M, preserve_topology=False) for line in lines]
        edge_fids, ground = [self.add("boundaries", edge) for edge in edges], _strip(edges[0], edges[-1])
        links = {}
        if blocks.is_connector[block]:
            (source,), (target,) = blocks.predecessors.row(block), blocks.successors.row(block)
            links["intersection_fid"] = self.layers["intersections"][self.junctions.nearest(ground.centroid)][
                "fid"
            ]
            ends = {
                "from_lane_group_fid": self.block_fids[source],
                "to_lane_group_fid": self.block_fids[target],
            }
            self.add("lane_group_connectors", ground, fid, **links, **ends)
            self.add("traffic_lights", shapely.points(lines[-1][0]))
        else:
            self.add("lane_groups_polygons", ground, fid)
        for place, lane in enumerate(lanes):
            sides = {"left_boundary_fid": edge_fids[place], "right_boundary_fid": edge_fids[place + 1]}
            self.add_lane(lane, fid, _strip(*edges[place : place + 2]), sides, links)

    def add_lane(
        self,
        lane: int,
        group_fid: int,
        polygon: shapely.Polygon,
        sides: dict[str, int],
        links: dict[str, int],
    ) -> None:
        lanes, fid = self.map.lanes, self.lane_fids[lane]
        line = shapely.linestrings(
            as_xy(resample(self.map.centerline(lane) @ (1, 1j), self.vertex_spacing_m))
        )
        limit_mps = float(lanes.speed_limit_mps[lane])
        if not lanes.is_connector[lane]:
            self.add("baseline_paths", line, lane_fid=fid)
            place = {"lane_group_fid": group_fid, "lane_index": int(lanes.number[lane])}
            self.add(
                "lanes_polygons", polygon, fid, lane_fid=fid, speed_limit_mps=limit_mps, **place, **sides
            )
            return
        (source,), (target,) = self.map.predecessors(lane), self.map.successors(lane)
        self.add("baseline_paths", line, lane_connector_fid=fid)
        self.add(_CONNECTOR_POLYGONS, polygon, lane_connector_fid=fid, **sides)
        self.add(
            "lane_connectors",
            line,
            fid,
            exit_lane_fid=self.lane_fids[source],
            entry_lane_fid=self.lane_fids[target],
            lane_group_connector_fid=group_fid,
            speed_limit_mps=limit_mps,
            traffic_light_stop_line_fids=",".join(
                str(self.stop_fids[area]) for area in self.map.stop_lines(lane)
            ),
            **links,
        )


def _strip(left: shapely.LineString, right: shapely.LineString) -> shapely.Polygon:
    return shapely.polygons(
        np.concatenate([shapely.get_coordinates(right), shapely.get_coordinates(left)[::-1]])
    )
