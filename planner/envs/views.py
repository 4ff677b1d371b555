"""What an observation or a reward of the user's is made from: a batch of vehicles' surroundings, as arrays.

The environment and the planner both hand out `Views`, so a policy drives with the observations that it learnt from.
"""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from planner.envs.observation import (
    AGENT_SIZE,
    AGENTS,
    OBSERVATION_SIZE,
    Surroundings,
    View,
    free_columns,
    named,
    red_light_m,
)
from planner.envs.reference_line import (
    AHEAD_M,
    IN_JUNCTION,
    LIMIT,
    nearest_row,
    point_at,
    to_sign_m,
    value_at,
)
from planner.envs.wide_observation import wide_named
from planner.scene.boxes import Box, box_at, in_frame_of
from planner.scene.frames import wrap
from planner.scene.scene import AX, AY, HEADING, STEERING, VX, VY, X, Y
from planner.scene.shapes import near, nearest_edge
from planner.scoring.rules import light_of
from planner.support.errors import InputError
from planner.support.kernels import inner, kernel, peek
from planner.support.validation import Positive, PositiveInt, check, require

Arrays = dict[str, np.ndarray]


class Views:
    """Some vehicles at one moment. Each method gives named float32 arrays with a row for each vehicle.

    A pose is x, y and heading, seen from the vehicle's rear axle, and mirrored where its episode is. Nothing tells the
    future, and nothing is computed until it is asked for. It holds only until the next step.
    """

    def __init__(self, built_in: np.ndarray, gather: Callable[[], list[Surroundings]] | None) -> None:
        self._built_in, self._gather = built_in, gather

    @classmethod
    def blank(cls, size: int = OBSERVATION_SIZE) -> "Views":
        """All zeros, for the shapes of an observation."""
        return cls(np.zeros((2, size), np.float32), None)

    def __len__(self) -> int:
        return len(self._built_in)

    def default(self) -> Arrays:
        """The built-in observation: `ego` [16], `route` [40] and `agents` [8, 24], which self-play ranks otherwise."""
        if self._built_in.shape[1] == OBSERVATION_SIZE:
            return named(self._built_in)
        wide = self._wide()
        return {"ego": wide["ego"], "route": wide["route"], "agents": wide["agents"][:, :AGENTS, :AGENT_SIZE]}

    def _wide(self) -> Arrays:
        return wide_named(self._built_in)

    def ego(self) -> Arrays:
        """`velocity` [2], `acceleration` [2], `size` [2] and `steering`.

        `red_light_m` and `stop_sign_m` are from the box's centre to the next on the route, or infinite.
        """
        table = self._filled(_write_egos, (9,))
        return _columns(table, velocity=2, acceleration=2, size=2, steering=1, red_light_m=1, stop_sign_m=1)

    def route(self, ahead_m: ArrayLike) -> Arrays:
        """The reference line at some distances: `pose` [points, 3], `speed_limit_mps` and `in_junction`.

        `free_m` [points, 2] is how far the road reaches to its left and right, up to 5 m. No limit is an infinite one.
        """
        distances_m = np.array(ahead_m, np.float64)
        are_distances = distances_m.ndim == 1 and bool(np.isfinite(distances_m).all())
        require(are_distances, "ahead_m", ahead_m, "must be a list of distances")
        table = self._filled(_write_routes, (len(distances_m), 7), distances_m)
        return _columns(table, pose=3, free_m=2, speed_limit_mps=1, in_junction=1)

    def objects(self, count: int, radius_m: float = 50.0) -> Arrays:
        """The nearest first: `pose` [count, 3], `velocity` [count, 2], `size` [count, 2], `kind` and `valid`.

        `kind` is an ObjectKind. Rows that are not valid are zeros, as is a velocity that the log lacks.
        """
        check(PositiveInt, "count", count)
        check(Positive, "radius_m", radius_m)
        table = self._filled(_write_objects, (count, 9), float(radius_m))
        return _columns(table, pose=3, velocity=2, size=2, kind=1, valid=1)

    def lanes(self, count: int, points: int = 8, radius_m: float = 50.0) -> Arrays:
        """The nearest first: `pose` [count, points, 3], `light` and `valid`.

        The poses spread evenly over a centreline, up to `radius_m` each way from its nearest point. `light` is a
        LightStatus. Rows that are not valid are zeros.
        """
        check(PositiveInt, "count", count)
        check(Positive, "radius_m", radius_m)
        require(isinstance(points, int) and points >= 2, "points", points, "must be a whole number from 2")
        table = self._filled(_write_lanes, (count, 3 * points + 2), float(radius_m))
        lanes = _columns(table, pose=3 * points, light=1, valid=1)
        return lanes | {"pose": lanes["pose"].reshape(len(self), count, points, 3)}

    @cached_property
    def _surroundings(self) -> list[Surroundings] | None:
        return self._gather() if self._gather else None

    def _filled(self, write: Callable[..., None], shape: tuple[int, ...], *arguments: Any) -> np.ndarray:
        table = np.zeros((len(self), *shape), np.float32)
        if self._surroundings is not None:
            write(self._surroundings, *arguments, table)
        return table


class Observer:
    """Makes what a policy sees. A subclass is built without arguments, and keeps nothing from call to call."""

    _built_in_size = OBSERVATION_SIZE

    def __call__(self, views: Views) -> Mapping[str, ArrayLike]:
        """Named arrays of fixed shapes, with a row for each vehicle."""
        return views.default()


Observe = Callable[[Views], Mapping[str, ArrayLike]]


def built_in_size(observe: Observe | None) -> int:
    """That of the observation which the kernels must write for it."""
    return observe._built_in_size if isinstance(observe, Observer) else OBSERVATION_SIZE


def observed(observe: Observe, views: Views) -> Arrays:
    """As float32. One value that is not finite would spoil all of a network's weights."""
    arrays = _as_arrays(observe(views), len(views))
    if spoilt := [name for name, values in arrays.items() if not np.isfinite(values).all()]:
        raise InputError(f"observation: its `{spoilt[0]}` has a value that is NaN or infinite.")
    return arrays


def shapes_of(observe: Observe) -> dict[str, tuple[int, ...]]:
    """Those of one vehicle's observation."""
    with np.errstate(all="ignore"):
        arrays = _as_arrays(observe(views := Views.blank(built_in_size(observe))), len(views))
    return {name: values.shape[1:] for name, values in arrays.items()}


def _as_arrays(given: Any, vehicles: int) -> Arrays:
    if not (isinstance(given, Mapping) and given):
        raise InputError(f"observation: must return a dict of named arrays, not {type(given).__name__}.")
    arrays = {name: np.array(values, np.float32, order="C") for name, values in given.items()}
    for name, values in arrays.items():
        if values.shape[:1] != (vehicles,):
            raise InputError(
                f"observation: its `{name}` has the shape {values.shape}, but needs a row for each of the "
                f"{vehicles} vehicles."
            )
    return arrays


def _columns(table: np.ndarray, **widths: int) -> Arrays:
    """A table's last axis, by name. A single column loses that axis."""
    columns, start = {}, 0
    for name, width in widths.items():
        columns[name] = table[..., start] if width == 1 else table[..., start : start + width]
        start += width
    return columns


@inner
def _rear_axle(view: View) -> Box:
    return box_at(view.ego[X], view.ego[Y], view.ego[HEADING], 0.0, 0.0)


@inner
def _write_pose(view: View, axle: Box, x: float, y: float, heading: float, out: np.ndarray) -> None:
    ahead_m, left_m = in_frame_of(axle, x, y)
    out[X], out[Y], out[HEADING] = ahead_m, view.side * left_m, view.side * wrap(heading - view.ego[HEADING])


@inner
def _take_nearest(distances_m: np.ndarray, radius_m: float) -> int:
    """The index of the least, which it then strikes out; or -1 if none is within the radius."""
    nearest = -1
    for index, distance_m in enumerate(distances_m):
        if distance_m < radius_m:
            nearest, radius_m = index, distance_m
    if nearest >= 0:
        distances_m[nearest] = math.inf
    return nearest


@kernel
def _write_egos(batch: list[Surroundings], table: np.ndarray) -> None:
    for vehicle, out in enumerate(table):
        view, arc_m, _, _, _ = peek(batch, vehicle)
        ego, center_m = view.ego, arc_m + view.vehicle.rear_axle_to_center_m
        out[0], out[1], out[2], out[3] = ego[VX], view.side * ego[VY], ego[AX], view.side * ego[AY]
        out[4], out[5], out[6] = view.vehicle.length_m, view.vehicle.width_m, view.side * ego[STEERING]
        sign_m = to_sign_m(view.line, center_m)
        out[7], out[8] = (
            red_light_m(view.line, center_m, view.red_lanes),
            sign_m if sign_m < AHEAD_M else math.inf,
        )


@kernel
def _write_routes(batch: list[Surroundings], ahead_m: np.ndarray, table: np.ndarray) -> None:
    for vehicle, points in enumerate(table):
        view, arc_m, _, _, _ = peek(batch, vehicle)
        line, axle, (left, right) = view.line, _rear_axle(view), free_columns(view.side)
        for index, out in enumerate(points):
            at_m = arc_m + ahead_m[index]
            (x, y), row = point_at(line, at_m, 0.0), line[nearest_row(line, at_m)]
            _write_pose(view, axle, x, y, value_at(line, at_m, HEADING), out)
            out[3], out[4], out[5], out[6] = row[left], row[right], row[LIMIT], row[IN_JUNCTION]


@kernel
def _write_objects(batch: list[Surroundings], radius_m: float, table: np.ndarray) -> None:
    for vehicle, rows in enumerate(table):
        view = peek(batch, vehicle).moment
        objects, axle = view.objects, _rear_axle(view)
        first, stop = objects.offsets[view.frame], objects.offsets[view.frame + 1]
        distances_m = np.full(stop - first, math.inf)
        for row in range(first, stop):
            if objects.track[row] != view.track:
                dx, dy = objects.position[row, X] - axle.x, objects.position[row, Y] - axle.y
                distances_m[row - first] = math.sqrt(dx * dx + dy * dy)
        for out in rows:
            row = first + _take_nearest(distances_m, radius_m)
            if row < first:
                break
            _write_pose(
                view, axle, objects.position[row, X], objects.position[row, Y], objects.heading[row], out
            )
            vx, vy = objects.velocity[row, X], objects.velocity[row, Y]
            if not math.isnan(vx + vy):
                out[3], out[4] = vx * axle.cos + vy * axle.sin, view.side * (vy * axle.cos - vx * axle.sin)
            out[5], out[6], out[7], out[8] = (
                objects.size[row, 0],
                objects.size[row, 1],
                objects.kind[row],
                1.0,
            )


@kernel
def _write_lanes(batch: list[Surroundings], radius_m: float, table: np.ndarray) -> None:
    for vehicle, rows in enumerate(table):
        view, _, (lines, arc_m), rules, lights_frame = peek(batch, vehicle)
        axle = _rear_axle(view)
        lanes = near(lines, axle.x, axle.y, radius_m)
        distances_m, nearest_arcs_m = np.empty(len(lanes)), np.empty(len(lanes))
        for index, lane in enumerate(lanes):
            edge, share, distances_m[index] = nearest_edge(lines, lane, axle.x, axle.y)
            nearest_arcs_m[index] = arc_m[edge] + share * (arc_m[edge + 1] - arc_m[edge])
        for out in rows:
            index = _take_nearest(distances_m, radius_m)
            if index < 0:
                break
            first, stop = lines.offsets[lanes[index]], lines.offsets[lanes[index] + 1]
            start_m = max(nearest_arcs_m[index] - radius_m, 0.0)
            end_m = min(nearest_arcs_m[index] + radius_m, arc_m[stop - 1])
            _write_stretch(view, axle, lines.xy[first:stop], arc_m[first:stop], start_m, end_m, out[:-2])
            out[-2], out[-1] = light_of(rules, lights_frame, lanes[index]), 1.0


@inner
def _write_stretch(
    view: View, axle: Box, xy: np.ndarray, arc_m: np.ndarray, start_m: float, end_m: float, out: np.ndarray
) -> None:
    """Evenly spaced poses of a polyline, one after another."""
    points, edge = len(out) // 3, 0
    for point in range(points):
        at_m = start_m + (end_m - start_m) * point / (points - 1)
        while edge + 2 < len(xy) and arc_m[edge + 1] <= at_m:
            edge += 1
        dx, dy = xy[edge + 1, X] - xy[edge, X], xy[edge + 1, Y] - xy[edge, Y]
        share = (at_m - arc_m[edge]) / max(arc_m[edge + 1] - arc_m[edge], 1e-9)
        x, y = xy[edge, X] + share * dx, xy[edge, Y] + share * dy
        _write_pose(view, axle, x, y, math.atan2(dy, dx), out[3 * point :])
