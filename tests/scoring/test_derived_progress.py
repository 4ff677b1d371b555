"""Progress on maps whose blocks are derived from plain lanes."""

import pickle

import numpy as np
import pytest

from planner import Lane, LaneMap, build_lane_map
from planner.scene.crop import crop
from planner.scene.map_pack import pack_maps, unpack_map
from planner.scoring.progress import Course

STREET = build_lane_map("street", [Lane(1, [(0, 0), (200, 0)]), Lane(2, [(200, 8), (0, 8)])])


def u_turn(at_m):
    """East from x = 10, and back to there in the other lane."""
    angle, x = np.linspace(0, np.pi, 25), np.arange(10, at_m, 0.5)
    turn = np.column_stack([at_m + 4 * np.sin(angle), 4 - 4 * np.cos(angle), angle])
    return np.vstack([np.c_[x, 0 * x, 0 * x], turn, np.c_[x[::-1], 0 * x + 8, 0 * x + np.pi]])


@pytest.mark.parametrize("at_m", [60, 50, 20])
def test_a_u_turn_gains_what_was_driven_and_not_the_rest_of_its_lane(at_m):
    driven_m = 2 * (at_m - 10) + 4 * np.pi
    assert Course.of(STREET, u_turn(60)).steps_m(u_turn(at_m)).sum() == pytest.approx(driven_m, abs=4)


def test_reversing_loses_progress_and_another_road_makes_none():
    east = u_turn(150)[:200]
    course = Course.of(STREET, east)
    assert course.steps_m(east[100::-1]).sum() == pytest.approx(-50)
    assert course.steps_m(east + np.array([0, -20, 0])).sum() == 0


def test_a_map_stays_derived_however_it_is_stored(tmp_path):
    STREET.save(tmp_path / "map.npz")
    copies = [LaneMap.load(tmp_path / "map.npz"), pickle.loads(pickle.dumps(STREET)), STREET.mirrored]
    copies += [crop(STREET, np.array([[0, 0, 9, 9]])), unpack_map(*pack_maps([STREET]), 0)]
    assert all(copy.has_derived_blocks for copy in copies)
