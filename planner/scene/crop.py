"""The piece of a map that some rollouts need."""

from dataclasses import replace

import numpy as np

from planner.scene.lane_map import Areas, Blocks, LaneMap, Lanes
from planner.scene.ragged import Ragged, take_rows
from planner.scene.shapes import Shapes


def crop(lane_map: LaneMap, regions: np.ndarray) -> LaneMap:
    """All that reaches any of the [regions, 4] rectangles (min x, min y, max x, max y), in the same order.

    The lanes that lead into and out of those are kept too, so links near a region are whole.
    """
    lanes, blocks, areas = lane_map.lanes, lane_map.blocks, lane_map.areas
    reached = np.flatnonzero(_reaches(lanes.polygons, regions))
    linked = lanes.successors.take(reached).values, lanes.predecessors.take(reached).values
    lane = np.unique(np.concatenate([reached, *linked]))
    block = np.union1d(np.flatnonzero(_reaches(blocks.polygons, regions)), lanes.block[lane])
    block = block[block >= 0]
    area = np.union1d(np.flatnonzero(_reaches(areas.polygons, regions)), lanes.stop_lines.take(lane).values)
    new_lane, new_block = _renumbering(lane, len(lanes.id)), _renumbering(block, len(blocks.id))
    new_area = _renumbering(area, len(areas.kind))
    kept_lanes = Lanes(
        lanes.id[lane],
        lanes.is_connector[lane],
        new_block[lanes.block[lane]],
        lanes.number[lane],
        lanes.line_id[lane],
        lanes.speed_limit_mps[lane],
        lanes.has_lights[lane],
        new_lane[lanes.left[lane]],
        new_lane[lanes.right[lane]],
        _links(lanes.successors, lane, new_lane),
        _links(lanes.predecessors, lane, new_lane),
        _links(lanes.stop_lines, lane, new_area),
        lanes.centerlines.take(lane),
        lanes.arc_m[take_rows(lanes.centerlines.offsets, lane)[1]],
        lanes.polygons.take(lane),
        lanes.outlines.take(lane),
    )
    kept_blocks = Blocks(
        blocks.id[block],
        blocks.is_connector[block],
        _links(blocks.lanes, block, new_lane),
        _links(blocks.successors, block, new_block),
        _links(blocks.predecessors, block, new_block),
        blocks.polygons.take(block),
        new_area[blocks.intersection[block]],
    )
    kept_areas = Areas(
        areas.kind[area], areas.polygons.take(area), areas.id[area], areas.stop_line_type[area]
    )
    boundaries = lane_map.boundaries.take((2 * lane[:, None] + [0, 1]).ravel())
    return replace(lane_map, lanes=kept_lanes, blocks=kept_blocks, areas=kept_areas, boundaries=boundaries)


def _reaches(shapes: Shapes, regions: np.ndarray) -> np.ndarray:
    low_x, low_y, high_x, high_y = shapes.bounds.T
    reached = np.zeros(len(low_x), bool)
    for min_x, min_y, max_x, max_y in regions:
        reached |= (low_x <= max_x) & (high_x >= min_x) & (low_y <= max_y) & (high_y >= min_y)
    return reached


def _renumbering(kept: np.ndarray, count: int) -> np.ndarray:
    """The new index of each old one, or -1. A spare last entry maps -1 to itself."""
    new = np.full(count + 1, -1, np.int64)
    new[kept] = np.arange(len(kept))
    return new


def _links(links: Ragged, rows: np.ndarray, new: np.ndarray) -> Ragged:
    taken = links.take(rows)
    targets = new[taken.values]
    return Ragged.from_pairs(taken.owners()[targets >= 0], targets[targets >= 0], len(rows))
