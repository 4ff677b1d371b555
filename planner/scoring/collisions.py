"""At-fault collisions and time to collision."""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, box_at, boxes_touch, slid
from planner.scene.scene import FIRST_STATIC_KIND, HEADING, ObjectKind, Objects, Vehicle
from planner.scoring.contacts import (
    TTC_STOPPED_MPS,
    CollisionKind,
    collision_kind,
    is_ahead,
    is_at_fault,
    is_behind,
)
from planner.scoring.ego_track import EgoTrack
from planner.scoring.lanes import in_intersection
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import Rollout
from planner.support.kernels import kernel, leaf

_COLLISIONS, _TTC = "no_ego_at_fault_collisions", "time_to_collision_within_bound"
_LEAST_TTC_S = 0.95
_TTC_STEP_S, _TTC_STEPS = 0.1, 29
_NOUNS = ("vehicle", "pedestrian", "cyclist", "traffic cone", "barrier", "construction sign", "object")
_GROUPS = {
    "VRUs": (ObjectKind.PEDESTRIAN, ObjectKind.BICYCLE),
    "vehicles": (ObjectKind.VEHICLE,),
    "objects": tuple(ObjectKind)[FIRST_STATIC_KIND:],
}
_SAMPLE, _ROW, _KIND, _AT_FAULT = range(4)  # of a track's first contact


class _EgoSamples(NamedTuple):
    centers: np.ndarray
    speed_mps: np.ndarray
    in_one_lane: np.ndarray
    exposed: np.ndarray  # astride lanes or in an intersection, where objects at its sides count too


def collisions(rollout: Rollout, ego_track: EgoTrack) -> tuple[Metric, Metric]:
    """The collision metric and the time-to-collision metric."""
    in_one_lane = np.array([bool(lanes) for lanes in ego_track.shared_lanes])
    exposed = ~in_one_lane | in_intersection(rollout.lane_map, rollout.ego)
    contacts = np.full((len(rollout.track_ids), 4), -1)
    ttc_s, threat = np.full(len(rollout), np.inf), np.full(len(rollout), -1)
    # One array type, so that the kernel is compiled once.
    objects = Objects(*(np.require(column, requirements=("C", "W")) for column in rollout.objects))
    vehicle = Vehicle(*map(float, rollout.vehicle))
    samples = _EgoSamples(ego_track.centers, ego_track.speed_mps, in_one_lane, exposed)
    _scan(samples, vehicle, objects, contacts, ttc_s, threat)
    faults = sorted(contacts[contacts[:, _AT_FAULT] == 1, :_AT_FAULT].tolist())
    return _collision_metric(rollout, ego_track, faults), _ttc_metric(rollout, ttc_s, threat)


@kernel
def _scan(
    samples: _EgoSamples,
    vehicle: Vehicle,
    objects: Objects,
    contacts: np.ndarray,
    ttc_s: np.ndarray,
    threat: np.ndarray,
) -> None:
    """Fills in each track's first contact, and each sample's time to collision with the row that sets it."""
    centers, speed_mps, in_one_lane, exposed = samples
    axle_m, ego_radius_m = vehicle.rear_axle_to_center_m, (vehicle.length_m + vehicle.width_m) / 2
    for i in range(len(centers)):
        ego = box_at(centers[i, 0], centers[i, 1], centers[i, 2], vehicle.length_m, vehicle.width_m)
        for row in range(objects.offsets[i], objects.offsets[i + 1]):
            track, x, y = objects.track[row], objects.position[row, 0], objects.position[row, 1]
            length, width = objects.size[row, 0], objects.size[row, 1]
            speed = math.sqrt(objects.velocity[row, 0] ** 2 + objects.velocity[row, 1] ** 2)
            reach = ego_radius_m + (length + width) / 2 + (speed_mps[i] + speed) * _TTC_STEPS * _TTC_STEP_S
            if contacts[track, _SAMPLE] >= 0 or (x - ego.x) ** 2 + (y - ego.y) ** 2 > reach * reach:
                continue
            other = box_at(x, y, objects.heading[row], length, width)
            time_s = math.inf
            if boxes_touch(ego, other):
                kind = collision_kind(ego, axle_m, speed_mps[i], other, speed)
                contacts[track, _SAMPLE], contacts[track, _ROW], contacts[track, _KIND] = i, row, kind
                if is_at_fault(kind, in_one_lane[i]):
                    contacts[track, _AT_FAULT], time_s = 1, 0.0
            elif speed_mps[i] > TTC_STOPPED_MPS and (
                is_ahead(ego, axle_m, x, y) or (exposed[i] and not is_behind(ego, axle_m, x, y))
            ):
                time_s = _time_to_touch(ego, speed_mps[i], other, speed)
            if time_s < ttc_s[i]:
                ttc_s[i], threat[i] = time_s, row


@leaf
def _time_to_touch(ego: Box, ego_speed_mps: float, other: Box, other_speed_mps: float) -> float:
    for step in range(1, _TTC_STEPS + 1):
        time_s = step * _TTC_STEP_S
        if boxes_touch(slid(ego, ego_speed_mps * time_s), slid(other, other_speed_mps * time_s)):
            return time_s
    return math.inf


def _collision_metric(rollout: Rollout, ego_track: EgoTrack, faults: list[list[int]]) -> Metric:
    objects = rollout.objects
    hits = [(objects.kind[row], _energy(rollout, ego_track, sample, row)) for sample, row, _ in faults]
    energies = {group: [energy for kind, energy in hits if kind in kinds] for group, kinds in _GROUPS.items()}
    statistics: dict[str, float] = {_COLLISIONS: not faults, "number_of_all_at_fault_collisions": len(faults)}
    statistics |= {f"number_of_at_fault_collisions_with_{group}": len(hit) for group, hit in energies.items()}
    for group, hit in energies.items():
        summary = {"max": max(hit), "min": min(hit), "mean": sum(hit) / len(hit)} if hit else {}
        for name, value in summary.items():
            statistics[f"{name}_collision_energy_with_{group}"] = value
    score = 0.0 if energies["VRUs"] or energies["vehicles"] else max(0.0, 1 - len(energies["objects"]) / 2)
    violations = tuple(
        violation_at(
            _COLLISIONS,
            rollout.time_us,
            sample,
            _describe(CollisionKind(kind), objects.kind[row]),
            track_id=_track_id(rollout, row),
            collision=CollisionKind(kind).name.lower(),
        )
        for sample, row, kind in faults
    )
    return Metric(_COLLISIONS, score, statistics, None, violations)


def _energy(rollout: Rollout, ego_track: EgoTrack, sample: int, row: int) -> float:
    """The ego's change of speed if two equal masses stuck together."""
    speed = math.hypot(*rollout.objects.velocity[row])
    turn = rollout.objects.heading[row] - rollout.ego[sample, HEADING]
    return math.hypot(ego_track.speed_mps[sample] - speed * math.cos(turn), speed * math.sin(turn)) / 2


def _describe(collision: CollisionKind, kind: int) -> str:
    if collision == CollisionKind.ACTIVE_LATERAL:
        return f"side-swiped {_a(kind)} while not in one lane"
    if collision == CollisionKind.STOPPED_TRACK and kind < FIRST_STATIC_KIND:
        return f"hit a stopped {_NOUNS[kind]}"
    return f"ran into {_a(kind)}"


def _a(kind: int) -> str:
    return f"{'an' if kind == ObjectKind.GENERIC_OBJECT else 'a'} {_NOUNS[kind]}"


def _track_id(rollout: Rollout, row: int) -> str:
    return str(rollout.track_ids[rollout.objects.track[row]])


def _ttc_metric(rollout: Rollout, ttc_s: np.ndarray, threat: np.ndarray) -> Metric:
    violations = {}
    for sample in np.flatnonzero(ttc_s <= _LEAST_TTC_S).tolist():
        track_id, kind = _track_id(rollout, threat[sample]), rollout.objects.kind[threat[sample]]
        if track_id not in violations:
            what = f"came within {ttc_s[sample]:.1f} s of hitting {_a(kind)}"
            violations[track_id] = violation_at(_TTC, rollout.time_us, sample, what, track_id=track_id)
    statistics = {"min_time_to_collision": float(ttc_s.min()), _TTC: not violations}
    return Metric(_TTC, float(not violations), statistics, ttc_s, tuple(violations.values()))
