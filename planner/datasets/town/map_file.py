"""Draws the town as the layers of a nuPlan map, and writes them."""

import itertools
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from planner.datasets.town import layout
from planner.datasets.town.database import new_database
from planner.datasets.town.geopackage import write_layers
from planner.datasets.town.layout import Road, Town, Turn
from planner.scene.curves import directions
from planner.scene.lane_map import StopLineType
from planner.support.files import write_json


def write_map(folder: Path, town: Town) -> None:
    with new_database(folder / layout.MAP_NAME / layout.MAP_VERSION / "map.gpkg") as database:
        write_layers(database, _Drawing(town).layers, layout.EPSG)
    write_json(folder / "nuplan-maps-v1.0.json", {layout.MAP_NAME: {"version": layout.MAP_VERSION}})


class _Drawing:
    """Rows by layer. As in nuPlan, ids are not shared between layers."""

    def __init__(self, town: Town) -> None:
        self.ids = itertools.count(town.free_id)
        self.layers: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self.layers["carpark_areas"] = []  # present even when empty
        junction_ids = [next(self.ids) for _ in town.junctions]
        paved = defaultdict(list)
        for road in town.roads:
            self.add_lanes(road)
            self.add_roadside(road)
            stop_line = self.add_signal(road)
            for turn in road.turns:
                paved[road.junction].append(self.add_turn(road, turn, junction_ids[road.junction], stop_line))
        for junction, fid in enumerate(junction_ids):
            ground = shapely.GeometryCollection(paved[junction]).convex_hull
            self.add("intersections", ground, fid)
            self.add("generic_drivable_areas", ground.buffer(layout.SHOULDER_M, join_style="mitre"))

    def add(self, layer: str, shape: shapely.Geometry, fid: int | None = None, **attributes: Any) -> int:
        fid = fid or next(self.ids)
        self.layers[layer].append({"fid": fid, "geom": shape, **attributes})
        return fid

    def add_lanes(self, road: Road) -> None:
        edges = [road.lane_line(lane - 0.5) for lane in range(road.lanes + 1)]
        edge_ids = [self.add("boundaries", _outline(edge)) for edge in edges]
        self.add("lane_groups_polygons", _strip(edges[0], edges[-1]), road.id)
        for lane, fid in enumerate(road.lane_ids):
            self.add("baseline_paths", _line(road.lane_line(lane)), lane_fid=fid)
            self.add(
                "lanes_polygons",
                _strip(edges[lane], edges[lane + 1]),
                fid,
                lane_fid=fid,
                lane_group_fid=road.id,
                lane_index=lane,
                speed_limit_mps=road.speed_limit_mps,
                left_boundary_fid=edge_ids[lane],
                right_boundary_fid=edge_ids[lane + 1],
            )

    def add_roadside(self, road: Road) -> None:
        kerb, verge_m = road.line(road.kerb_m), road.kerb_m + layout.PARKING_WIDTH_M
        self.add("walkways", _strip(road.line(verge_m), road.line(verge_m + layout.WALKWAY_WIDTH_M)))
        if road.has_parking:
            self.add("carpark_areas", _strip(kerb, road.line(verge_m)))
        else:
            self.add("generic_drivable_areas", _strip(kerb, road.line(road.kerb_m + layout.SHOULDER_M)))
        if road.origin < road.junction:  # once for both directions
            self.add("road_segments", _strip(road.line(-road.kerb_m), kerb))

    def add_signal(self, road: Road) -> int:
        """The light, crosswalk and stop line at a road's end. Returns the stop line's id."""
        forward, kerb = road.direction[-1], road.line(road.kerb_m)[-1]
        crosswalk = forward * (layout.CROSSWALK_M + np.array([-1.5, 1.5]))
        line = forward * np.array([-0.3, 0.3])
        self.add("traffic_lights", shapely.Point(kerb.real, kerb.imag))
        self.add("crosswalks", _strip(road.line(-road.kerb_m)[-1] + crosswalk, kerb + crosswalk))
        stop_line = _strip(road.lane_line(-0.5)[-1] + line, kerb + line)
        return self.add("stop_polygons", stop_line, stop_polygon_type_fid=StopLineType.TRAFFIC_LIGHT.value)

    def add_turn(self, road: Road, turn: Turn, junction_id: int, stop_line_id: int) -> shapely.Polygon:
        """Returns the ground that the turn covers."""
        edges = []
        for fid, from_lane, to_lane, centerline in turn.connectors:
            direction = np.r_[road.direction[-1], directions(centerline)[1:-1], turn.onto.direction[0]]
            left, right = (centerline + side * direction * layout.LANE_WIDTH_M / 2 for side in (1j, -1j))
            edges.append((from_lane, left, right))
            self.add("baseline_paths", _line(centerline), lane_connector_fid=fid)
            self.add(
                "lane_connectors",
                _line(centerline),
                fid,
                exit_lane_fid=road.lane_ids[from_lane],
                entry_lane_fid=turn.onto.lane_ids[to_lane],
                lane_group_connector_fid=turn.id,
                intersection_fid=junction_id,
                speed_limit_mps=min(road.speed_limit_mps, turn.onto.speed_limit_mps),
                traffic_light_stop_line_fids=str(stop_line_id),
            )
            self.add(
                "gen_lane_connectors_scaled_width_polygons",
                _strip(left, right),
                lane_connector_fid=fid,
                left_boundary_fid=self.add("boundaries", _outline(left)),
                right_boundary_fid=self.add("boundaries", _outline(right)),
            )
        ground = _strip(min(edges)[1], max(edges)[2])
        links = {"from_lane_group_fid": road.id, "to_lane_group_fid": turn.onto.id}
        self.add("lane_group_connectors", ground, turn.id, intersection_fid=junction_id, **links)
        return ground


def _line(points: np.ndarray) -> shapely.LineString:
    return shapely.linestrings(points.real, points.imag)


def _outline(points: np.ndarray) -> shapely.LineString:
    return _line(points).simplify(0.02, preserve_topology=False)


def _strip(left: np.ndarray, right: np.ndarray) -> shapely.Polygon:
    """Each edge is simplified alone, so that neighbours share theirs exactly and never overlap."""
    left_xy, right_xy = (shapely.get_coordinates(_outline(edge)) for edge in (left, right))
    return shapely.polygons(np.concatenate([right_xy, left_xy[::-1]]))
