"""Scenes, observations and rollouts on Matplotlib axes."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.path import Path as Outline
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from planner.report.palette import DARK, LIGHT, MAP, RUNS, Style
from planner.report.replay import drawn_layers
from planner.scene.frames import box_corners, moved_ahead
from planner.scene.lane_map import LAST_DRIVABLE_KIND, AreaKind, LaneMap
from planner.scene.scene import Scene, Vehicle
from planner.scene.shapes import Shapes
from planner.scoring.drawings import Drawings, Mark
from planner.scoring.rollout import Rollout
from planner.simulation import Episode, Observation
from planner.support.errors import InputError
from planner.support.validation import Positive, check, require

_DPI = 100
_OWN_LAYERS = "map", "route", "lights", "objects", "expert", "trail", "plan", "ego"


def plot(
    what: Scene | Episode | Observation | Rollout,
    axes: Axes | None = None,
    *,
    step: int | None = None,
    lane_map: LaneMap | None = None,
    radius_m: float = 50.0,
    style: Literal["dark", "light"] = "dark",
    frame: Literal["world", "ego"] = "world",
    layers: Sequence[str] | None = None,
) -> Axes:
    """Draws one moment around the ego, and returns the axes; by default pyplot's current ones.

    `step` counts a scene's frames, or the steps of the others. By default it is the present of an observation,
    the start of an episode, and the end of a scene or a rollout. A scene has no map unless you give it one.
    In the ego's `frame`, the axes are metres ahead and to the left of its rear axle. `layers` chooses among
    map, route, lights, objects, expert, trail, plan, ego, and the planner's own.
    """
    check(Positive, "radius_m", radius_m)
    check(Literal["dark", "light"], "style", style)
    check(Literal["world", "ego"], "frame", frame)
    shown, own_map, now = _moment(what, step)
    drawings = what.draw._drawings() if isinstance(what, Observation) else getattr(what, "drawings", None)
    hidden = _hidden_layers(layers, drawn_layers(drawings) if drawings else [])
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.gca()
    lane_map, (x, y, heading) = lane_map or own_map, shown.ego[now, :3]
    colors, before = LIGHT if style == "light" else DARK, set(axes.get_children())
    axes.set(facecolor=colors.map["ground"], aspect="equal", autoscale_on=False)
    _look_at(axes, x, y, radius_m * math.sqrt(2))  # the map must fill the corners of a view that is turned
    if lane_map:
        draw_map(axes, lane_map, shown.route if isinstance(shown, Rollout) else shown.route(now), colors)
    if isinstance(what, Episode | Rollout):
        draw_expert(axes, what.expert.states, colors)
    draw_frame(axes, shown, now, lane_map, style=colors)
    if drawings and isinstance(what, Observation) and step is None:
        draw_marks(axes, drawings, what.step, colors)

    to_ego = Affine2D().translate(-x, -y).rotate(-heading)
    for artist in set(axes.get_children()) - before:
        if artist.get_gid() in hidden:
            artist.remove()
        elif frame == "ego":
            artist.set_transform(to_ego + axes.transData)
    if frame == "ego":
        axes.set(xlabel="ahead (m)", ylabel="left (m)")
        x = y = 0.0
    _look_at(axes, x, y, radius_m)
    return axes


def _look_at(axes: Axes, x: float, y: float, radius_m: float) -> None:
    axes.set(xlim=(x - radius_m, x + radius_m), ylim=(y - radius_m, y + radius_m))


def _hidden_layers(chosen: Sequence[str] | None, planners: list[str]) -> set[str]:
    if chosen is None:
        return set()
    chosen, known = [chosen] if isinstance(chosen, str) else chosen, [*_OWN_LAYERS, *planners]
    for name in chosen:
        require(name in known, "layers", name, f"must be among {', '.join(known)}")
    return set(known) - set(chosen)


def _moment(what: object, step: int | None) -> tuple[Scene | Rollout, LaneMap | None, int]:
    shown: Scene | Rollout
    lane_map: LaneMap | None
    if isinstance(what, Episode):
        shown, lane_map, first, usual = what.scene, what.lane_map, what.start, 0
    elif isinstance(what, Observation):
        shown, lane_map, first, usual = what.history, what.lane_map, len(what.history) - 1 - what.step, -1
    elif isinstance(what, Scene | Rollout):
        shown, lane_map, first, usual = what, getattr(what, "lane_map", None), 0, -1
    else:
        raise InputError(
            f"plot() takes a Scene, Episode, Observation or Rollout, not a {type(what).__name__}."
        )
    check(int | None, "step", step)
    step = usual if step is None else step
    frame = len(shown) + step if step < 0 else first + step
    span = f"must be from {max(-first, 0)} to {len(shown) - 1 - first}"
    require(isinstance(frame, int | np.integer) and 0 <= frame < len(shown), "step", step, span)
    return shown, lane_map, frame


def draw_expert(axes: Axes, states: np.ndarray, style: Style = DARK) -> None:
    axes.plot(
        *states[:, :2].T, color=style.map["expert"], linewidth=0.9, dashes=(4, 4), alpha=0.6, gid="expert"
    )


def draw_frame(
    axes: Axes,
    shown: Scene | Rollout,
    frame: int,
    lane_map: LaneMap | None,
    involved: Sequence[str] = (),
    style: Style = DARK,
) -> list[Artist]:
    """All that moves, in the order to paint it. `involved` are the ids of tracks to point out."""
    now, lights = shown.objects.take(np.array([frame])), shown.lights.take(np.array([frame]))
    artists: list[Artist] = []

    def add(layer: str, collection: Any) -> None:
        collection.set_gid(layer)
        artists.append(axes.add_collection(collection, autolim=False))

    if lane_map:
        lanes = lane_map.light_lanes(lights.lane_id)
        lines = [lane_map.centerline(lane) for lane in lanes[lanes >= 0]]
        statuses = np.array(style.lights)[lights.status[lanes >= 0]]
        add("lights", LineCollection(lines, colors=statuses.tolist(), linewidths=1, alpha=0.6))
    add("trail", LineCollection([shown.ego[: frame + 1, :2]], colors=RUNS[0], linewidths=1.2, alpha=0.5))
    if isinstance(shown, Rollout):
        add("expert", _ego_box(shown.expert.states[frame], shown.vehicle, "none", style.map["expert"]))
    tracks, driven = shown.track_ids[now.track], getattr(shown, "traffic", {}).get("driven", [])
    colors = np.where(np.isin(tracks, driven), style.map["driven"], np.array(style.kinds)[now.kind])
    colors = np.where(np.isin(tracks, involved), style.map["alert"], colors)
    outlines = list(box_corners(now.position, now.heading, now.size))
    add("objects", PolyCollection(outlines, facecolors=colors.tolist(), linewidths=0, zorder=2))
    add("ego", _ego_box(shown.ego[frame], shown.vehicle, RUNS[0], RUNS[0]))
    if isinstance(shown, Rollout):
        artists += draw_marks(axes, shown.drawings, frame, style)
        add("plan", LineCollection([shown.plans.at(frame)[1][:, :2]], colors=RUNS[0], linewidths=2, zorder=4))
    return artists


def draw_marks(axes: Axes, drawings: Drawings, sample: int, style: Style = DARK) -> list[Artist]:
    """A planner's own lines, points and texts. Each carries its layer's name as its label."""
    artists: list[Artist] = []
    is_placed = np.diff(drawings.points.offsets) > 0
    rows, texts = np.flatnonzero((drawings.sample == sample) & is_placed), drawings.texts()
    for name, color in style.layer_colors(drawn_layers(drawings)).items():
        own = rows[drawings.layers[drawings.layer[rows]] == name]
        shared: dict[str, Any] = {"label": name, "gid": name, "zorder": 3}
        if len(lines := own[drawings.kind[own] == Mark.LINE]):
            colors = [to_rgba(color, weight) for weight in drawings.value[lines]]
            drawn = LineCollection(
                list(map(drawings.points.row, lines)), colors=colors, linewidths=1, **shared
            )
            artists.append(axes.add_collection(drawn, autolim=False))
        for row in own[drawings.kind[own] == Mark.POINTS]:
            artists += axes.plot(*drawings.points.row(row).T, "o", color=color, markersize=3, **shared)
        for row in own[drawings.kind[own] == Mark.TEXT]:
            look: dict[str, Any] = shared | {"color": color, "alpha": drawings.value[row], "fontsize": 7}
            x, y = drawings.points.row(row)[0]
            artists.append(axes.text(x, y, texts[row], parse_math=False, clip_on=True, **look))
    return artists


def _ego_box(state: np.ndarray, vehicle: Vehicle, face: str, edge: str) -> PolyCollection:
    center = moved_ahead(state[None, :3], vehicle.rear_axle_to_center_m)
    outline = box_corners(center[:, :2], center[:, 2], np.array([vehicle[:2]]))
    return PolyCollection(list(outline), facecolors=face, edgecolors=edge, zorder=2)


def draw_map(axes: Axes, lane_map: LaneMap, route: np.ndarray, style: Style = DARK) -> None:
    """The part that is within the axes' limits."""
    lanes, areas, colors = lane_map.lanes, lane_map.areas, style.map
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()

    def draw(
        shapes: Shapes, wanted: np.ndarray, face: str, edge: str, width: float, layer: str = "map"
    ) -> None:
        seen = (shapes.bounds[:, :2] <= (right, top)) & (shapes.bounds[:, 2:] >= (left, bottom))
        indices = np.flatnonzero(wanted & seen.all(axis=1)).tolist()
        outlines = [_outline(shapes.vertices(index)) for index in indices]
        drawn = PathCollection(
            outlines, facecolors=face, edgecolors=edge, linewidths=width, zorder=0, gid=layer
        )
        axes.add_collection(drawn, autolim=False)

    every_lane, drivable = np.ones(len(lanes.id), bool), areas.kind <= LAST_DRIVABLE_KIND
    on_route = np.isin(np.arange(len(lanes.id)), lane_map.route_lanes(route))
    for color, width in ((colors["kerb"], 2.5), (colors["road"], 0.6)):
        draw(areas.polygons, drivable, color, color, width)
        draw(lanes.polygons, every_lane, color, color, width)
    draw(lanes.polygons, on_route, colors["route"], colors["route"], 0.6, "route")
    draw(lanes.polygons, ~lanes.is_connector, "none", colors["lane"], 0.6)
    draw(areas.polygons, ~drivable & (areas.kind != AreaKind.WALKWAY), colors["lane"], "none", 0)


def _outline(vertices: np.ndarray) -> Outline:
    """Matplotlib cuts out the rings that run against the first, so each hole is turned that way."""
    gaps = np.isnan(vertices[:, 0])
    rings: Sequence[np.ndarray] = np.split(vertices[~gaps], np.flatnonzero(gaps) - np.arange(gaps.sum()))
    turned = [ring if _is_clockwise(ring) == (place > 0) else ring[::-1] for place, ring in enumerate(rings)]
    return Outline.make_compound_path(*map(Outline, turned))


def _is_clockwise(ring: np.ndarray) -> bool:
    return bool(np.sum(np.diff(ring[:, 0]) * (ring[1:, 1] + ring[:-1, 1])) > 0)


def make_canvas(center: np.ndarray, width_m: float, size_px: tuple[int, int]) -> tuple[FigureCanvasAgg, Axes]:
    """A dark canvas in metres. It does without pyplot, and so leaves a notebook's figures alone."""
    figure = Figure((size_px[0] / _DPI, size_px[1] / _DPI), _DPI, facecolor=MAP["ground"])
    axes = figure.add_axes((0, 0, 1, 1))
    reach = np.array([1, size_px[1] / size_px[0]]) * width_m / 2
    low, high = center - reach, center + reach
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), autoscale_on=False)
    axes.set_axis_off()
    return FigureCanvasAgg(figure), axes


def label(axes: Axes, text: str, *, top: bool) -> Text:
    """A line at the left edge. Names are shown as typed, never read as mathematics."""
    return axes.text(
        0.02,
        0.975 if top else 0.025,
        text,
        transform=axes.transAxes,
        verticalalignment="top" if top else "bottom",
        color=MAP["expert"],
        fontsize=10,
        parse_math=False,
        bbox={"facecolor": MAP["ground"], "edgecolor": "none", "alpha": 0.85},
        zorder=10,
    )
