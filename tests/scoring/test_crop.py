import numpy as np

from planner.scene.crop import crop
from tests.scoring.scenes import ROAD


def test_a_piece_keeps_what_it_reaches_and_the_lanes_linked_to_that():
    piece = crop(ROAD, np.array([[200.0, -3, 210, -1]]))
    lanes = piece.lanes
    assert (lanes.id.tolist(), piece.blocks.id[lanes.block].tolist(), len(piece.areas.kind)) == (
        [2, 10],
        [2, 10],
        0,
    )
    assert (piece.predecessors(0).tolist(), piece.predecessors(1).tolist()) == ([1], [])
    assert (piece.lanes_at(110, -2), lanes.arc_m.tolist()) == ([1], [0, 180, 0, 20])


def test_everything_and_nothing():
    whole = crop(ROAD, np.array([[-1e3, -1e3, 0, 1e3], [0, -1e3, 1e3, 1e3]]))
    np.testing.assert_equal(whole.arrays(), ROAD.arrays())
    assert crop(ROAD, np.array([[1e4, 1e4, 2e4, 2e4]])).nearest_lane(0, 0) is None
