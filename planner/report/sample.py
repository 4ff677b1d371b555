"""A cached sample, drawn from the very arrays that the model is given."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D

from planner.features.feature_set import Sample
from planner.features.lanes import ON_ROUTE
from planner.report.palette import KINDS, LIGHTS, MAP, RUNS
from planner.report.picture import boxes, ground, label
from planner.scene.frames import moved_ahead
from planner.scene.scene import LightStatus, ObjectKind, Vehicle
from planner.support.files import atomic_write

_SIZE_PX = (1000, 1000)
_LEAST_REACH_M = 30.0
_EGO, _TARGET, _ROUTE = RUNS[0], RUNS[1], "#7fb2ff"


class _Actors(NamedTuple):
    """The ego first. Paths are [actors, steps, 2], and NaN where they are masked."""

    poses: np.ndarray  # [actors, 3], of each box's centre
    size: np.ndarray
    kind: np.ndarray
    past: np.ndarray
    future: np.ndarray


def draw_sample(sample: Sample, title: str, path: Path) -> None:
    """Saves a PNG in the ego's frame: x, which is forward, to the right."""
    actors = _default_actors(sample) if "actor_history" in sample else _devkit_actors(sample)
    target = _masked(sample["target"], sample["target_valid"])[0]
    reach_m = np.nanmax(np.abs(np.vstack([sample["lane_position"], actors.poses[:, :2], target])))
    canvas, axes = ground(np.zeros(2), 2.2 * max(float(reach_m), _LEAST_REACH_M), _SIZE_PX)
    _draw_lanes(axes, sample)

    colors = [_EGO, *(KINDS[kind] for kind in actors.kind[1:])]
    outlines = boxes(actors.poses[:, :2], actors.poses[:, 2], actors.size)
    axes.add_collection(LineCollection(list(actors.past), colors=colors, linewidths=2.2, zorder=4))
    axes.add_collection(
        LineCollection(list(actors.future[1:]), colors=colors[1:], linewidths=1, linestyles=":", zorder=4)
    )
    axes.add_collection(PolyCollection(list(outlines), facecolors=colors, edgecolors=colors, zorder=5))
    axes.plot(*target.T, "o-", color=_TARGET, markersize=4, linewidth=1.2, zorder=6)

    label(axes, title, top=True)
    _draw_key(axes)
    with atomic_write(path) as file:
        canvas.print_png(file)


def _masked(states: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return np.where(valid[..., None], states[..., :2], np.nan)


def _default_actors(sample: Sample) -> _Actors:
    now = sample["actor_history"][:, -1]
    poses = np.column_stack([now[:, :2], np.arctan2(now[:, 3], now[:, 2])])
    poses[0] = moved_ahead(poses[0], sample["ego_center_offset"][0])
    past, future = (
        _masked(sample[name], sample[f"{name}_valid"]) for name in ("actor_history", "actor_future")
    )
    return _Actors(poses, sample["actor_size"], sample["actor_kind"], past, future)


def _devkit_actors(sample: Sample) -> _Actors:
    """These features hold vehicles only, no futures of theirs, and not the ego's size."""
    histories, vehicle = sample["agent_history"].copy(), Vehicle()
    histories[0, :, :3] = sample["ego_history"][0]
    poses, size = histories[:, -1, :3].copy(), histories[:, -1, 6:]
    poses[0], size[0] = moved_ahead(poses[0], vehicle.rear_axle_to_center_m), vehicle[:2]
    kind = np.full(len(poses), ObjectKind.VEHICLE)
    return _Actors(poses, size, kind, histories[..., :2], histories[:, :0, :2])


def _draw_lanes(axes: Axes, sample: Sample) -> None:
    """An arrow a node. Both feature sets begin a node's flags with its light and whether it is on the route."""
    flags = sample["lane_flags" if "lane_flags" in sample else "lane_status"] > 0
    position, direction = sample["lane_position"], sample["lane_direction"]
    colors = np.where(flags[:, ON_ROUTE], _ROUTE, MAP["marking"])
    for status in (LightStatus.GREEN, LightStatus.YELLOW, LightStatus.RED):
        colors[flags[:, status]] = LIGHTS[status]
    route = np.stack([position - direction / 2, position + direction / 2], axis=1)[flags[:, ON_ROUTE]]
    axes.add_collection(
        LineCollection(list(route), colors=MAP["route"], linewidths=13, capstyle="round", zorder=0)
    )
    if len(position):
        arrows: dict[str, Any] = {
            "angles": "xy",
            "scale_units": "xy",
            "scale": 1.15,
            "width": 0.0013,
            "headwidth": 4,
        }
        axes.quiver(*position.T, *direction.T, color=colors.tolist(), pivot="middle", **arrows)


def _draw_key(axes: Axes) -> None:
    def entry(name: str, color: str, marker: str = "", line: Any = "") -> Line2D:
        return Line2D([], [], label=name, color=color, marker=marker, linestyle=line)

    entries = [
        entry("ego", _EGO, "s"),
        entry("target", _TARGET, "o", "-"),
        entry("vehicle", KINDS[ObjectKind.VEHICLE], "s"),
        entry("pedestrian", KINDS[ObjectKind.PEDESTRIAN], "s"),
        entry("bicycle", KINDS[ObjectKind.BICYCLE], "s"),
        entry("still object", KINDS[ObjectKind.BARRIER], "s"),
        entry("history", MAP["text"], line="-"),
        entry("future, not an input", MAP["text"], line=":"),
        entry("lane node", MAP["marking"], ">"),
        entry("on the route", _ROUTE, ">"),
        entry("green light", LIGHTS[LightStatus.GREEN], ">"),
        entry("red light", LIGHTS[LightStatus.RED], ">"),
    ]
    axes.legend(
        handles=entries,
        loc="lower center",
        ncols=6,
        fontsize=9,
        labelcolor=MAP["text"],
        facecolor=MAP["ground"],
        edgecolor="none",
    )
    right, top = 0.96 * axes.get_xlim()[1], 0.92 * axes.get_ylim()[1]
    axes.plot([right - 10, right], [top, top], color=MAP["text"], linewidth=1.2)
    axes.text(right - 5, top * 1.01, "10 m", color=MAP["text"], fontsize=9, ha="center", va="bottom")
