"""The box kernels against shapely: on random shapes at UTM size, and on a grid, where shapes just touch."""

import numpy as np
import pytest
import shapely

from planner.scene import boxes
from planner.scene.boxes import box_at
from tests.scene.random_shapes import ORIGINS, as_shapes, random_polygon


def random_box(rng, origin):
    return box_at(*(origin + rng.uniform(-8, 8, 2)), rng.uniform(-4, 4), *rng.uniform(0.2, 7, 2))


def grid_box(rng, origin):
    return box_at(*(origin + rng.integers(-4, 5, 2)), 0.0, *(2.0 * rng.integers(1, 3, 2)))


def polygon_of(box):
    local = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]]) * [box.half_length, box.half_width]
    return shapely.Polygon(local @ [[box.cos, box.sin], [-box.sin, box.cos]] + [box.x, box.y])


def test_corners_run_from_front_left_to_front_right():
    box = box_at(10.0, 20.0, np.pi / 2, 4.0, 2.0)
    corners = [boxes.corner(box, index) for index in range(4)]
    np.testing.assert_allclose(corners, [(9, 22), (9, 18), (11, 18), (11, 22)])
    assert boxes.slid(box, 3.0)[:2] == pytest.approx((10, 23))
    assert boxes.half_extents(box) == pytest.approx((1, 2))


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("make", [random_box, grid_box])
def test_two_boxes(make, origin):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(500):
        a, b = make(rng, origin), make(rng, origin)
        first, second = polygon_of(a), polygon_of(b)
        outcomes.add((first.intersects(second), first.touches(second)))
        assert boxes.boxes_touch(a, b) == first.intersects(second)
        assert boxes.box_distance(a, b) == pytest.approx(first.distance(second), abs=1e-8)
    assert len(outcomes) == (3 if make is grid_box else 2)


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("make", [random_box, grid_box])
def test_a_box_and_a_segment_or_point(make, origin):
    rng = np.random.default_rng(1)
    for trial in range(500):
        box, start = make(rng, origin), make(rng, origin)[:2]
        end = make(rng, origin)[:2] if trial % 10 else start
        polygon, point = polygon_of(box), shapely.Point(start)
        line = shapely.LineString([start, end]) if start != end else point
        assert boxes.box_touches_segment(box, *start, *end) == polygon.intersects(line)
        assert boxes.box_segment_distance(box, *start, *end) == pytest.approx(
            polygon.distance(line), abs=1e-8
        )


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("make", [random_box, grid_box])
def test_a_box_and_a_polygon_with_holes(make, origin):
    rng, outcomes = np.random.default_rng(2), set()
    polygons = [random_polygon(rng, origin, on_grid=make is grid_box) for _ in range(20)]
    shapes = as_shapes(polygons)
    for index in rng.integers(20, size=1000).tolist():
        box, polygon = make(rng, origin), polygons[index]
        outline = polygon_of(box)
        outcomes.add((polygon.intersects(outline), polygon.covers(outline)))
        assert boxes.polygon_covers_box(shapes, index, box) == polygon.covers(outline)
        assert boxes.polygon_box_distance(shapes, index, box) == pytest.approx(
            polygon.distance(outline), abs=1e-8
        )
    assert len(outcomes) == 3
