import numpy as np
import shapely


def assert_left_is_left(lane_map):
    """Both boundaries start where their lane does, and going out on the left and back on the right is clockwise."""
    assert len(lane_map.lanes.id) > 0
    for lane in range(len(lane_map.lanes.id)):
        left, right = lane_map.left_boundary(lane), lane_map.right_boundary(lane)
        assert not shapely.is_ccw(shapely.LinearRing(np.vstack([left, right[::-1]])))
        np.testing.assert_allclose(
            (left[[0, -1]] + right[[0, -1]]) / 2, lane_map.centerline(lane)[[0, -1]], rtol=0, atol=0.5
        )
