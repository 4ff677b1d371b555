"""A rollout as an animated GIF, seen by a still camera that takes in the whole drive."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_rgb
from matplotlib.path import Path as Outline
from PIL import Image

from planner.report.canvas import boxes, label, make_canvas
from planner.report.palette import KINDS, LIGHTS, MAP, RUNS
from planner.runs.run import Run
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LAST_DRIVABLE_KIND, AreaKind
from planner.scene.shapes import Shapes
from planner.scoring.result import ScenarioScore
from planner.scoring.rollout import Rollout
from planner.support.files import atomic_write

_LONG_SIDE_PX, _LEAST_SIDE_PX = 800, 560
_MARGIN_M = 22.0
_ALERT_S = 1.5
_LAST_FRAME_MS = 1500


def write_gif(run: Run | str | Path, scenario: str, path: str | Path) -> Path:
    """Saves the scenario of a run with this token, in real time, and returns `path`."""
    run, path = run if isinstance(run, Run) else Run.open(run), Path(path).expanduser()
    rollout, colors = run.rollout(scenario), _colors()
    # One palette for all frames, so that each stores only the pixels that changed.
    drawn = _frames(rollout, run.result(scenario))
    frames = [frame.quantize(palette=colors, dither=Image.Dither.NONE) for frame in drawn]
    durations = [round(1000 * rollout.step_s)] * (len(frames) - 1) + [_LAST_FRAME_MS]
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return path


def _colors() -> Image.Image:
    """Each colour in use, and its blends with the road and the ground, for smooth edges."""
    inks = np.unique([to_rgb(color) for color in (*MAP.values(), *KINDS, *LIGHTS, RUNS[0])], axis=0)
    papers = np.array([to_rgb(MAP[name]) for name in ("ground", "road", "route")])[:, None]
    blends = [(share * inks + (1 - share) * papers).reshape(-1, 3) for share in (0.2, 0.4, 0.6, 0.8)]
    image = Image.new("P", (1, 1))
    image.putpalette((255 * np.concatenate([inks, *blends])[:256]).round().astype(np.uint8).tobytes())
    return image


def _frames(rollout: Rollout, result: ScenarioScore) -> Iterator[Image.Image]:
    objects, lights, lane_map, vehicle = rollout.objects, rollout.lights, rollout.lane_map, rollout.vehicle
    driven = np.concatenate([rollout.ego[:, :2], rollout.expert.states[:, :2]])
    low, high = driven.min(axis=0) - _MARGIN_M, driven.max(axis=0) + _MARGIN_M
    pixel_m = max(high - low) / _LONG_SIDE_PX
    width, height = np.maximum((high - low) / pixel_m, _LEAST_SIDE_PX).round().astype(int).tolist()
    canvas, axes = make_canvas((low + high) / 2, width * pixel_m, (width, height))
    _draw_map(axes, rollout)
    axes.plot(*rollout.expert.states[:, :2].T, color=MAP["expert"], linewidth=0.9, dashes=(4, 4), alpha=0.6)
    label(axes, f"{rollout.planner}, {rollout.scenario_type}: score {result.score:.3f}", top=True)
    canvas.draw()
    background = canvas.copy_from_bbox(axes.bbox)

    signals, traffic = LineCollection([], linewidths=1.0, alpha=0.6), PolyCollection([], linewidths=0)
    egos = PolyCollection([], facecolors=["none", RUNS[0]], edgecolors=[MAP["expert"], RUNS[0]])
    for collection in (signals, traffic, egos):
        axes.add_collection(collection, autolim=False)
    (plan,), caption = axes.plot([], [], color=RUNS[0], linewidth=2), label(axes, "", top=False)
    lit = lane_map.light_lanes(lights.lane_id)
    for sample, time_s in enumerate((rollout.time_us - rollout.time_us[0]) / 1e6):
        rows = [row for row in range(*lights.offsets[sample : sample + 2]) if lit[row] >= 0]
        signals.set(segments=[lane_map.centerline(lit[row]) for row in rows])
        signals.set_color([LIGHTS[status] for status in lights.status[rows]])

        alerts = [found for found in result.violations if 0 <= time_s - found.time_s < _ALERT_S]
        now = objects.take(np.array([sample]))
        involved = np.isin(rollout.track_ids[now.track], [found.track_id or "" for found in alerts])
        traffic.set_verts(list(boxes(now.position, now.heading, now.size)))
        traffic.set_facecolor(np.where(involved, MAP["alert"], np.array(KINDS)[now.kind]).tolist())

        poses = np.array([rollout.expert.states[sample, :3], rollout.ego[sample, :3]])
        centers = moved_ahead(poses, vehicle.rear_axle_to_center_m)
        egos.set_verts(list(boxes(centers[:, :2], centers[:, 2], np.array([vehicle[:2]]))))
        plan.set_data(*rollout.plans.at(sample)[1][:, :2].T)
        caption.set_text(f"{time_s:.1f} s" + (f"   {alerts[0].what}" if alerts else ""))
        caption.set_color(MAP["alert" if alerts else "text"])

        canvas.restore_region(background)
        for artist in (signals, plan, traffic, egos, caption):
            axes.draw_artist(artist)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _draw_map(axes: Axes, rollout: Rollout) -> None:
    lanes, areas = rollout.lane_map.lanes, rollout.lane_map.areas
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()

    def draw(shapes: Shapes, wanted: np.ndarray, face: str, edge: str, width: float) -> None:
        seen = (shapes.bounds[:, :2] <= (right, top)) & (shapes.bounds[:, 2:] >= (left, bottom))
        indices = np.flatnonzero(wanted & seen.all(axis=1)).tolist()
        outlines = [_outline(shapes.vertices(index)) for index in indices]
        drawn = PathCollection(outlines, facecolors=face, edgecolors=edge, linewidths=width)
        axes.add_collection(drawn, autolim=False)

    every_lane, drivable = np.ones(len(lanes.id), bool), areas.kind <= LAST_DRIVABLE_KIND
    on_route = np.isin(np.arange(len(lanes.id)), rollout.lane_map.route_lanes(rollout.route))
    for color, width in ((MAP["kerb"], 2.5), (MAP["road"], 0.6)):
        draw(areas.polygons, drivable, color, color, width)
        draw(lanes.polygons, every_lane, color, color, width)
    draw(lanes.polygons, on_route, MAP["route"], MAP["route"], 0.6)
    draw(lanes.polygons, ~lanes.is_connector, "none", MAP["lane"], 0.6)
    draw(areas.polygons, ~drivable & (areas.kind != AreaKind.WALKWAY), MAP["lane"], "none", 0)


def _outline(vertices: np.ndarray) -> Outline:
    """Matplotlib cuts out the rings that run against the first, so each hole is turned that way."""
    gaps = np.isnan(vertices[:, 0])
    rings: Sequence[np.ndarray] = np.split(vertices[~gaps], np.flatnonzero(gaps) - np.arange(gaps.sum()))
    turned = [ring if _is_clockwise(ring) == (place > 0) else ring[::-1] for place, ring in enumerate(rings)]
    return Outline.make_compound_path(*map(Outline, turned))


def _is_clockwise(ring: np.ndarray) -> bool:
    return bool(np.sum(np.diff(ring[:, 0]) * (ring[1:, 1] + ring[:-1, 1])) > 0)
