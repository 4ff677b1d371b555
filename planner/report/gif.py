"""A rollout as an animated GIF, seen by a still camera that takes in the whole drive."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image

from planner.report.palette import DARK, KINDS, LAYERS, LIGHTS, MAP, RUNS
from planner.report.plot import draw_expert, draw_frame, draw_map, label, make_canvas
from planner.report.replay import drawn_layers
from planner.runs.failures import as_violation
from planner.runs.run import Run
from planner.scoring.result import Violation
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
    if failure := next((one for one in run.failures if one.scenario == scenario), None):
        violations, outcome = [as_violation(failure, rollout)], "failed"
    else:
        violations, outcome = (result := run.result(scenario)).violations, f"score {result.score:.3f}"
    outcome += f" with traffic={run.traffic}" * bool(run.traffic)
    # One palette for all frames, so that each stores only the pixels that changed.
    drawn = _frames(rollout, violations, outcome)
    frames = [frame.quantize(palette=colors, dither=Image.Dither.NONE) for frame in drawn]
    durations = [round(1000 * rollout.step_s)] * (len(frames) - 1) + [_LAST_FRAME_MS]
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return path


def _colors() -> Image.Image:
    """Each colour in use, and its blends with the road and the ground, for smooth edges."""
    inks = np.unique([to_rgb(color) for color in (*MAP.values(), *KINDS, *LIGHTS, *LAYERS, RUNS[0])], axis=0)
    papers = np.array([to_rgb(MAP[name]) for name in ("ground", "road")])[:, None]
    blends = [(share * inks + (1 - share) * papers).reshape(-1, 3) for share in (0.2, 0.4, 0.6, 0.8)]
    image = Image.new("P", (1, 1))
    image.putpalette((255 * np.concatenate([inks, *blends])[:256]).round().astype(np.uint8).tobytes())
    return image


def _frames(rollout: Rollout, violations: Sequence[Violation], outcome: str) -> Iterator[Image.Image]:
    driven = np.concatenate([rollout.ego[:, :2], rollout.expert.states[:, :2]])
    low, high = driven.min(axis=0) - _MARGIN_M, driven.max(axis=0) + _MARGIN_M
    pixel_m = max(high - low) / _LONG_SIDE_PX
    width, height = np.maximum((high - low) / pixel_m, _LEAST_SIDE_PX).round().astype(int).tolist()
    canvas, axes = make_canvas((low + high) / 2, width * pixel_m, (width, height))
    draw_map(axes, rollout.lane_map, rollout.route)
    draw_expert(axes, rollout.expert.states)
    label(axes, f"{rollout.planner}, {rollout.scenario_type}: {outcome}", top=True)
    values = rollout.drawings.values()
    for place, (name, color) in enumerate(DARK.layer_colors(drawn_layers(rollout.drawings)).items(), 1):
        label(axes, name, top=True).set(color=color, fontsize=8, y=0.96 - 20 * place / height)
    canvas.draw()
    background, caption = canvas.copy_from_bbox(axes.bbox), label(axes, "", top=False)

    for sample, time_s in enumerate((rollout.time_us - rollout.time_us[0]) / 1e6):
        alerts = [found for found in violations if 0 <= time_s - found.time_s < _ALERT_S]
        now = [f"{name} {series[sample]:.3g}" for name, series in values.items() if sample in series]
        caption.set_text("   ".join([f"{time_s:.1f} s", *([alerts[0].what] if alerts else now)]))
        caption.set_color(MAP["alert" if alerts else "text"])
        canvas.restore_region(background)
        for artist in draw_frame(
            axes, rollout, sample, rollout.lane_map, [found.track_id or "" for found in alerts]
        ):
            axes.draw_artist(artist)
            artist.remove()
        axes.draw_artist(caption)
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
