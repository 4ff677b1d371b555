"""A file of scored rollouts: their arrays joined end to end, and a JSON record for each."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planner.runs.scores import GROUP, LENGTH, Key, Row, key_of
from planner.scene.lane_map import LaneMap, is_own_map
from planner.scene.map_pack import pack_maps, unpack_map
from planner.scene.scene import Lights, Objects, Vehicle
from planner.scoring.drawings import Drawings
from planner.scoring.result import Metric, ScenarioScore, Violation
from planner.scoring.rollout import Case, Expert, Plans, Rollout
from planner.support.arrays import Arrays, flatten, map_arrays, save_arrays, unflatten
from planner.support.files import check_version

FORMAT_VERSION = 3

_MAP_MARGIN_M = 100.0
_NAMES = ("scenario", "log_name", "scenario_type", "planner", "mode", "step_s", "notes")
_PLAIN_ARRAYS = ("time_us", "ego", "route", "goal", "planner_time_s")

Record = dict[str, Any]


class Scored(NamedTuple):
    rollout: Rollout
    result: ScenarioScore
    log_repairs: Mapping[str, int]


def save_records(path: Path, scored: Sequence[Scored]) -> None:
    packed = [_arrays(entry) for entry in scored]
    names = list(packed[0])
    arrays = {name: np.concatenate([entry[name] for entry in packed]) for name in names}
    lengths = np.array([[0] * len(names), *([len(entry[name]) for name in names] for entry in packed)])
    records, rollouts = [_record(entry) for entry in scored], [entry.rollout for entry in scored]
    is_own = [is_own_map(rollout.lane_map.name, rollout.log_name) for rollout in rollouts]
    maps = {rollout.lane_map.name: rollout.lane_map for rollout in compress(rollouts, is_own)}
    for record in compress(records, is_own):
        name = record["map_name"]
        record |= {"map_index": list(maps).index(name), "map_repairs": maps[name].repairs}
    own_maps, layout = pack_maps(list(maps.values()))
    header = {"version": FORMAT_VERSION, "arrays": names, "records": records, "maps": layout}
    save_arrays(path, arrays | {"starts": lengths.cumsum(axis=0)} | own_maps, header)


class RecordFile:
    """Reads what `save_records` wrote. `verify` checks every byte."""

    def __init__(self, path: Path, *, verify: bool = True) -> None:
        self.path = path
        self._arrays, header = map_arrays(path, verify=verify)
        check_version(path, header.get("version") if "records" in header else None, FORMAT_VERSION)
        self._names: list[str] = header["arrays"]
        self.records: list[Record] = header["records"]
        self._map_layout = header.get("maps")

    def rollout(self, index: int, shared_map: Callable[[str], LaneMap]) -> Rollout:
        """`shared_map` gives a map by name, for one that is not in this file."""
        record, arrays = self.records[index], {name: self._array(index, name) for name in self._names}
        arrays.setdefault(
            "objects.height", np.full(len(arrays["objects.track"]), np.nan)
        )  # version 1 has none
        plans, drawings = unflatten(Plans, arrays, "plans"), Drawings.none()
        if "drawings.sample" in arrays:
            drawings = _moved(unflatten(Drawings, arrays, "drawings"), arrays["ego"][0, :2], np.float64)
        return Rollout(
            **{name: record[name] for name in _NAMES},
            **{name: arrays[name] for name in _PLAIN_ARRAYS},  # type: ignore[arg-type]
            objects=unflatten(Objects, arrays, "objects"),
            track_ids=arrays["track_ids"],
            lights=unflatten(Lights, arrays, "lights"),
            plans=_shifted(plans, arrays["time_us"], arrays["ego"], 1)
            if _is_compact(record["mode"])
            else plans,
            expert=unflatten(Expert, arrays, "expert"),
            vehicle=Vehicle(**record["vehicle"]),
            lane_map=unpack_map(self._arrays, self._map_layout, record["map_index"])
            if "map_index" in record
            else shared_map(record["map_name"]),
            drawings=drawings,
            traffic=record.get("traffic", {}),
            case=Case(**record["case"]) if record.get("case") else None,
        )

    def result(self, index: int) -> ScenarioScore:
        record, series = self.records[index], self._array(index, "series")
        metrics = {}
        for name, stored in record["metrics"].items():
            own, series = np.split(series, [stored["series_length"]])
            violations = tuple(Violation(**violation) for violation in stored["violations"])
            metrics[name] = Metric(
                name, stored["score"], stored["statistics"], own if len(own) else None, violations
            )
        return ScenarioScore(record["score"], metrics, record["custom"], record["custom_errors"])

    def iterations_us(self, index: int) -> np.ndarray:
        """The times of a whole scenario, even if its planner failed on the way."""
        return self._array(index, "expert.time_us")

    def _array(self, index: int, name: str) -> np.ndarray:
        start, stop = self._arrays["starts"][index : index + 2, self._names.index(name)]
        return self._arrays[name][start:stop].copy()


def extents(paths: Iterable[Path], keys: Iterable[Key]) -> dict[Key, Row]:
    """Each scenario's length, and a name that it shares with those that overlap it, directly or by way of others.

    One that left no rollout could lie anywhere in its log.
    """
    spans, lengths = dict.fromkeys(keys, (-math.inf, math.inf)), {}
    for file in (RecordFile(path, verify=False) for path in paths):
        for index, record in enumerate(file.records):
            if (key := key_of(record)) in spans:
                start_us, last_sample_us, end_us = file.iterations_us(index)[[0, -2, -1]].tolist()
                spans[key], lengths[key] = (start_us, last_sample_us), (end_us - start_us) / 1e6
    found, group, reach = {}, "", ("", -math.inf)
    for log_name, start, end, token in sorted((key[0], *span, key[1]) for key, span in spans.items()):
        if (log_name, start) > reach:
            group = f"{log_name}/{token}"
        found[log_name, token] = {LENGTH: lengths.get((log_name, token)), GROUP: group}
        reach = max(reach, (log_name, end))
    return found


def _arrays(scored: Scored) -> Arrays:
    rollout, plans = scored.rollout, scored.rollout.plans
    objects, track_ids = rollout.objects.renumbered(rollout.track_ids)
    if _is_compact(rollout.mode):
        offsets, time_us, states = _shifted(plans, rollout.time_us, rollout.ego, -1)
        fits = np.abs(time_us).max(initial=0) <= np.iinfo(np.int32).max
        with np.errstate(over="ignore"):
            plans = Plans(offsets, time_us.astype(np.int32) if fits else time_us, states.astype(np.float32))
    series = [metric.series for metric in scored.result.metrics.values() if metric.series is not None]
    return (
        {name: getattr(rollout, name) for name in _PLAIN_ARRAYS}
        | flatten(objects, "objects")
        | flatten(rollout.lights, "lights")
        | flatten(plans, "plans")
        | flatten(rollout.expert, "expert")
        | flatten(_moved(rollout.drawings, -rollout.ego[0, :2], np.float32), "drawings")
        | {"track_ids": track_ids, "series": np.concatenate([np.empty(0), *series])}
    )


def _moved(drawings: Drawings, by: np.ndarray, dtype: type) -> Drawings:
    """They are stored relative to the ego's start, at half the size."""
    with np.errstate(over="ignore"):
        xy: np.ndarray = (drawings.points.values + by).astype(dtype)
    return drawings._replace(points=drawings.points._replace(values=xy))


def _is_compact(mode: str) -> bool:
    """No closed-loop score reads the plans, so those are stored relative to the ego, at half the size."""
    return mode != "open_loop"


def _shifted(plans: Plans, time_us: np.ndarray, ego: np.ndarray, sign: int) -> Plans:
    poses, states = np.diff(plans.offsets), plans.states.astype(np.float64)
    for axis in range(2):
        states[:, axis] += np.repeat(sign * ego[:, axis], poses)
    return Plans(plans.offsets, plans.time_us + np.repeat(sign * time_us, poses), states)


def _record(scored: Scored) -> Record:
    rollout, result, log_repairs = scored
    driven = np.concatenate([rollout.ego[:, :2], rollout.expert.states[:, :2]])
    region = np.concatenate([driven.min(axis=0) - _MAP_MARGIN_M, driven.max(axis=0) + _MAP_MARGIN_M])
    metrics = {
        name: {
            "score": metric.score,
            "statistics": metric.statistics,
            "series_length": 0 if metric.series is None else len(metric.series),
            "violations": [asdict(violation) for violation in metric.violations],
        }
        for name, metric in result.metrics.items()
    }
    return {name: getattr(rollout, name) for name in _NAMES} | {
        "vehicle": {name: float(value) for name, value in rollout.vehicle._asdict().items()},
        "map_name": rollout.lane_map.name,
        "map_region": region.tolist(),
        "traffic": rollout.traffic,
        "case": rollout.case and asdict(rollout.case),
        "log_repairs": dict(log_repairs),
        "score": result.score,
        "reason": result.reason,
        "metrics": metrics,
        "custom": result.custom,
        "custom_errors": result.custom_errors,
    }
