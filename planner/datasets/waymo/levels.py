"""Where roads pass over each other, which of them is an ego's. Scenes and maps are flat, and show only that."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from planner.datasets.repair import plausible

_CLEARANCE_M = 3.0  # the least height between two levels
_STEEPEST = 0.3  # of any street
_CELL_M = np.array([2.5, 2.5, 1.0])
_CELLS = 2**20  # along each axis
_STACKED_M = 3.0  # nearer than this in plan, two places cannot be side by side
_STEP_M, _STEP_RISE_M = 8.0, 1.5  # places this close are on one surface, as across a median
_SHORTEST_RAMP_M = 20.0
_OUT_OF_SIGHT_M = 80.0  # how far from a crossing the other road is left out
_UNREACHED_M = 1e5
_AT_LANE_M, _AGREEING = 1.5, 0.75


def is_overhead(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For pairs of [points, 3], whether no street could lead from one to the other."""
    dx, dy, dz = (points - others).T
    return np.abs(dz) > _CLEARANCE_M + _STEEPEST * np.hypot(dx, dy)


def heights_agree(lanes: np.ndarray, vehicles: np.ndarray) -> bool:
    """Whether a map has relief, and the vehicles that are at a lane in plan are at one in height too."""
    from scipy.spatial import KDTree

    lanes, vehicles = (points[plausible(points).all(axis=1)] for points in (lanes, vehicles))
    if not len(lanes) or np.ptp(lanes[:, 2]) == 0:
        return False
    in_plan = KDTree(lanes[:, :2]).query(vehicles[:, :2], distance_upper_bound=_AT_LANE_M)[0]
    in_space = KDTree(lanes).query(vehicles, distance_upper_bound=np.hypot(_AT_LANE_M, _STEP_RISE_M))[0]
    return bool(np.isfinite(in_space[np.isfinite(in_plan)]).sum() >= _AGREEING * np.isfinite(in_plan).sum())


class Level(NamedTuple):
    tree: Any  # of places
    is_crossing: (
        np.ndarray
    )  # for each place and then for none, whether it is right above or below the ego's level
    is_other: np.ndarray  # whether it is that, or on the way there

    def excludes(self, points: np.ndarray) -> np.ndarray:
        return self.is_other[self._places(points)]

    def excludes_lane(self, points: np.ndarray) -> bool:
        places = self._places(points)
        return bool(self.is_crossing[places].any() or self.is_other[places].mean() > 0.5)

    def _places(self, points: np.ndarray) -> np.ndarray:
        """The nearest to each point, or -1 for one that is nowhere."""
        places, known = np.full(len(points), -1), plausible(points).all(axis=1)
        places[known] = self.tree.query(points[known])[1]
        return places


class Ground:
    """The places that lanes and boxes show to be ground, as a graph that can be walked."""

    def __init__(self, points: np.ndarray) -> None:
        if not plausible(points).all():
            points = points[plausible(points).all(axis=1)]
        x, y, z = np.floor((points - points[:1]) / _CELL_M + _CELLS / 2).astype(np.int64).T % _CELLS
        cells, first = np.unique((x * _CELLS + y) * _CELLS + z, return_index=True)
        self.places, rises = points[first], np.diff(cells)
        self.has_levels = bool(((rises >= _CLEARANCE_M) & (np.diff(cells // _CELLS) == 0)).any())

    @cached_property
    def _graph(self) -> tuple[Any, Any, np.ndarray]:
        """A tree of the places, the steps between them, and [2, pairs] of those that are stacked."""
        from scipy.sparse import csr_array  # slow to import, and few scenarios have levels
        from scipy.spatial import KDTree

        places = self.places
        pairs = KDTree(places[:, :2]).query_pairs(_STEP_M, output_type="ndarray").T
        dx, dy, dz = np.abs(places[pairs[0]] - places[pairs[1]]).T
        apart_m = np.hypot(dx, dy)
        steps, stacked = dz < _STEP_RISE_M, pairs[:, (apart_m < _STACKED_M) & (dz > _CLEARANCE_M)]
        ends = pairs[:, steps].astype(np.int32)  # before SciPy 1.15, csgraph takes no other indices
        graph = csr_array((apart_m[steps] + 0.01, tuple(ends)), shape=(len(places),) * 2)
        return KDTree(places), graph, np.hstack([stacked, stacked[::-1]])

    def level_of(self, driven: np.ndarray) -> Level | None:
        """Of two places that are stacked, the ego's is the one that is nearer to its drive over the ground."""
        if not (self.has_levels and len(driven := driven[plausible(driven).all(axis=1)])):
            return None
        from scipy.sparse.csgraph import dijkstra

        tree, graph, (place, other) = self._graph

        def walk_m(starts: np.ndarray) -> np.ndarray:
            return dijkstra(graph, directed=False, indices=np.unique(starts), min_only=True)

        own = tree.query(driven)[1]
        by_height_m = _UNREACHED_M + _SHORTEST_RAMP_M * np.abs(self.places[:, 2] - driven[:, 2].mean())
        from_ego_m = np.minimum(walk_m(own), by_height_m)
        loses = from_ego_m[place] > from_ego_m[other] + _SHORTEST_RAMP_M
        if not loses.any():
            return None
        from_crossing_m = walk_m(place[loses])
        is_other = from_crossing_m < np.minimum(walk_m(np.append(own, other[loses])), _OUT_OF_SIGHT_M)
        is_crossing = from_crossing_m == 0
        return Level(tree, np.append(is_crossing, False), np.append(is_other | is_crossing, False))
