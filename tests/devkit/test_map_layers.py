"""The map queries behind `map_api`, against Shapely on each shape in turn."""

import numpy as np
import pytest
import shapely

from planner import Argoverse
from planner.devkit.planners.map_layers import (
    block_intersection,
    lane_number,
    layers_of,
    line_id,
    vertex_poses,
)
from planner.scene.lane_map import AreaKind, StopLineType
from planner.scene.map_builder import AreaSpec, build_map

SIDES = "left_boundary", "right_boundary"


def map_of(dataset):
    log = dataset.logs[0]
    return dataset.lane_map(log, dataset.frames(log).map_name)


@pytest.fixture(params=["town", "argoverse"])
def lane_map(request):
    if request.param == "town":
        return map_of(request.getfixturevalue("town"))
    return map_of(Argoverse(request.getfixturevalue("shared") / "argoverse/forecasting"))


def test_queries_agree_with_shapely(lane_map):
    random, vertices = np.random.default_rng(0), lane_map.lanes.centerlines.xy
    points = vertices[random.integers(len(vertices), size=40)] + random.normal(0, 3, (40, 2))
    has_lines, hits = not np.array_equal(lane_map.lanes.outlines.offsets, lane_map.lanes.polygons.offsets), 0
    for name, layer in layers_of(lane_map).items():
        outlines = polygons = np.array([layer.polygon(index) for index in layer.members], object)
        if name == "LANE_CONNECTOR" and has_lines:
            outlines = np.array(
                [shapely.LineString(lane_map.lanes.outlines.vertices(i)) for i in layer.members]
            )
        for (x, y), reach in zip(points, random.choice([0.2, 5, 40], 40), strict=True):
            inside = layer.members[shapely.contains_xy(polygons, x, y)].tolist()
            assert layer.containing(x, y) == inside
            assert layer.holds(x, y) == shapely.contains_xy(outlines, x, y).any()
            square = shapely.box(x - reach, y - reach, x + reach, y + reach)
            assert layer.touching(x, y, reach) == layer.members[shapely.intersects(outlines, square)].tolist()
            distances = shapely.distance(outlines, shapely.Point(x, y))
            np.testing.assert_allclose(layer.distances(x, y), distances, atol=1e-8)
            if len(distances):
                index, distance = layer.nearest(x, y)
                assert distances[layer.members == index] == pytest.approx([distance]) == [distances.min()]
            hits += len(inside)
    assert hits > 60


def test_every_object_is_found_by_its_id(lane_map):
    for layer in layers_of(lane_map).values():
        assert [layer.find(layer.id_of(index)) for index in layer.members] == layer.members.tolist()
        assert layer.find("nothing") is None


def test_lanes_are_numbered_from_the_left_and_connectors_know_their_intersection(lane_map):
    lanes, blocks = lane_map.lanes, lane_map.blocks
    pairs = [
        (lane, right) for lane, right in enumerate(lanes.right) if right >= 0 and lanes.left[right] == lane
    ]
    assert pairs and all(
        lane_number(lane_map, right) == lane_number(lane_map, lane) + 1 for lane, right in pairs
    )
    intersections = layers_of(lane_map)["INTERSECTION"]
    crossed = {block: block_intersection(lane_map, block) for block in np.flatnonzero(blocks.is_connector)}
    assert any(area is not None for area in crossed.values())
    for block, area in crossed.items():
        outline = shapely.MultiPoint(lane_map.centerline(blocks.lanes.row(block)[0]))
        assert area is None or intersections.polygon(area).intersects(outline)


def test_neighbours_share_the_id_of_a_boundary_that_has_none(shared):
    lane_map = map_of(Argoverse(shared / "argoverse/forecasting"))
    lane = np.flatnonzero(lane_map.lanes.left >= 0)[0]
    ids = [line_id(lane_map, one, side) for one in (lane_map.lanes.left[lane], lane) for side in SIDES]
    assert ids[1] == ids[2] and len(set(ids)) == 3


def test_polygons_keep_their_holes_and_parts():
    ring = shapely.box(0, 0, 9, 9) - shapely.box(2, 2, 7, 7)
    shapes = [ring, shapely.MultiPolygon([ring, shapely.box(3, 3, 4, 4), shapely.box(20, 0, 21, 1)])]
    layer = layers_of(build_map("", areas=[(AreaKind.CAR_PARK, shape) for shape in shapes]))["CARPARK_AREA"]
    assert [layer.polygon(index) for index in layer.members] == shapes
    assert (layer.containing(3.5, 3.5), layer.containing(5, 5), layer.touching(5.5, 5.5, 1)) == ([1], [], [])


def test_a_turn_stop_is_a_stop_line_of_that_type():
    kinds = StopLineType.TURN_STOP, StopLineType.STOP_SIGN
    areas = [
        AreaSpec(AreaKind.STOP_LINE, shapely.box(2 * i, 0, 2 * i + 1, 1), i, kind)
        for i, kind in enumerate(kinds)
    ]
    layers = layers_of(build_map("", areas=areas))
    assert [layers[name].holds(x, 0.5) for name in ("TURN_STOP", "STOP_LINE") for x in (0.5, 2.5)] == [
        1,
        0,
        1,
        1,
    ]


def test_an_empty_map_has_nothing():
    for layer in layers_of(build_map("")).values():
        assert (layer.containing(0, 0), layer.touching(0, 0, 1e9), layer.nearest(0, 0)) == ([], [], None)


def test_a_vertex_heads_for_the_next():
    poses = vertex_poses(np.array([[0.0, 0], [1, 0], [1, 1]]))
    np.testing.assert_allclose(poses[:, 2], [0, np.pi / 2, np.pi / 2])


def test_of_equally_near_shapes_the_choice_is_that_of_numpy_1_23():
    gaps = np.random.RandomState(3).randint(1, 4, 300)
    areas = [(AreaKind.CROSSWALK, shapely.box(gap, -1, gap + 1, 1)) for gap in gaps]
    assert layers_of(build_map("", areas=areas))["CROSSWALK"].nearest(0, 0) == (117, 1)
