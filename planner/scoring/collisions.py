"""At-fault collisions and time to collision."""

import math
from typing import NamedTuple

import numpy as np

from planner.scene.boxes import Box, box_at, boxes_touch, slid
from planner.scene.scene import FIRST_STATIC_KIND, HEADING, VX, VY, ObjectKind, Objects
from planner.scoring.contacts import (
    TTC_STOPPED_MPS,
    CollisionKind,
    collision_kind,
    is_ahead,
    is_at_fault,
    is_behind,
)
from planner.scoring.result import Metric, violation_at
from planner.scoring.rollout import Rollout
from planner.support.kernels import leaf

_COLLISIONS, _TTC = "no_ego_at_fault_collisions", "time_to_collision_within_bound"
LEAST_TTC_S = 0.95
_TTC_STEP_S = 0.1
_NOUNS = ("vehicle", "pedestrian", "cyclist", "traffic cone", "barrier", "construction sign", "object")
_GROUPS = {
    "VRUs": (ObjectKind.PEDESTRIAN, ObjectKind.BICYCLE),
    "vehicles": (ObjectKind.VEHICLE,),
    "objects": tuple(ObjectKind)[FIRST_STATIC_KIND:],
}
# How far the time to collision looks: for its series, and for its score alone.
TTC_STEPS, TOO_CLOSE_STEPS = 29, int(LEAST_TTC_S / _TTC_STEP_S)
CONTACT_COLUMNS = 4
_FRAME, _ROW, _KIND, _HALVES_LOST = range(CONTACT_COLUMNS)  # of a track's first contact


class Ego(NamedTuple):
    box: Box
    rear_axle_to_center_m: float
    speed_mps: float
    in_one_lane: bool
    exposed: bool  # astride lanes or in an intersection, where objects at its sides count too


def collisions(rollout: Rollout, contacts: np.ndarray, score: float) -> Metric:
    objects = rollout.objects
    faults = sorted(contacts[contacts[:, _HALVES_LOST] > 0, :_HALVES_LOST].tolist())
    hits = [(objects.kind[row], _energy(rollout, sample, row)) for sample, row, _ in faults]
    energies = {group: [energy for kind, energy in hits if kind in kinds] for group, kinds in _GROUPS.items()}
    statistics: dict[str, float] = {_COLLISIONS: not faults, "number_of_all_at_fault_collisions": len(faults)}
    statistics |= {f"number_of_at_fault_collisions_with_{group}": len(hit) for group, hit in energies.items()}
    for group, hit in energies.items():
        summary = {"max": max(hit), "min": min(hit), "mean": sum(hit) / len(hit)} if hit else {}
        for name, value in summary.items():
            statistics[f"{name}_collision_energy_with_{group}"] = value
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


def blame_for_pedestrians(rollout: Rollout, contacts: np.ndarray) -> float:
    """A fast bumper passes a pedestrian between two samples, which officially is a blameless contact at the side.

    Makes those contacts faults, and gives the new score.
    """
    for contact in contacts:
        is_lateral = contact[_FRAME] >= 0 and contact[_KIND] == CollisionKind.ACTIVE_LATERAL
        if is_lateral and rollout.objects.kind[contact[_ROW]] == ObjectKind.PEDESTRIAN:
            contact[_KIND], contact[_HALVES_LOST] = CollisionKind.ACTIVE_FRONT, 2
    return collision_score(contacts)


@leaf
def reset_contacts(contacts: np.ndarray, own_track: int) -> None:
    """`contacts` have a row for each track, and a last one for the track -1. A vehicle never meets its own box."""
    for contact in contacts:
        contact[_FRAME], contact[_HALVES_LOST] = -1, 0
    contacts[own_track, _FRAME] = 0


@leaf
def scan_frame(ego: Ego, objects: Objects, frame: int, contacts: np.ndarray, steps: int) -> tuple[float, int]:
    """Notes new contacts. Returns the time to collision within some steps, and the row that sets it.

    That time is 0 only for a collision that is the ego's fault.
    """
    box, axle_m, least_s, threat = ego.box, ego.rear_axle_to_center_m, math.inf, -1
    for row in range(objects.offsets[frame], objects.offsets[frame + 1]):
        track, x, y = objects.track[row], objects.position[row, 0], objects.position[row, 1]
        length, width = objects.size[row, 0], objects.size[row, 1]
        speed = math.sqrt(objects.velocity[row, 0] ** 2 + objects.velocity[row, 1] ** 2)
        reach = box.half_length + box.half_width + (length + width) / 2
        reach += (ego.speed_mps + speed) * steps * _TTC_STEP_S
        if (x - box.x) ** 2 + (y - box.y) ** 2 > reach * reach or contacts[track, _FRAME] >= 0:
            continue
        other = box_at(x, y, objects.heading[row], length, width)
        time_s = math.inf
        if boxes_touch(box, other):
            kind = collision_kind(box, axle_m, ego.speed_mps, other, speed)
            contacts[track, _FRAME], contacts[track, _ROW], contacts[track, _KIND] = frame, row, kind
            if is_at_fault(kind, ego.in_one_lane):
                contacts[track, _HALVES_LOST] = 1 if objects.kind[row] >= FIRST_STATIC_KIND else 2
                time_s = 0.0
        elif ego.speed_mps > TTC_STOPPED_MPS and (
            is_ahead(box, axle_m, x, y) or (ego.exposed and not is_behind(box, axle_m, x, y))
        ):
            time_s = time_to_touch(box, ego.speed_mps, other, speed, steps)
        if time_s < least_s:
            least_s, threat = time_s, row
    return least_s, threat


@leaf
def time_to_touch(ego: Box, ego_speed_mps: float, other: Box, other_speed_mps: float, steps: int) -> float:
    for step in range(1, steps + 1):
        time_s = step * _TTC_STEP_S
        if boxes_touch(slid(ego, ego_speed_mps * time_s), slid(other, other_speed_mps * time_s)):
            return time_s
    return math.inf


@leaf
def blameless_contacts(contacts: np.ndarray, since: int) -> int:
    """Those after a frame that were not the ego's fault."""
    count = 0
    for contact in contacts:
        count += contact[_FRAME] > since and not contact[_HALVES_LOST]
    return count


@leaf
def collision_score(contacts: np.ndarray) -> float:
    """A fault with a road user costs all of it, and one with a static object half."""
    score = 1.0
    for contact in contacts:
        score -= contact[_HALVES_LOST] / 2
    return max(score, 0.0)


def _energy(rollout: Rollout, sample: int, row: int) -> float:
    """The ego's change of speed if two equal masses stuck together."""
    speed = math.hypot(*rollout.objects.velocity[row])
    turn = rollout.objects.heading[row] - rollout.ego[sample, HEADING]
    ego_speed = math.hypot(rollout.ego[sample, VX], rollout.ego[sample, VY])
    return math.hypot(ego_speed - speed * math.cos(turn), speed * math.sin(turn)) / 2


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


def time_to_collision(rollout: Rollout, ttc_s: np.ndarray, threat: np.ndarray, score: float) -> Metric:
    violations = {}
    for sample in np.flatnonzero(ttc_s <= LEAST_TTC_S).tolist():
        track_id, kind = _track_id(rollout, threat[sample]), rollout.objects.kind[threat[sample]]
        if track_id not in violations:
            what = f"came within {ttc_s[sample]:.1f} s of hitting {_a(kind)}"
            violations[track_id] = violation_at(_TTC, rollout.time_us, sample, what, track_id=track_id)
    statistics = {"min_time_to_collision": float(ttc_s.min()), _TTC: not violations}
    return Metric(_TTC, score, statistics, ttc_s, tuple(violations.values()))
