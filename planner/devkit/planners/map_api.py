"""A LaneMap behind nuplan-devkit's map interface."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partialmethod
from typing import Any, NoReturn

import numpy as np
from nuplan.common.actor_state.state_representation import Point2D
from nuplan.common.maps.maps_datatypes import SemanticMapLayer
from nuplan.common.maps.nuplan_map.nuplan_map import NuPlanMap

from planner.devkit.planners.map_layers import Layer, layers_of
from planner.devkit.planners.map_objects import CLASSES
from planner.scene.lane_map import LaneMap
from planner.support.errors import InputError


class MapApi(NuPlanMap):
    """Each scenario gets its own, so that nothing a planner does to an object reaches another scenario."""

    def __init__(self, lane_map: LaneMap) -> None:
        self.lane_map, self.layers, self._map_name = lane_map, layers_of(lane_map), lane_map.name
        self._made: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple:
        return MapApi, (self.lane_map,)

    def __deepcopy__(self, memo: dict) -> "MapApi":
        return self

    def once(self, key: Hashable, make: Callable[..., Any], *arguments: Any) -> Any:
        if key not in self._made:
            self._made[key] = make(*arguments)
        return self._made[key]

    def new(self, layer: str, index: int) -> Any:
        return CLASSES[layer](self, layer, index)

    def get_available_map_objects(self) -> list[SemanticMapLayer]:
        return [SemanticMapLayer[name] for name in CLASSES]

    def get_map_object(self, object_id: str, layer: SemanticMapLayer) -> Any:
        index = self._with_objects(layer).find(object_id)
        return None if index is None else self._objects(layer, [index])[0]

    def _by_id(self, layer: str, object_id: str) -> Any:
        index = self.layers[layer].find(object_id)
        return None if index is None else self.new(layer, index)

    # Private in the devkit, but most planners call them.
    _get_lane = partialmethod(_by_id, "LANE")
    _get_lane_connector = partialmethod(_by_id, "LANE_CONNECTOR")
    _get_roadblock = partialmethod(_by_id, "ROADBLOCK")
    _get_roadblock_connector = partialmethod(_by_id, "ROADBLOCK_CONNECTOR")
    _get_stop_line = partialmethod(_by_id, "STOP_LINE")
    _get_crosswalk = partialmethod(_by_id, "CROSSWALK")
    _get_intersection = partialmethod(_by_id, "INTERSECTION")
    _get_walkway = partialmethod(_by_id, "WALKWAYS")
    _get_carpark_area = partialmethod(_by_id, "CARPARK_AREA")

    def get_all_map_objects(self, point: Point2D, layer: SemanticMapLayer) -> list[Any]:
        found = self._with_objects(layer).containing(point.x, point.y)
        if layer == SemanticMapLayer.LANE_CONNECTOR:  # the one layer whose objects the devkit makes anew here
            return [self.new(layer.name, index) for index in found]
        return self._objects(layer, found)

    def is_in_layer(self, point: Point2D, layer: SemanticMapLayer) -> bool:
        return self._layer(layer).holds(point.x, point.y)

    def get_proximal_map_objects(
        self, point: Point2D, radius: float, layers: Sequence[SemanticMapLayer]
    ) -> dict[SemanticMapLayer, list[Any]]:
        found = {layer: self._with_objects(layer).touching(point.x, point.y, radius) for layer in layers}
        return defaultdict(list, {layer: self._objects(layer, indices) for layer, indices in found.items()})

    def get_distance_to_nearest_map_object(
        self, point: Point2D, layer: SemanticMapLayer
    ) -> tuple[str, float] | tuple[None, None]:
        nearest = self._layer(layer).nearest(point.x, point.y)
        return (None, None) if nearest is None else (self._layer(layer).id_of(nearest[0]), nearest[1])

    def get_distances_matrix_to_nearest_map_object(
        self, points: Sequence[Point2D], layer: SemanticMapLayer
    ) -> np.ndarray | None:
        found = self._layer(layer)
        return (
            np.array([found.distances(point.x, point.y).min() for point in points])
            if len(found.members)
            else None
        )

    def initialize_all_layers(self) -> None:
        """They always are."""

    def get_available_raster_layers(self) -> list[SemanticMapLayer]:
        return []

    def _no_rasters(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("the planner asked the map for a raster, and only its vector layers are served")

    get_raster_map_layer = get_raster_map = get_distance_to_nearest_raster_layer = _load_raster_layer = (
        _no_rasters
    )

    def _no_tables(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError("the planner asked for the map's private tables, and only its queries are served")

    _get_vector_map_layer = _load_vector_map_layer = _no_tables

    def _layer(self, layer: SemanticMapLayer) -> Layer:
        if layer.name not in self.layers:
            raise InputError(f"the map has no layer {layer.name}; it has {', '.join(self.layers)}")
        return self.layers[layer.name]

    def _with_objects(self, layer: SemanticMapLayer) -> Layer:
        if layer.name not in CLASSES:
            raise InputError(
                f"the map has no objects in the layer {layer.name}, only in {', '.join(CLASSES)}"
            )
        return self.layers[layer.name]

    def _objects(self, layer: SemanticMapLayer, indices: list[int]) -> list[Any]:
        name = layer.name
        return [self.once((name, index), self.new, name, index) for index in indices]
