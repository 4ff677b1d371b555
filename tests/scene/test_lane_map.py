import pickle

import numpy as np
import pytest
import shapely

from planner.scene.crop import crop
from planner.scene.lane_map import AreaKind, LaneMap, StopLineType
from planner.scene.map_builder import AreaSpec, LaneSpec, build_map
from planner.scene.scene import LightStatus
from tests.simulation.worlds import JUNCTION, episode, road

ARC = np.exp(1j * np.linspace(0, np.pi, 20))
INNER, MIDDLE, OUTER = (np.column_stack([ARC.real, ARC.imag]) * r + (6e5, 4e6) for r in (8, 10, 12))
U_TURN = np.vstack([INNER[::2], INNER[-1:], OUTER[::-1]])


def street():
    """Two lanes east, beside a walkway with a hole in it, and with two crosswalks."""
    lanes = [
        LaneSpec(1, np.array([[0.0, 2], [90, 2]]), shapely.box(0, 0, 90, 4), left=(2, False)),
        LaneSpec(2, np.array([[0.0, 6], [90, 6]]), shapely.box(0, 4, 90, 9), right=(1, False)),
    ]
    areas = [
        AreaSpec(AreaKind.CROSSWALK, shapely.box(70, 0, 73, 9), 11),
        AreaSpec(AreaKind.CROSSWALK, shapely.box(10, 0, 13, 9), 12),
        AreaSpec(AreaKind.WALKWAY, shapely.box(0, -5, 90, -1) - shapely.box(5, -4, 6, -2), 13),
        AreaSpec(AreaKind.STOP_LINE, shapely.box(8, 0, 9, 9), 14, StopLineType.YIELD),
    ]
    return build_map("street", lanes, areas=areas)


@pytest.mark.parametrize("way_round", [1, -1])
@pytest.mark.parametrize("start", [0, 5, 11, 25])
def test_derived_boundaries_are_the_sides_of_the_polygon_however_it_is_stored(way_round, start):
    polygon = shapely.Polygon(np.roll(U_TURN, start, axis=0)[::way_round])
    lane_map = build_map("bend", [LaneSpec(1, MIDDLE, polygon), LaneSpec(2, MIDDLE[::-1], polygon)])
    found = [side(lane) for lane in (0, 1) for side in (lane_map.left_boundary, lane_map.right_boundary)]
    np.testing.assert_equal(found, [U_TURN[:11], OUTER, OUTER[::-1], U_TURN[10::-1]])


@pytest.mark.parametrize(
    ("polygon", "half_width_m"),
    [
        (shapely.Polygon(), 1.75),
        (shapely.box(0, -2, 10, 2) - shapely.box(4, -1, 5, 1), 1.75),
        (shapely.box(50, 50, 60, 53), 1.5),
    ],
    ids=["blank", "with a hole", "elsewhere"],
)
def test_a_polygon_without_clear_sides_gives_lines_beside_the_centreline(polygon, half_width_m):
    line = np.array([[0.0, 0], [5, 0], [10, 0]])
    lane_map = build_map("odd", [LaneSpec(1, line, polygon), LaneSpec(2, MIDDLE, shapely.Polygon(U_TURN))])
    np.testing.assert_allclose(lane_map.left_boundary(0) - line, [(0, half_width_m)] * 3)
    np.testing.assert_allclose(lane_map.right_boundary(0) - line, [(0, -half_width_m)] * 3)
    np.testing.assert_equal(lane_map.right_boundary(1), OUTER)


def test_areas_are_found_by_kind_nearest_first():
    lane_map = street()
    assert lane_map.areas_near(11, 2, 0, AreaKind.CROSSWALK) == [1]
    assert lane_map.areas_near(20, 2, 50, AreaKind.CROSSWALK) == [1, 0]
    assert lane_map.areas_near(16, 13, 4.9, AreaKind.CROSSWALK) == []  # its corner is 5 m away
    assert lane_map.areas_near(5.5, -3, 0, AreaKind.WALKWAY) == []
    assert shapely.Polygon(lane_map.area_outline(2)).equals(shapely.box(0, -5, 90, -1))
    assert build_map("none").mirrored.areas_near(0, 0, np.inf, AreaKind.WALKWAY) == []


def test_a_connector_knows_its_stop_line_intersection_and_light():
    lane_map = road()
    lit = np.isin(lane_map.lanes.id, JUNCTION)
    for lane, crosses in enumerate(lit):
        assert lane_map.intersection(lane) == (1 if crosses else None)
        assert lane_map.stop_lines(lane).tolist() == ([0] if crosses else [])
    scene = episode(light=LightStatus.GREEN).scene
    scene.lights.status[-2:], scene.lights.lane_id[:2] = LightStatus.RED, 404
    for frame, status in ((0, LightStatus.UNKNOWN), (1, LightStatus.GREEN), (-1, LightStatus.RED)):
        expected = np.where(lit, status, LightStatus.UNKNOWN)
        np.testing.assert_equal(lane_map.light_status(scene, frame), expected)


def test_a_mirror_swaps_left_and_right_and_a_second_restores_them():
    lane_map = street()
    mirrored = lane_map.mirrored
    assert mirrored.left_boundary(1).tolist() == [[0, -4], [90, -4]]
    assert mirrored.right_boundary(1).tolist() == [[0, -9], [90, -9]]
    assert (mirrored.lanes.left.tolist(), mirrored.lanes.right.tolist()) == ([-1, 0], [1, -1])
    assert (mirrored.lanes_at(80, -7), mirrored.nearest_lane(80, -1)) == ([1], 0)
    assert mirrored.areas_near(80, 3, 0, AreaKind.WALKWAY) == [2]
    for one in (lane_map, road()):
        np.testing.assert_equal(one.mirrored.mirrored.arrays(), one.arrays())


def test_files_pickles_and_pieces_keep_boundaries_ids_and_types(tmp_path):
    lane_map = street()
    lane_map.save(tmp_path / "map.npz")
    for copy in (LaneMap.load(tmp_path / "map.npz"), pickle.loads(pickle.dumps(lane_map))):
        np.testing.assert_equal(copy.arrays(), lane_map.arrays())
    piece = crop(lane_map, np.array([[0.0, 6, 20, 7]]))
    assert piece.boundaries.values.tolist() == [[0, 9], [90, 9], [0, 4], [90, 4]]
    assert piece.areas.id.tolist() == [12, 14]
    assert piece.areas.stop_line_type.tolist() == [StopLineType.UNKNOWN, StopLineType.YIELD]
