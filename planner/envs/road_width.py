"""How far the road reaches to each side of a pose."""

from planner.scene.lane_map import LAST_DRIVABLE_KIND
from planner.scene.shapes import RUN, Shapes, candidates_at, contains
from planner.scoring.lanes import AreaShapes, is_road
from planner.support.kernels import leaf

WIDEST_M = 5.0
_ROUNDING_M = 1e-6

Pose = tuple[float, float, float, float]  # x, y, and the heading's cosine and sine


@leaf
def road_widths(lanes: Shapes, areas: AreaShapes, pose: Pose) -> tuple[float, float]:
    """To the left and the right, to 10 cm. Both are 0 off the road."""
    x, y, _, _ = pose
    first, stop = candidates_at(areas.polygons, x, y)
    left_m = right_m = 0.0  # as far as one area reaches, and so needs no probing
    for area in areas.polygons.cells.values[first:stop]:
        if areas.kind[area] <= LAST_DRIVABLE_KIND and contains(areas.polygons, area, x, y):
            own_left_m, own_right_m = _to_outline(areas.polygons, area, pose)
            left_m, right_m = max(left_m, own_left_m), max(right_m, own_right_m)
    if not (left_m or is_road(lanes, areas, x, y)):
        return 0.0, 0.0
    return _probe(lanes, areas, pose, 1.0, left_m), _probe(lanes, areas, pose, -1.0, right_m)


@leaf
def _probe(lanes: Shapes, areas: AreaShapes, pose: Pose, side: float, known_m: float) -> float:
    (x, y, cos, sin), width_m = pose, 0.0
    for step_m in (0.5, 0.1):
        while width_m + step_m <= WIDEST_M:
            left_m = side * (width_m + step_m)
            is_known = abs(left_m) < known_m - _ROUNDING_M
            if not (is_known or is_road(lanes, areas, x - left_m * sin, y + left_m * cos)):
                break
            width_m += step_m
    return width_m


@leaf
def _to_outline(polygons: Shapes, index: int, pose: Pose) -> tuple[float, float]:
    """The distances to a polygon's outline, straight to the left and the right, if it is near."""
    (x, y, cos, sin), xy, runs = pose, polygons.xy, polygons.run_bounds
    start, stop = polygons.offsets[index], polygons.offsets[index + 1] - 1
    left_m = right_m = reach_m = WIDEST_M + 1
    for run in range(start // RUN, (stop - 1) // RUN + 1):
        if max(runs[run, 0] - x, x - runs[run, 2], runs[run, 1] - y, y - runs[run, 3]) > reach_m:
            continue
        for i in range(max(start, run * RUN), min(stop, (run + 1) * RUN)):
            ax, ay, bx, by = xy[i, 0] - x, xy[i, 1] - y, xy[i + 1, 0] - x, xy[i + 1, 1] - y
            a_ahead, b_ahead = ax * cos + ay * sin, bx * cos + by * sin
            if abs(a_ahead) < _ROUNDING_M:  # a probe may land on the outline, with no crossing
                return 0.0, 0.0
            if a_ahead * b_ahead <= 0:
                aside_m = (ax * by - ay * bx) / (a_ahead - b_ahead)
                left_m = min(left_m, aside_m) if aside_m >= 0 else left_m
                right_m = min(right_m, -aside_m) if aside_m <= 0 else right_m
    return left_m, right_m
