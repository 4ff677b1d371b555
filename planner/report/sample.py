"""A cached sample, drawn from the very arrays that the model is given."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D

from planner.features.batching import Sample
from planner.features.feature_set import FeatureSet, Sketch
from planner.features.lanes import ON_ROUTE
from planner.report.palette import KINDS, LIGHTS, MAP, RUNS
from planner.report.plot import label, make_canvas
from planner.scene.frames import box_corners
from planner.scene.scene import LightStatus, ObjectKind
from planner.support.files import atomic_write

_SIZE_PX = (1000, 1000)
_LEAST_REACH_M = 30.0
_EGO, _TARGET, _ROUTE = RUNS[0], RUNS[1], "#7fb2ff"
_ARROWS: dict = {"angles": "xy", "scale_units": "xy", "scale": 1.15, "width": 0.0013, "headwidth": 4}


def draw_sample(features: FeatureSet, sample: Sample, title: str, path: Path) -> None:
    """Saves a PNG in the ego's frame: x, which is forward, to the right."""
    sketch = features.sketch(sample)
    target = np.where(sample["target_valid"][0, :, None], sample["target"][0, :, :2], np.nan)
    reach_m = np.nanmax(np.abs(np.vstack([sketch.lane_position, sketch.poses[:, :2], target])))
    canvas, axes = make_canvas(np.zeros(2), 2.2 * max(float(reach_m), _LEAST_REACH_M), _SIZE_PX)
    _draw_lanes(axes, sketch)

    colors = [_EGO, *(KINDS[kind] for kind in sketch.kind[1:])]
    outlines = box_corners(sketch.poses[:, :2], sketch.poses[:, 2], sketch.size)
    axes.add_collection(LineCollection(list(sketch.past), colors=colors, linewidths=2.2, zorder=4))
    axes.add_collection(
        LineCollection(list(sketch.future[1:]), colors=colors[1:], linewidths=1, linestyles=":", zorder=4)
    )
    axes.add_collection(PolyCollection(list(outlines), facecolors=colors, edgecolors=colors, zorder=5))
    axes.plot(*target.T, "o-", color=_TARGET, markersize=4, linewidth=1.2, zorder=6)

    label(axes, title, top=True)
    _draw_legend(axes)
    with atomic_write(path) as file:
        canvas.print_png(file)


def _draw_lanes(axes: Axes, sketch: Sketch) -> None:
    """An arrow for each node."""
    position, direction, on_route = (
        sketch.lane_position,
        sketch.lane_direction,
        sketch.lane_flags[:, ON_ROUTE],
    )
    axes.add_collection(
        LineCollection(list(sketch.outlines), colors=MAP["marking"], linewidths=0.4, zorder=1)
    )
    colors = np.where(on_route, _ROUTE, MAP["marking"])
    for status in (LightStatus.GREEN, LightStatus.YELLOW, LightStatus.RED):
        colors[sketch.lane_flags[:, status]] = LIGHTS[status]
    route = np.stack([position - direction / 2, position + direction / 2], axis=1)[on_route]
    axes.add_collection(
        LineCollection(list(route), colors=MAP["route"], linewidths=13, capstyle="round", zorder=0)
    )
    if len(position):
        axes.quiver(*position.T, *direction.T, color=colors.tolist(), pivot="middle", **_ARROWS)


def _draw_legend(axes: Axes) -> None:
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
