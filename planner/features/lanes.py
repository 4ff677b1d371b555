"""Lane nodes and the graph over them."""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.lane_map import AreaKind, Areas, Lanes
from planner.scene.scene import LightStatus
from planner.scene.shapes import near, polygon_distance
from planner.support.kernels import kernel, leaf

# Columns of `lane_flags`. The first four are the statuses of a LightStatus; a lane without a light has none.
ON_ROUTE, CONNECTOR, HAS_SPEED_LIMIT, STOP_LINE, CROSSWALK = range(len(LightStatus), len(LightStatus) + 5)
LANE_FLAGS = CROSSWALK + 1

_UNKNOWN = int(LightStatus.UNKNOWN)
_STOP_LINE_KIND, _CROSSWALK_KIND = int(AreaKind.STOP_LINE), int(AreaKind.CROSSWALK)
_METRES_A_RADIAN = 5.0  # how a heading error weighs against distance
_COST_TIE_M = 1e-3
_SHARED_CUT_M = 10.0
RUN = 16  # nodes that share a bounding box, so that a search can skip most
_NONE, _SEVERAL = -1, -2  # in place of a node's only successor
TIE_M = 1e-6  # settles ties that rounding would decide, so that moving the world changes nothing

# These are made for every sample, and a plain tuple enters a kernel faster than a named one.
LaneNodes = tuple[
    np.ndarray, np.ndarray, np.ndarray, np.ndarray
]  # each one's lane, geometry and marks; and links
FrameLights = tuple[np.ndarray, np.ndarray]  # lane ids and statuses


class LaneSettings(NamedTuple):
    radius_m: float
    node_m: float
    scales: np.ndarray  # int64, the hop counts of `lane_relations`
    route_nodes: int


@leaf
def _point_at(lanes: Lanes, lane: int, low: int, arc_m: float) -> tuple[float, float, int]:
    """The point at an arc length, searched for from the vertex `low` on, and the vertex before it."""
    while low + 2 < lanes.centerlines.offsets[lane + 1] and lanes.arc_m[low + 1] <= arc_m:
        low += 1
    high = min(low + 1, lanes.centerlines.offsets[lane + 1] - 1)
    xy, length = lanes.centerlines.xy, lanes.arc_m[high] - lanes.arc_m[low]
    share = (arc_m - lanes.arc_m[low]) / length if length > 0 else 0.0
    x, y = xy[low, 0] + share * (xy[high, 0] - xy[low, 0]), xy[low, 1] + share * (xy[high, 1] - xy[low, 1])
    return x, y, low


@leaf
def position_of(values: np.ndarray, wanted: int) -> int:
    for index in range(len(values)):
        if values[index] == wanted:
            return index
    return -1


@kernel
def lane_nodes(
    lanes: Lanes, x: float, y: float, radius_m: float, node_m: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts the lanes near a point into equal pieces, and keeps those whose middle is within the radius.

    Returns each node's lane; its world middle and direction [nodes, 4]; and links [3, links], whose rows are
    a node, another node, and whether that is its successor (0), left (1) or right (2) neighbour.
    """
    close = near(lanes.centerlines, x, y, radius_m + node_m)
    starts = np.zeros(len(close) + 1, np.int64)
    forks = 0
    for i, lane in enumerate(close):
        length = lanes.arc_m[lanes.centerlines.offsets[lane + 1] - 1]
        starts[i + 1] = starts[i] + max(1, int(length / node_m + 0.5 + TIE_M))
        forks += lanes.successors.offsets[lane + 1] - lanes.successors.offsets[lane]

    node_of_piece = np.full(starts[-1], -1, np.int64)
    node_lane, geometry = np.empty(starts[-1], np.int64), np.empty((starts[-1], 4))
    nodes = 0
    for i, lane in enumerate(close):
        pieces = starts[i + 1] - starts[i]
        piece_m = lanes.arc_m[lanes.centerlines.offsets[lane + 1] - 1] / pieces
        bx, by, vertex = _point_at(lanes, lane, lanes.centerlines.offsets[lane], 0.0)
        for piece in range(pieces):
            ax, ay = bx, by
            bx, by, vertex = _point_at(lanes, lane, vertex, (piece + 1) * piece_m)
            mid_x, mid_y = (ax + bx) / 2, (ay + by) / 2
            if (mid_x - x) ** 2 + (mid_y - y) ** 2 <= (radius_m + TIE_M) ** 2:
                node_of_piece[starts[i] + piece], node_lane[nodes] = nodes, lane
                geometry[nodes, 0], geometry[nodes, 1] = mid_x, mid_y
                geometry[nodes, 2], geometry[nodes, 3] = bx - ax, by - ay
                nodes += 1

    links = np.empty((3, 3 * nodes + forks), np.int64)
    count = 0
    for i, lane in enumerate(close):
        pieces = starts[i + 1] - starts[i]
        for piece in range(starts[i], starts[i + 1] - 1):
            count = _link(links, count, node_of_piece[piece], node_of_piece[piece + 1], 0)
        for slot in range(lanes.successors.offsets[lane], lanes.successors.offsets[lane + 1]):
            j = position_of(close, lanes.successors.values[slot])
            if j >= 0:
                count = _link(links, count, node_of_piece[starts[i + 1] - 1], node_of_piece[starts[j]], 0)
        for side in (1, 2):
            j = position_of(close, lanes.left[lane] if side == 1 else lanes.right[lane])
            if j >= 0:
                for piece in range(pieces):
                    node = node_of_piece[starts[i] + piece]
                    abreast = starts[j] + (2 * piece + 1) * (starts[j + 1] - starts[j]) // (2 * pieces)
                    count = _link(links, count, node, node_of_piece[abreast], side)
    return node_lane[:nodes], geometry[:nodes], links[:, :count].copy()


@kernel
def count_lane_nodes(lanes: Lanes, points: np.ndarray, radius_m: float, node_m: float) -> np.ndarray:
    """How many nodes `lane_nodes` gives at each point. Points that follow closely share one cut of the lanes."""
    counts, geometry = np.zeros(len(points), np.int32), np.empty((0, 4))
    cut_x = cut_y = math.inf
    for point in range(len(points)):
        x, y = points[point, 0], points[point, 1]
        if math.hypot(x - cut_x, y - cut_y) > _SHARED_CUT_M - TIE_M:
            cut_x, cut_y, geometry = x, y, lane_nodes(lanes, x, y, radius_m + _SHARED_CUT_M, node_m)[1]
        for node in range(len(geometry)):
            squared = (geometry[node, 0] - x) ** 2 + (geometry[node, 1] - y) ** 2
            counts[point] += squared <= (radius_m + TIE_M) ** 2
    return counts


@leaf
def _link(links: np.ndarray, count: int, node: int, other: int, kind: int) -> int:
    if node < 0 or other < 0:
        return count
    links[0, count], links[1, count], links[2, count] = node, other, kind
    return count + 1


@kernel
def lane_relations(nodes: int, links: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Message edges [2, edges], from source to destination, and the relation of each.

    For the k-th of the increasing `scales`, relation 2k brings a node the nodes exactly that many steps after
    it, and 2k + 1 those before it. The last two relations bring its left and right neighbours.
    """
    first_link, next_link = np.full(nodes, -1, np.int64), np.empty(links.shape[1], np.int64)
    only = np.full(nodes, _NONE, np.int64)
    for link in range(links.shape[1]):
        if links[2, link] == 0:
            node = links[0, link]
            only[node] = links[1, link] if first_link[node] < 0 else _SEVERAL
            next_link[link], first_link[node] = first_link[node], link
    capacity = links.shape[1] * (2 * len(scales) + 1)
    while True:
        edges = np.empty((3, capacity), np.int64)
        count = _walk(edges, links, (only, first_link, next_link), scales, np.full((3, nodes), -1, np.int64))
        if count <= capacity:
            return edges[:2, :count], edges[2, :count]
        capacity = count


@leaf
def _walk(
    edges: np.ndarray, links: np.ndarray, successors: tuple, scales: np.ndarray, work: np.ndarray
) -> int:
    """Fills `edges` as far as they fit, and returns how many there are. `work` is two frontiers and stamps."""
    only, first_link, next_link = successors
    count = stamp = 0
    for node in range(len(only)):
        last, hop, scale = node, 0, 0
        # Up to the first fork, the frontier is one node. An unsigned index spares the check for a negative one.
        while scale < len(scales) and only[np.uint64(last)] >= 0:
            last, hop = only[np.uint64(last)], hop + 1
            if hop == scales[np.uint64(scale)]:
                count, scale = _both_ways(edges, count, node, last, scale), scale + 1
        work[hop & 1, 0], size = last, int(only[last] == _SEVERAL)
        while scale < len(scales) and size:
            reached, stamp, hop = 0, stamp + 1, hop + 1
            for member in range(size):
                link = first_link[work[(hop - 1) & 1, member]]
                while link >= 0:
                    if work[2, links[1, link]] != stamp:
                        work[2, links[1, link]], work[hop & 1, reached] = stamp, links[1, link]
                        reached += 1
                    link = next_link[link]
            size = reached
            if hop == scales[scale]:
                for member in range(size):
                    count = _both_ways(edges, count, node, work[hop & 1, member], scale)
                scale += 1
    for link in range(links.shape[1]):
        if links[2, link] > 0:
            if count < edges.shape[1]:
                _link(edges, count, links[1, link], links[0, link], 2 * len(scales) + links[2, link] - 1)
            count += 1
    return count


@leaf
def _both_ways(edges: np.ndarray, count: int, node: int, later: int, scale: int) -> int:
    if 0 <= count < edges.shape[1] - 1:
        edges[0, count], edges[1, count], edges[2, count] = later, node, 2 * scale
        edges[0, count + 1], edges[1, count + 1], edges[2, count + 1] = node, later, 2 * scale + 1
    return count + 2


@kernel
def lane_attributes(
    lanes: Lanes, block_ids: np.ndarray, node_lane: np.ndarray, route: np.ndarray, lights: FrameLights
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's flags, without those of `mark_areas`, and its speed limit, which is 0 without one."""
    flags, limits = np.zeros((len(node_lane), LANE_FLAGS), np.bool_), np.zeros(len(node_lane), np.float32)
    light_lane_ids, light_statuses = lights
    on_route, status = False, -1
    for node, lane in enumerate(node_lane):
        if node == 0 or lane != node_lane[node - 1]:
            on_route = lanes.block[lane] >= 0 and position_of(route, block_ids[lanes.block[lane]]) >= 0
            light = position_of(light_lane_ids, lanes.id[lane]) if lanes.is_connector[lane] else -1
            status = light_statuses[light] if light >= 0 else _UNKNOWN if lanes.has_lights[lane] else -1
        if status >= 0:
            flags[node, status] = True
        flags[node, ON_ROUTE], flags[node, CONNECTOR] = on_route, lanes.is_connector[lane]
        if lanes.speed_limit_mps[lane] > 0:
            flags[node, HAS_SPEED_LIMIT], limits[node] = True, lanes.speed_limit_mps[lane]
    return flags, limits


@kernel
def run_boxes(points: np.ndarray) -> np.ndarray:
    """[runs, 4]: the least x and y, and the greatest, of each RUN rows that start with x and y."""
    boxes = np.empty((-(-len(points) // RUN), 4), points.dtype)
    for run in range(len(boxes)):
        left = bottom = points.dtype.type(math.inf)
        right = top = -left
        for row in range(run * RUN, min((run + 1) * RUN, len(points))):
            left, bottom = min(left, points[row, 0]), min(bottom, points[row, 1])
            right, top = max(right, points[row, 0]), max(top, points[row, 1])
        boxes[run, 0], boxes[run, 1], boxes[run, 2], boxes[run, 3] = left, bottom, right, top
    return boxes


@kernel
def mark_areas(areas: Areas, geometry: np.ndarray, x: float, y: float, radius_m: float) -> np.ndarray:
    """[nodes, 2]: whether each reaches a stop line, and a crosswalk."""
    marks = np.zeros((len(geometry), 2), np.bool_)
    reach, boxes, most = np.empty(len(geometry)), run_boxes(geometry), 0.0
    for node in range(len(geometry)):
        reach[node] = math.sqrt(geometry[node, 2] ** 2 + geometry[node, 3] ** 2) / 2 - TIE_M
        most = max(most, reach[node])
    for area in near(areas.polygons, x, y, radius_m):
        if areas.kind[area] != _STOP_LINE_KIND and areas.kind[area] != _CROSSWALK_KIND:
            continue
        column = int(areas.kind[area] == _CROSSWALK_KIND)
        left, bottom, right, top = areas.polygons.bounds[area]
        for run in range(len(boxes)):
            if (
                max(left - boxes[run, 2], boxes[run, 0] - right, bottom - boxes[run, 3], boxes[run, 1] - top)
                > most
            ):
                continue
            for node in range(run * RUN, min((run + 1) * RUN, len(geometry))):
                node_x, node_y = geometry[node, 0], geometry[node, 1]
                gap = max(left - node_x, node_x - right, bottom - node_y, node_y - top)
                if gap <= reach[node] and not marks[node, column]:
                    marks[node, column] = (
                        polygon_distance(areas.polygons, area, node_x, node_y) <= reach[node]
                    )
    return marks


@kernel
def cut_lanes(lanes: Lanes, areas: Areas, x: float, y: float, radius_m: float, node_m: float) -> LaneNodes:
    node_lane, geometry, links = lane_nodes(lanes, x, y, radius_m, node_m)
    return node_lane, geometry, mark_areas(areas, geometry, x, y, radius_m + node_m), links


@kernel
def local_segments(geometry: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Middles and directions in the frame of `pose`."""
    position, direction = np.empty((len(geometry), 2), np.float32), np.empty((len(geometry), 2), np.float32)
    cos, sin = math.cos(pose[2]), math.sin(pose[2])
    for node in range(len(geometry)):
        x, y = geometry[node, 0] - pose[0], geometry[node, 1] - pose[1]
        dx, dy = geometry[node, 2], geometry[node, 3]
        position[node, 0], position[node, 1] = cos * x + sin * y, cos * y - sin * x
        direction[node, 0], direction[node, 1] = cos * dx + sin * dy, cos * dy - sin * dx
    return position, direction


@kernel
def route_ahead(
    position: np.ndarray, direction: np.ndarray, flags: np.ndarray, links: np.ndarray, count: int
) -> np.ndarray:
    """Up to `count` nodes along the route, from the one that best fits an ego at the origin; then -1."""
    nodes, successor = np.full(count, -1, np.int64), np.full(len(position), -1, np.int64)
    # At a fork the route goes on where it goes furthest, so a lane that must be left is not preferred.
    depth = np.zeros(len(position), np.int64)
    onward = [
        link for link in range(links.shape[1]) if links[2, link] == 0 and flags[links[1, link], ON_ROUTE]
    ]
    for _ in range(count):
        changed = False
        for link in onward[::-1]:
            node, other = links[0, link], links[1, link]
            if min(depth[other] + 1, count) > depth[node]:
                depth[node], successor[node], changed = min(depth[other] + 1, count), other, True
        if not changed:
            break
    least = math.inf
    for node in range(len(position)):
        if not flags[node, ON_ROUTE]:
            continue
        turn = abs(math.atan2(direction[node, 1], direction[node, 0]))
        cost = math.hypot(position[node, 0], position[node, 1]) + _METRES_A_RADIAN * turn
        if cost < least - _COST_TIE_M:
            nodes[0], least = node, cost
    for step in range(1, count):
        if nodes[step - 1] >= 0:
            nodes[step] = successor[nodes[step - 1]]
    return nodes
