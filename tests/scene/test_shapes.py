"""The Shapes kernels against shapely."""

import numpy as np
import pytest
import shapely

from planner.scene import shapes as kernels
from tests.scene.random_shapes import ORIGINS, as_shapes, random_polygon

pytestmark = pytest.mark.parametrize("origin", ORIGINS)


def square(x, y, half_side):
    return shapely.box(x - half_side, y - half_side, x + half_side, y + half_side)


@pytest.mark.parametrize("on_grid", [False, True])
def test_a_point_and_a_polygon(origin, on_grid):
    rng, places = np.random.default_rng(0), set()
    polygons = [random_polygon(rng, origin, on_grid) for _ in range(20)]
    shapes = as_shapes(polygons)
    for index in rng.integers(20, size=1500).tolist():
        x, y = origin + (rng.integers(-16, 17, 2) / 2 if on_grid else rng.uniform(-11, 11, 2))
        polygon, point = polygons[index], shapely.Point(x, y)
        places.add(place := 1 if polygon.contains(point) else 0 if polygon.intersects(point) else -1)
        assert kernels.locate(shapes, index, x, y) == place
        assert kernels.contains(shapes, index, x, y) == (place == 1)
        assert kernels.polygon_distance(shapes, index, x, y) == pytest.approx(
            polygon.distance(point), abs=1e-8
        )
        around = square(x, y, 1.5)
        assert kernels.polygon_touches_square(shapes, index, x, y, 1.5) == polygon.intersects(around)
        assert kernels.line_touches_square(shapes, index, x, y, 1.5) == polygon.boundary.intersects(around)
    assert places == ({-1, 0, 1} if on_grid else {-1, 1})


def test_the_nearest_edge_gives_shapelys_projection(origin):
    rng = np.random.default_rng(1)
    lines = [shapely.LineString(origin + rng.normal(0.3, 1, (n, 2)).cumsum(axis=0)) for n in range(2, 60, 3)]
    shapes = as_shapes(lines)
    for index in rng.integers(len(lines), size=1000).tolist():
        x, y = origin + rng.uniform(-5, 25, 2)
        line, point = lines[index], shapely.Point(x, y)
        edge, share, distance = kernels.nearest_edge(shapes, index, x, y)
        nearest = shapes.xy[edge] + share * (shapes.xy[edge + 1] - shapes.xy[edge])
        assert distance == pytest.approx(line.distance(point), abs=1e-8)
        np.testing.assert_allclose(nearest, line.interpolate(line.project(point)).coords[0], 0, 1e-7)


def test_the_index_misses_nothing_inside_or_outside_its_grid(origin):
    rng = np.random.default_rng(2)
    polygons = [random_polygon(rng, origin + rng.uniform(-80, 80, 2)) for _ in range(100)]
    shapes, envelopes = as_shapes(polygons), shapely.envelope(polygons)
    for x, y in origin + rng.uniform(-130, 130, (500, 2)):
        reach = rng.uniform(0, 60)
        expected = np.flatnonzero(shapely.intersects(envelopes, square(x, y, reach)))
        np.testing.assert_array_equal(kernels.near(shapes, x, y, reach), expected)
        listed = shapes.cells.values[slice(*kernels.candidates_at(shapes, x, y))].tolist()
        assert listed == sorted(listed)
        assert set(listed) >= set(np.flatnonzero(shapely.contains_xy(polygons, x, y)).tolist())


def test_no_shapes_and_an_empty_shape(origin):
    assert len(kernels.near(as_shapes([]), *origin, 10.0)) == 0
    shapes = as_shapes([shapely.Polygon(), square(*origin, 1)])
    assert kernels.near(shapes, *origin, 10.0).tolist() == [1]
    assert kernels.polygon_distance(shapes, 0, *origin) == np.inf
