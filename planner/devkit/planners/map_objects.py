"""Lanes, blocks and areas of a LaneMap as nuplan-devkit's classes. Planners test for those, even by their names.

As in the devkit, following a link makes new objects, so they compare unequal to those that a query gave.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from nuplan.common.actor_state.state_representation import StateSE2
from nuplan.common.maps.maps_datatypes import IntersectionType, SemanticMapLayer
from nuplan.common.maps.nuplan_map.intersection import NuPlanIntersection
from nuplan.common.maps.nuplan_map.lane import NuPlanLane
from nuplan.common.maps.nuplan_map.lane_connector import NuPlanLaneConnector
from nuplan.common.maps.nuplan_map.polygon_map_object import NuPlanPolygonMapObject
from nuplan.common.maps.nuplan_map.polyline_map_object import NuPlanPolylineMapObject
from nuplan.common.maps.nuplan_map.roadblock import NuPlanRoadBlock
from nuplan.common.maps.nuplan_map.roadblock_connector import NuPlanRoadBlockConnector
from nuplan.common.maps.nuplan_map.stop_line import NuPlanStopLine

from planner.devkit.planners.map_layers import block_intersection, lane_number, line_id, vertex_poses

if TYPE_CHECKING:
    from planner.devkit.planners.map_api import MapApi


class Line:
    """A centreline or boundary, made once for all the objects that stand for its lane."""

    def __init__(self, name: str, vertices: np.ndarray) -> None:
        self.name, self.vertices, self.geometry = name, vertices, shapely.linestrings(vertices)

    def __getitem__(self, column: str) -> str:
        """The devkit's polyline takes a table's row, and reads its id."""
        return {"fid": self.name}[column]

    @cached_property
    def poses(self) -> list[StateSE2]:
        return [StateSE2(*pose) for pose in vertex_poses(self.vertices).tolist()]


class Polyline(NuPlanPolylineMapObject):
    def __init__(self, line: Line) -> None:
        super().__init__(line)
        self._line = line

    @cached_property
    def discrete_path(self) -> list[StateSE2]:
        return list(self._line.poses)


class _MapObject:
    def __init__(self, map_api: "MapApi", layer: str, index: int) -> None:
        self._api, self._map, self._layer, self._index = map_api, map_api.lane_map, layer, index
        self.id = map_api.layers[layer].id_of(index)

    @cached_property
    def polygon(self) -> shapely.Geometry:
        return self._api.once(
            ("polygon", self._layer, self._index), self._api.layers[self._layer].polygon, self._index
        )

    def _lanes(self, lanes: Iterable[int]) -> list[Any]:
        is_connector = self._map.lanes.is_connector
        return [
            self._api.new("LANE_CONNECTOR" if is_connector[lane] else "LANE", int(lane)) for lane in lanes
        ]


class _AnyLane(_MapObject):
    @cached_property
    def incoming_edges(self) -> list[Any]:
        return self._lanes(self._map.predecessors(self._index))

    @cached_property
    def outgoing_edges(self) -> list[Any]:
        return self._lanes(self._map.successors(self._index))

    @cached_property
    def baseline_path(self) -> Polyline:
        return self._polyline("centerline")

    @cached_property
    def left_boundary(self) -> Polyline:
        return self._polyline("left_boundary")

    @cached_property
    def right_boundary(self) -> Polyline:
        return self._polyline("right_boundary")

    def _polyline(self, name: str) -> Polyline:
        vertices = getattr(self._map, name)(self._index)
        return Polyline(
            self._api.once((name, self._index), Line, line_id(self._map, self._index, name), vertices)
        )

    @cached_property
    def speed_limit_mps(self) -> float | None:
        limit = float(self._map.lanes.speed_limit_mps[self._index])
        return None if np.isnan(limit) else limit

    def get_roadblock_id(self) -> str:
        block = self._map.lanes.block[self._index]
        return str(self._map.blocks.id[block] if block >= 0 else None)

    @cached_property
    def parent(self) -> Any:
        layer = SemanticMapLayer["ROADBLOCK" if self._layer == "LANE" else "ROADBLOCK_CONNECTOR"]
        return self._api.get_map_object(self.get_roadblock_id(), layer)


class Lane(_AnyLane, NuPlanLane):
    @cached_property
    def index(self) -> int:
        return lane_number(self._map, self._index)

    @cached_property
    def adjacent_edges(self) -> tuple[Any, ...]:
        beside = self._map.lanes.left[self._index], self._map.lanes.right[self._index]
        return tuple(self._lanes([lane])[0] if lane >= 0 else None for lane in beside)

    def is_left_of(self, other: "Lane") -> bool:
        return self._places_from(other) < 0

    def is_right_of(self, other: "Lane") -> bool:
        return self._places_from(other) > 0

    def _places_from(self, other: "Lane") -> int:
        if not self.is_same_roadblock(other):
            raise AssertionError(f"lanes {self.id} and {other.id} are not in one roadblock")
        return self.index - other.index


class LaneConnector(_AnyLane, NuPlanLaneConnector):
    def has_traffic_lights(self) -> bool:
        return bool(self._map.lanes.has_lights[self._index])

    @cached_property
    def stop_lines(self) -> list["StopLine"]:
        return [self._api.new("STOP_LINE", area) for area in self._map.stop_lines(self._index).tolist()]


class _AnyBlock(_MapObject):
    @cached_property
    def incoming_edges(self) -> list[Any]:
        return self._blocks(self._map.blocks.predecessors.row(self._index))

    @cached_property
    def outgoing_edges(self) -> list[Any]:
        return self._blocks(self._map.blocks.successors.row(self._index))

    @cached_property
    def interior_edges(self) -> list[Any]:
        return self._lanes(self._map.blocks.lanes.row(self._index))

    def _blocks(self, blocks: np.ndarray) -> list[Any]:
        is_connector = self._map.blocks.is_connector
        return [
            self._api.new("ROADBLOCK_CONNECTOR" if is_connector[i] else "ROADBLOCK", i)
            for i in blocks.tolist()
        ]


class RoadBlock(_AnyBlock, NuPlanRoadBlock):
    pass


class RoadBlockConnector(_AnyBlock, NuPlanRoadBlockConnector):
    @property
    def intersection(self) -> "Intersection | None":
        area = block_intersection(self._map, self._index)
        return None if area is None else self._api.new("INTERSECTION", area)


class StopLine(_MapObject, NuPlanStopLine):
    @property
    def stop_line_type(self) -> int:
        return int(self._map.areas.stop_line_type[self._index])


class Intersection(_MapObject, NuPlanIntersection):
    intersection_type = IntersectionType.DEFAULT


class Area(_MapObject, NuPlanPolygonMapObject):
    pass


CLASSES: dict[str, type] = {
    "LANE": Lane,
    "LANE_CONNECTOR": LaneConnector,
    "ROADBLOCK": RoadBlock,
    "ROADBLOCK_CONNECTOR": RoadBlockConnector,
    "STOP_LINE": StopLine,
    "CROSSWALK": Area,
    "INTERSECTION": Intersection,
    "WALKWAYS": Area,
    "CARPARK_AREA": Area,
}

for _kind in (Polyline, *CLASSES.values()):
    _kind.__name__ = _kind.__bases__[-1].__name__
