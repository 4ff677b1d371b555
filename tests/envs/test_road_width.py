"""The road's width, against probing every step of it."""

import numpy as np

from planner import Generated, ScenarioFilter, load_episodes
from planner.envs.road_width import WIDEST_M, road_widths
from planner.scene.shapes import Shapes
from planner.scoring.lanes import AreaShapes, is_road


def probed(lanes, areas, pose, side):
    (x, y, cos, sin), width_m = pose, 0.0
    for step_m in (0.5, 0.1) if is_road(lanes, areas, x, y) else ():
        while width_m + step_m <= WIDEST_M:
            left_m = side * (width_m + step_m)
            if not is_road(lanes, areas, x - left_m * sin, y + left_m * cos):
                break
            width_m += step_m
    return width_m


def test_skipping_probes_changes_no_width(town):
    episodes = [
        *load_episodes(Generated(worlds=4), split="all"),
        *load_episodes(town, ScenarioFilter(limit_total_scenarios=1)),
    ]
    random, widths = np.random.default_rng(0), []
    for lane_map in (one.lane_map for one in episodes):
        lanes, areas = lane_map.lanes.polygons, AreaShapes.of(lane_map)
        # Vertices and right angles put probes on outlines.
        places = random.choice(lane_map.lanes.centerlines.xy, 150)
        places[50:] += random.normal(0, 2, (100, 2))
        headings = np.append(np.pi / 2 * random.integers(4, size=75), random.uniform(-4, 4, 75))
        for pose in map(tuple, np.column_stack([places, np.cos(headings), np.sin(headings)])):
            widths.append(road_widths(lanes, areas, pose))
            assert widths[-1] == (probed(lanes, areas, pose, 1), probed(lanes, areas, pose, -1))
    assert len(np.unique(np.round(widths, 1))) > 45


def test_nor_does_a_vertex_that_only_touches_the_probes():
    notched = np.array([[-9, -9], [9, -9], [9, 9], [3, 9], [2, 0], [1, 9], [-9, 9], [-9, -9]], float)
    lanes, areas = Shapes.from_list([]), AreaShapes(Shapes.from_list([notched + 100]), np.zeros(1, np.int8))
    poses = [(100.0, 100.0, np.cos(turn), np.sin(turn)) for turn in np.pi / 2 * np.arange(-3, 5)]
    widths = [road_widths(lanes, areas, pose) for pose in poses]
    assert widths == [(probed(lanes, areas, pose, 1), probed(lanes, areas, pose, -1)) for pose in poses]
    assert np.min(widths) < 2
