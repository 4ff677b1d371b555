"""A lane as a reader describes it, and the checks that complete it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from planner.scene.boundaries import left_normals
from planner.scene.ragged import offsets_of, owners
from planner.scene.shapes import Shapes
from planner.support.errors import InputError

LONGEST_EDGE_M = 4.0

_MOST_VERTICES = 2000  # added to one edge
_CLEARLY_M = 10.0  # more than the ends of a loop or a skewed lane can mislead by
_SWAPPED_M2 = 5.0
_FURTHEST_M = 1e8


@dataclass
class Lane:
    """A lane of a map. Lines are [vertices, 2] in metres and in driving direction, and links are ids."""

    id: int
    centerline: np.ndarray
    _: KW_ONLY
    successors: Sequence[int] = ()
    left: int | None = None  # the neighbour that runs the same way
    right: int | None = None
    left_boundary: np.ndarray | None = None
    right_boundary: np.ndarray | None = None
    width_m: float = 3.5  # for a boundary that is not given
    speed_limit_mps: float = np.nan
    has_lights: bool = False
    in_junction: bool | None = None  # by default, whether it overlaps another lane
    stop_lines: list[int] = field(default_factory=list)  # positions in the map's list of areas

    @property
    def outline(self) -> np.ndarray:
        """Of a lane that has both boundaries."""
        return np.concatenate([self.left_boundary, self.right_boundary[::-1]])  # type: ignore[index]


def completed(lane: Lane) -> Lane:
    """With whole numbers for ids, arrays for lines, and both boundaries."""
    what = f"lane {lane.id}: its"
    if isinstance(lane.successors, str) or not isinstance(lane.successors, Iterable):
        raise InputError(f"{what} successors must be a list of ids, not {lane.successors!r}.")
    if not 0 < lane.width_m < math.inf:
        raise InputError(f"{what} width_m must be positive, not {lane.width_m}.")
    line = dense(as_line(lane.centerline, f"{what} centerline"))

    def boundary(given: Any, side: str, leftwards_m: float) -> np.ndarray:
        if given is None:
            return line + leftwards_m * left_normals(Shapes.from_list([line]))
        if _runs_against(given := as_line(given, f"{what} {side}_boundary", may_be_a_point=True), line):
            raise InputError(f"{what} {side}_boundary runs against its centerline. Reverse one.")
        return given

    return replace(
        lane,
        id=lane_id_of(lane.id),
        centerline=line,
        successors=list(map(lane_id_of, lane.successors)),
        left=None if lane.left is None else lane_id_of(lane.left),
        right=None if lane.right is None else lane_id_of(lane.right),
        left_boundary=boundary(lane.left_boundary, "left", lane.width_m / 2),
        right_boundary=boundary(lane.right_boundary, "right", -lane.width_m / 2),
    )


def mended(lane: Lane, lanes: Mapping[int, Lane], repairs: list[str]) -> Lane:
    """A completed lane, without an oncoming neighbour and with its boundaries on their sides."""
    for side in ("left", "right"):
        if (other := lanes.get(getattr(lane, side))) and _runs_against(other.centerline, lane.centerline):
            repairs.append(f"lane {other.id} runs against lane {lane.id}, and is not taken as its neighbour")
            lane = replace(lane, **{side: None})  # type: ignore[arg-type]
    x, y = (lane.outline - lane.centerline[0]).T
    if x @ np.roll(y, -1) - y @ np.roll(x, -1) > 2 * _SWAPPED_M2:  # the outline is anticlockwise
        repairs.append(f"lane {lane.id} has its left boundary on its right, and they were swapped")
        lane = replace(lane, left_boundary=lane.right_boundary, right_boundary=lane.left_boundary)
    return lane


def lane_id_of(given: Any) -> int:
    try:
        if abs(number := int(given)) < 2**63 and (number == given or isinstance(given, str)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"a lane's id must be a whole number, not {given!r}.")


def as_line(given: Any, what: str, may_be_a_point: bool = False) -> np.ndarray:
    try:
        xy = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        xy = np.empty(0)
    if not (xy.shape[1:] == (2,) and is_line(xy, may_be_a_point)):
        raise InputError(f"{what} must be two or more different points, as finite [vertices, 2].")
    return xy


def is_line(points: np.ndarray, may_be_a_point: bool = False) -> bool:
    """Whether they are finite, and not all at one place."""
    if not (len(points) > 1 and np.vdot(points, points) < len(points) * _FURTHEST_M**2):
        return False
    return bool(may_be_a_point or points[0, 0] != points[-1, 0] or (points[:, :2] != points[0, :2]).any())


def _runs_against(line: np.ndarray, other: np.ndarray) -> bool:
    turned_m = math.dist(line[0], other[-1]) + math.dist(line[-1], other[0])
    return math.dist(line[0], other[0]) + math.dist(line[-1], other[-1]) > turned_m + _CLEARLY_M


def dense(line: np.ndarray) -> np.ndarray:
    """nuPlan's queries and planners look for a lane's vertices, so a long edge gets more."""
    steps = line[1:] - line[:-1]
    lengths_m = np.hypot(steps[:, 0], steps[:, 1])
    if lengths_m.max() <= LONGEST_EDGE_M:
        return line
    counts = np.where(lengths_m > LONGEST_EDGE_M, np.ceil(lengths_m).clip(max=_MOST_VERTICES), 1).astype(int)
    edge = owners(offsets := offsets_of(counts))
    share = (np.arange(len(edge)) - offsets[edge]) / counts[edge]
    return np.vstack([line[edge] + share[:, None] * steps[edge], line[-1]])
