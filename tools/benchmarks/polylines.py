"""features=polylines against planTF's own builder: how long a sample takes, and how the arrays differ.

They differ by design in these ways:

- We measure from the ego's rear axle, and keep agents within the radius. planTF measures from the centre of the
  ego's box, and keeps agents at any distance.
- Our map lies within a circle, so turning the world changes nothing. planTF's lies within both a square along the
  world's axes and one along the ego's.
- Our lines have 21 points, all valid. planTF's have the 20 starts of their pieces, masked outside the square.
- A lane without a light has no light flag. In planTF it counts as unknown.
- Our route is as logged. planTF first repairs it, as PDM-Closed does.
- A crosswalk's lines run along its longer sides. In planTF they run along whichever side Shapely lists last.
- An actor has its present size, and its future has no velocity. planTF gives both for every step.
- Our yaw rate is as measured. planTF's is clipped to 0.95 rad/s, and 0 below 0.2 m/s.
- We include static objects, and planTF does not.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.bench import SAMPLE, Bench, spread_tokens
from benchmarks.meters import cpu_seconds
from benchmarks.table import Row, figure, gain
from planner import Cache, LightStatus, ObjectKind, PolylineFeatures, ScenarioFilter, build_cache

_SAME_M = 0.01
_EGO_KIND = len(ObjectKind)


def polylines(bench: Bench) -> Iterator[Row]:
    """Neither side's time includes reading the log. The peer needs planTF's folder among its sources."""
    needs = replace(SAMPLE, future_s=SAMPLE.future_s + 0.1)  # the devkit cannot read a log's last frame
    tokens, path, saved = spread_tokens(bench.dense, bench.scenarios, needs), bench.folder(), bench.folder()
    build_cache(
        bench.dense, path, features=PolylineFeatures(), scenario_filter=ScenarioFilter(scenario_tokens=tokens)
    )
    cache = Cache(path)
    samples = [cache[row] for row in range(len(cache))]  # loads the kernels, and resamples the map
    turns = [cpu_seconds(lambda: [cache[row] for row in range(len(cache))]) for _ in range(bench.repeats)]
    has_plantf = bench.peer and any(
        (source / "src/feature_builders").is_dir() for source in bench.peer.sources
    )
    theirs = (
        bench.peer.measure("polylines", bench.dense, tokens=tokens, saved=saved)
        if bench.peer and has_plantf
        else None
    )
    work = f"polyline features, a sample of {len(samples)}"
    yield gain(work, "ms", 1e3 * float(np.median(turns)) / len(samples), theirs and 1e3 * theirs)
    if theirs:
        errors: dict[str, list[float]] = defaultdict(list)
        counts: Counter[str] = Counter()
        for row, sample in enumerate(samples):
            arrays = np.load(saved / f"{cache.name(row).partition('/')[2]}.npz")
            _compare_actors(sample, arrays, errors, counts)
            _compare_maps(sample, arrays, errors, counts)
        yield from (Row(f"largest difference in {what}", f"{max(each):.1e}") for what, each in errors.items())
        yield from (Row(what, figure(count, "in all")) for what, count in counts.items())


def _matches(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each side that lie at the same points."""
    ours, theirs = (side.reshape(len(side), np.prod(side.shape[1:])) for side in (ours, theirs))
    gaps = np.abs(ours[:, None] - theirs).max(axis=2)
    own = np.flatnonzero(gaps.min(axis=1, initial=np.inf) < _SAME_M)
    return own, gaps[own].argmin(axis=1) if len(own) else own


def _compare_actors(sample: Any, theirs: Any, errors: dict[str, list[float]], counts: Counter[str]) -> None:
    moves = (sample["actor_kind"] <= ObjectKind.BICYCLE) | (sample["actor_kind"] == _EGO_KIND)
    past, future = sample["actor_history"][moves], sample["actor_future"][moves]
    valid = np.hstack([sample["actor_history_valid"], sample["actor_future_valid"]])[moves]
    now = past.shape[1] - 1
    own, other = _matches(past[:, -1, :2], theirs["agent_position"][:, now])
    counts.update({"actors on both sides": len(own), "actors only here": len(past) - len(own)})
    counts["actors only there"] += len(theirs["agent_position"]) - len(own)
    counts["time steps whose masks differ"] += int((valid[own] != theirs["agent_valid_mask"][other]).sum())
    heading = theirs["agent_heading"][other]
    poses = np.dstack([theirs["agent_position"][other], np.cos(heading), np.sin(heading)])
    errors["actors' poses"].append(np.abs(np.hstack([past[..., :4], future])[own] - poses)[valid[own]].max())
    velocity = past[own, :, 4:] - theirs["agent_velocity"][other, : now + 1]
    errors["actors' velocities"].append(np.abs(velocity)[valid[own, : now + 1]].max())
    errors["actors' sizes"].append(
        np.abs(sample["actor_size"][moves][own] - theirs["agent_shape"][other, now, ::-1]).max()
    )
    motion = [*sample["ego_motion"][0, :2], sample["ego_steering"][0, 0]]
    errors["the ego's speed, acceleration and steering"].append(
        np.abs(motion - theirs["current_state"][3:6]).max()
    )


def _compare_maps(sample: Any, theirs: Any, errors: dict[str, list[float]], counts: Counter[str]) -> None:
    lines, flags, their_lines = (
        sample["map_lines"][:, :, :-1],
        sample["map_flags"],
        theirs["map_point_position"],
    )
    is_lane, is_their_lane = ~flags[:, -1], theirs["map_polygon_type"] < 2
    own, other = _matches(lines[is_lane][:, 0, ::5], their_lines[is_their_lane][:, 0, ::5])
    counts.update({"lanes on both sides": len(own), "lanes only here": int(is_lane.sum()) - len(own)})
    counts["lanes only there"] += int(is_their_lane.sum()) - len(own)
    their_middles = theirs["map_polygon_center"][~is_their_lane, :2]
    both = len(_matches(lines[~is_lane, 0, lines.shape[2] // 2], their_middles)[0])
    counts.update({"crosswalks on both sides": both, "crosswalks only here": int((~is_lane).sum()) - both})
    counts["crosswalks only there"] += len(their_middles) - both
    if len(own):
        errors["centre lines and boundaries"].append(np.abs(lines[own] - their_lines[other]).max())
        errors["speed limits"].append(
            np.abs(sample["map_speed_limit"][own] - theirs["map_polygon_speed_limit"][other]).max()
        )
    lights = np.where(flags[own, :3].any(axis=1), flags[own, :3].argmax(axis=1), LightStatus.UNKNOWN)
    counts["lanes that show a light"] += int((lights != LightStatus.UNKNOWN).sum())
    counts["lanes whose lights differ"] += int((lights != theirs["map_polygon_tl_status"][other]).sum())
    counts["lanes whose route flags differ"] += int(
        (flags[own, 4] != theirs["map_polygon_on_route"][other]).sum()
    )
