"""Rollouts and maps as small script files, since a page opened from disk can load nothing else on demand.

assets/replay.js reads them.
"""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from planner.runs.failures import as_violation
from planner.runs.run import Key, Run
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import owners
from planner.scene.scene import AX, HEADING, VX, VY, X, Y
from planner.scene.shapes import Shapes
from planner.scoring.drawings import Drawings, Mark
from planner.scoring.result import Violation
from planner.scoring.rollout import Rollout

FOLDER = "replays"

_FILE_NAME = re.compile(r"[0-9a-f]{16}\.js")
_PLAN_POSES = 24
_LIGHT_REACH_M = 80.0
_OUTLINE_TOLERANCE_M = 0.03
_STEPS_A_UNIT = {"heading": 1000, "time": 1000}  # other real numbers are kept to a hundredth

Tables = Mapping[str, Mapping[str, np.ndarray]]


class Replays:
    """The folder of script files. Each is named by its content, so runs share their equal maps."""

    def __init__(self, output_dir: Path) -> None:
        self.folder = output_dir / FOLDER
        self.layers: list[str] = []  # that any planner drew
        self._written: set[str] = set()

    def add(self, run: Run, advance: Callable[[], None]) -> dict[Key, str]:
        """Writes each scenario of a run, and returns the name that it is loaded by."""
        maps: dict[tuple[str, int], str] = {}
        names = {}
        failed = (
            (failure, run.rollout(failure.scenario)) for failure in run.failures if failure.step is not None
        )
        for rollout, violations in chain(
            ((rollout, result.violations) for rollout, result in run),
            ((rollout, [as_violation(failure, rollout)]) for failure, rollout in failed),
        ):
            lane_map = rollout.lane_map
            if (key := (lane_map.name, len(lane_map.lanes.id))) not in maps:  # it may be whole or a piece
                maps[key] = self._write({}, _map_tables(lane_map))
            self.layers += [name for name in drawn_layers(rollout.drawings) if name not in self.layers]
            facts = _metadata(rollout, violations) | {"map": maps[key]}
            names[rollout.log_name, rollout.scenario] = self._write(facts, _rollout_tables(rollout))
            advance()
        return names

    def remove_others(self) -> None:
        """Deletes what an earlier report left here."""
        for path in self.folder.glob("*.js"):
            if _FILE_NAME.fullmatch(path.name) and path.stem not in self._written:
                path.unlink()

    def _write(self, facts: dict[str, Any], tables: Tables) -> str:
        content = json.dumps({"facts": facts, **_packed(tables)}, separators=(",", ":"))
        name = hashlib.sha256(content.encode()).hexdigest()[:16]
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / f"{name}.js").write_text(f'receiveReplay("{name}",{content});\n', "ascii")
        self._written.add(name)
        return name


def drawn_layers(drawings: Drawings) -> list[str]:
    """Without the names of values."""
    return list(drawings.layers[np.unique(drawings.layer[drawings.kind != Mark.VALUE])].tolist())


def _packed(tables: Tables) -> dict[str, Any]:
    """All columns end to end as int32 differences, with their bytes regrouped by weight, which deflates well."""
    columns, parts = [], []
    for table, content in tables.items():
        for name, values in content.items():
            scale = _STEPS_A_UNIT.get(name, 100) if values.dtype.kind == "f" else 1
            columns.append((table, name, len(values), scale))
            parts.append(values.astype(np.float64) * scale)
    whole = np.nan_to_num(np.concatenate(parts)).clip(-(2**31), 2**31 - 1).round().astype(np.int32)
    differences = np.diff(whole, prepend=np.int32(0)).astype("<i4")
    planes = differences.view(np.uint8).reshape(-1, 4).T.tobytes()
    return {"columns": columns, "data": base64.b64encode(zlib.compress(planes, 1)).decode()}


def _metadata(rollout: Rollout, violations: Sequence[Violation]) -> dict[str, Any]:
    drawings = rollout.drawings
    return {
        "layers": drawings.layers.tolist(),
        "values": {
            name: [list(series), [float(f"{v:.6g}") for v in series.values()]]
            for name, series in drawings.values().items()
        },
        "vehicle": rollout.vehicle._asdict(),
        "driven": rollout.traffic.get("driven", []),
        "tracks": rollout.track_ids.tolist(),
        "violations": [
            {"metric": found.metric, "sample": found.sample, "what": found.what, "track": found.track_id}
            for found in sorted(violations, key=lambda violation: violation.sample)
        ],
    }


def _rollout_tables(rollout: Rollout) -> Tables:
    objects, lights, plans, lane_map = rollout.objects, rollout.lights, rollout.plans, rollout.lane_map
    drawings, by_track = rollout.drawings, np.argsort(objects.track, kind="stable")
    lit = lane_map.light_lanes(lights.lane_id)
    plan, poses = owners(plans.offsets), np.diff(plans.offsets)
    place = np.arange(len(plan)) - plans.offsets[plan]
    shown = (place % -(-poses[plan] // _PLAN_POSES) == 0) | (place == poses[plan] - 1)
    return {
        "ego": _motion(rollout.ego, rollout.time_us - rollout.time_us[0]),
        "expert": _motion(rollout.expert.states, rollout.expert.time_us - rollout.time_us[0]),
        "objects": {
            "sample": owners(objects.offsets)[by_track],
            "track": objects.track[by_track],
            "kind": objects.kind[by_track],
            **_points(objects.position[by_track]),
            "heading": objects.heading[by_track],
            "length": objects.size[by_track, 0],
            "width": objects.size[by_track, 1],
        },
        "lights": {
            "sample": owners(lights.offsets)[lit >= 0],
            "lane": lit[lit >= 0],
            "status": lights.status[lit >= 0],
        },
        "egoLight": {"lane": _lights_ahead(rollout, lit)},
        "plans": {"sample": plan[shown], **_points(plans.states[shown])},
        "marks": {
            "sample": drawings.sample,
            "layer": drawings.layer,
            "kind": drawings.kind,
            "weight": drawings.value.clip(0, 1),
            "points": np.diff(drawings.points.offsets),
        },
        "markPoints": _points(drawings.points.values),
        "markTexts": {"byte": drawings.text},
        "route": {"lane": lane_map.route_lanes(rollout.route)},
    }


def _lights_ahead(rollout: Rollout, lit: np.ndarray) -> np.ndarray:
    """For each sample, the route's nearest lane with a light that the ego has yet to enter, or -1."""
    lanes, route = rollout.lane_map.lanes, rollout.lane_map.route_lanes(rollout.route)
    route = route[lanes.has_lights[route] | np.isin(route, lit)]
    if not len(route):
        return np.full(len(rollout), -1)
    first = lanes.centerlines.offsets[route]
    entry, direction = (
        lanes.centerlines.xy[first],
        lanes.centerlines.xy[first + 1] - lanes.centerlines.xy[first],
    )
    offset, heading = entry - rollout.ego[:, None, :2], rollout.ego[:, HEADING, None]
    is_ahead = offset[..., X] * np.cos(heading) + offset[..., Y] * np.sin(heading) > 0
    is_before = (offset * direction).sum(axis=2) > 0
    distance_m = np.where(is_ahead & is_before, np.linalg.norm(offset, axis=2), np.inf)
    return np.where(distance_m.min(axis=1) < _LIGHT_REACH_M, route[distance_m.argmin(axis=1)], -1)


def _motion(states: np.ndarray, time_us: np.ndarray) -> dict[str, np.ndarray]:
    return _points(states) | {
        "time": time_us / 1e6,
        "heading": states[:, HEADING],
        "speed": np.hypot(states[:, VX], states[:, VY]),
        "acceleration": states[:, AX],
    }


def _points(xy: np.ndarray) -> dict[str, np.ndarray]:
    return {"x": xy[:, X], "y": xy[:, Y]}


def _map_tables(lane_map: LaneMap) -> Tables:
    return {
        "lanes": {"connector": lane_map.lanes.is_connector},
        "areas": {"kind": lane_map.areas.kind},
        "laneOutlines": _simplified(lane_map.lanes.polygons),
        "centerlines": _simplified(lane_map.lanes.centerlines),
        "areaOutlines": _simplified(lane_map.areas.polygons),
    }


def _simplified(shapes: Shapes) -> dict[str, np.ndarray]:
    """A row a vertex that shows, with its shape and its ring."""
    import shapely  # here, as every command imports this package

    shape, gap = owners(shapes.offsets), np.isnan(shapes.xy[:, X])
    ring = shape + gap.cumsum()
    keep = ~gap & (np.bincount(ring, ~gap)[ring] > 1)
    _, first, ring = np.unique(ring[keep], return_index=True, return_inverse=True)
    lines = shapely.linestrings(shapes.xy[keep], indices=ring) if keep.any() else []
    lines = shapely.simplify(lines, _OUTLINE_TOLERANCE_M, preserve_topology=False)
    xy, ring = shapely.get_coordinates(lines, return_index=True)
    return {"shape": shape[keep][first][ring], "ring": ring, **_points(xy)}
