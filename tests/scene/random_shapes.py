import numpy as np
import shapely

from planner.scene.lane_map import AreaKind
from planner.scene.map_builder import build_map

ORIGINS = [np.zeros(2), np.array([664_000.0, 4_000_000.0])]


def random_polygon(rng, origin, on_grid=False):
    """Concave, with holes, and sometimes in several parts. On a grid its vertices are whole numbers."""
    if on_grid:
        lows = origin + rng.integers(-7, 3, (5, 2))
        squares = shapely.box(*lows.T, *(lows + rng.integers(2, 8, (5, 2))).T)
        hole = origin + rng.integers(-3, 3, 2)
        return shapely.union_all(squares).difference(shapely.box(*hole, *(hole + 1)))
    angles = np.linspace(0, 2 * np.pi, rng.integers(5, 60), endpoint=False)
    ring = origin + rng.uniform(4, 9, (len(angles), 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    return shapely.Polygon(ring).difference(shapely.Point(origin + rng.uniform(-3, 3, 2)).buffer(1.0, 3))


def as_shapes(geometries):
    return build_map("test", areas=[(AreaKind.CAR_PARK, geometry) for geometry in geometries]).areas.polygons
