"""Paths and corridors against shapely, on seeded random lines at UTM-sized coordinates."""

import numpy as np
import pytest
import shapely
from shapely.ops import substring

from planner.scene.boxes import box_at, corner
from planner.scene.corridor import (
    corridor,
    distance,
    distance_to_box,
    polygon_outline,
    room_for,
    touches,
    touches_box,
)
from planner.scene.path import ARC, initial_bend, lane_path, piece, pose_at, project
from planner.scene.shapes import Shapes

ORIGIN = np.array([330_000.0, 4_690_000.0])
TOLERANCE_M = 1e-5


def random_path(rng, rough=False):
    """A lane-like line with partial edges at its ends, or with `rough` one that doubles back on itself."""
    edges, step_m = rng.integers(2, 90), rng.choice([0.25, 0.5, 1.0])
    lengths = np.full(edges, step_m)
    lengths[[0, -1]] *= rng.uniform(0.05, 1, 2)
    turns = (
        rng.choice([0, 0.002, 0.05, 0.2])
        * rng.choice([-1, 1])
        * step_m
        * (np.arange(edges) > rng.integers(edges))
    )
    if rough:
        lengths, turns = rng.uniform(3, 6, edges % 8 + 2), rng.uniform(-3, 3, edges % 8 + 2)
    heading = rng.uniform(0, 7) + np.cumsum(turns)
    moves = lengths[:, None] * np.column_stack([np.cos(heading), np.sin(heading)])
    return path_of(ORIGIN + rng.normal(0, 3, 2) + np.cumsum(np.vstack([[0, 0], moves]), axis=0))


def path_of(vertices):
    return lane_path(Shapes.from_list([vertices]), 0)


def random_corridor(rng):
    path, half_width_m, square = (
        random_path(rng, rng.random() < 0.3),
        rng.uniform(0.8, 1.3),
        rng.random() < 0.5,
    )
    polygon = shapely.LineString(path[:, :2]).buffer(half_width_m, cap_style="square" if square else "flat")
    return corridor(room_for(len(path)), path, half_width_m, half_width_m * square), polygon, path


def test_corridors_meet_boxes_as_shapelys_buffers_do():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(300):
        outline, polygon, path = random_corridor(rng)
        for x, y in path[rng.integers(len(path), size=10), :2] + rng.normal(0, 2.5, (10, 2)):
            box = box_at(x, y, rng.uniform(0, 7), *rng.uniform(0.05, 3, 2))
            other = shapely.Polygon([corner(box, index) for index in range(4)])
            verdicts.append(touches_box(outline, box))
            assert verdicts[-1] == polygon.intersects(other)
            assert distance_to_box(outline, box, np.inf) == pytest.approx(
                polygon.distance(other), abs=TOLERANCE_M
            )
    assert 0.3 < np.mean(verdicts) < 0.7


@pytest.mark.slow
def test_corridors_meet_each_other_and_map_polygons_as_shapelys_buffers_do():
    rng, verdicts = np.random.default_rng(1), []
    for index in range(600):
        (a, polygon_a, _), (b, polygon_b, _) = random_corridor(rng), random_corridor(rng)
        if index % 2:
            polygon_b = polygon_b.convex_hull
            b = polygon_outline(Shapes.from_list([shapely.get_coordinates(polygon_b)]), 0)
        verdicts.append(touches(a, b))
        expected_m = polygon_a.distance(polygon_b)
        assert verdicts[-1] == touches(b, a) == polygon_a.intersects(polygon_b)
        assert distance(a, b, np.inf) == pytest.approx(expected_m, abs=TOLERANCE_M)
        assert distance(a, b, 1.0) == pytest.approx(min(expected_m, 1), abs=TOLERANCE_M)
    assert 0.3 < np.mean(verdicts) < 0.7


@pytest.mark.parametrize(
    "vertices", [[(0, 0), (0, 0)], [(0, 0), (5, 0), (5, 0), (9, 0)], [(0, 0), (5, 0)] * 20]
)
def test_points_repeats_and_reversals_have_a_corridor(vertices):
    outline = corridor(room_for(len(vertices)), path_of(np.array(vertices, float)), 1.0, 1.0)
    assert outline.bounds == pytest.approx(shapely.LineString(vertices).buffer(1, cap_style="square").bounds)


def test_projections_poses_and_pieces_equal_shapelys():
    rng = np.random.default_rng(2)
    for index in range(300):
        path = random_path(rng, rough=index % 3 == 0)
        line = shapely.LineString(path[:, :2])
        for x, y in ORIGIN + rng.normal(0, 15, (5, 2)):
            assert project(path, x, y) == pytest.approx(line.project(shapely.Point(x, y)), abs=1e-7)
        start_m, end_m = np.sort(rng.uniform(0, path[-1, ARC], 2))
        assert pose_at(path, start_m)[:2] == pytest.approx(
            line.interpolate(start_m).coords[0], abs=1e-7, rel=0
        )
        expected = substring(line, start_m, end_m).coords
        np.testing.assert_allclose(piece(path, start_m, end_m)[:, :2], expected, rtol=0, atol=1e-7)


def test_the_bend_of_a_circle_is_its_curvature():
    angles = np.linspace(0, -1, 200)
    assert initial_bend(path_of(8 * np.column_stack([np.cos(angles), np.sin(angles)]))) == pytest.approx(
        1 / 8, 1e-3
    )
    assert initial_bend(path_of(np.array([[0.0, 0], [3, 3]]))) == 0
