"""The features of nuplan-devkit's vector model, with the quirks that its checkpoints were trained on."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from planner.devkit.lane_segments import STATUS_WIDTH, lane_segments, segment_links, segment_status
from planner.devkit.plan import devkit_plan
from planner.features.actors import local_poses, pairs_within, track_rows
from planner.features.batching import Sample
from planner.features.feature_set import FeatureSet, Hops, Sketch, Span
from planner.features.lanes import lane_relations
from planner.features.moment import Moment
from planner.scene.frames import moved_ahead, wrap
from planner.scene.lane_map import LaneMap
from planner.scene.lane_query import clipped_centerlines
from planner.scene.scene import HEADING, STEP_S, VX, VY, ObjectKind, Objects, Scene, Vehicle, X, Y
from planner.support.kernels import kernel, leaf
from planner.support.settings import option
from planner.support.validation import (
    Positive,
    PositiveInt,
    check_fields,
    require,
)

AGENT_WIDTH = 8
_VEHICLE = int(ObjectKind.VEHICLE)


class Vectors(NamedTuple):
    """A sample as the devkit holds it: float32, in the frame of the ego's rear axle."""

    ego: np.ndarray  # [frames, 3]: x, y, heading; the present is last
    agents: np.ndarray  # [agents, frames, 8]: x, y, heading, vx, vy, yaw rate, length, width
    segments: np.ndarray  # [segments, 2, 2]: start and end
    status: np.ndarray  # [segments, 6]: green, yellow, red, unknown; on route, off route
    links: np.ndarray  # int64 [2, links]: a segment and its successor
    target: np.ndarray  # [poses, 3]
    target_valid: np.ndarray  # bool [poses]


@dataclass(frozen=True, kw_only=True)
class DevkitFeatures(FeatureSet):
    """For model=lanegcn_devkit. docs/from-devkit.md gives the devkit's name for each setting."""

    name: ClassVar[str] = "devkit"
    is_compact: ClassVar[bool] = True
    usual_augmentation: ClassVar[str] = "devkit"
    metrics: ClassVar[tuple[str, ...]] = (
        *FeatureSet.metrics,
        "avg_displacement_error",
        "final_displacement_error",
        "avg_heading_error",
        "final_heading_error",
    )
    history_s: Span = option(1.5, "how far back the histories reach, before rounding to whole frames")
    history_poses: PositiveInt = option(4, "states in a history, besides the present one")
    future_s: Span = option(8.0, "how far ahead the target reaches")
    future_poses: PositiveInt = option(16, "poses in the target")
    lane_radius_m: Positive = option(50.0, "lanes are clipped to this distance")
    lane_hops: Hops = option(4, "lane segments are linked at each hop count up to this")
    lane_pair_m: Positive = option(30.0, "actors and lane segments this near exchange messages")
    actor_pair_m: Positive = option(20.0, "actors this near exchange messages")

    def __post_init__(self) -> None:
        check_fields(self, DevkitFeatures, "features.")
        for key, span_s, poses in (
            ("history", self.history_s, self.history_poses),
            ("future", self.future_s, self.future_poses),
        ):
            fits = span_s >= STEP_S and _stride(span_s, poses, STEP_S) > 0
            require(fits, f"features.{key}_poses", poses, f"too many for {span_s} s of {STEP_S} s steps")

    def offsets(self, step_s: float) -> tuple[np.ndarray, np.ndarray]:
        past = np.arange(-self.history_poses, 1) * _stride(self.history_s, self.history_poses, step_s)
        return past, np.arange(1, self.future_poses + 1) * _stride(self.future_s, self.future_poses, step_s)

    def object_rows(self, scene: Scene, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        in_history = np.isin(np.arange(len(scene)), past)
        return np.repeat(in_history, np.diff(scene.objects.offsets)) & (scene.objects.kind == _VEHICLE)

    def count_each(self, scene: Scene, lane_map: LaneMap, past: np.ndarray, future: np.ndarray) -> np.ndarray:
        each = (self.vectors(self.moment(scene, lane_map, frame)) for frame in past[:, -1].tolist())
        return np.array([(len(one.agents), len(one.segments)) for one in each], np.int32).reshape(-1, 2)

    def encode(self, moment: Moment) -> Sample:
        return self.graph(self.vectors(moment))

    def decode(self, history: Scene, poses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return devkit_plan(history, poses, self.pose_step_s)

    def sketch(self, sample: Sample) -> Sketch:
        """These features hold vehicles only, no futures of theirs, and not the ego's size."""
        histories, vehicle, status = sample["agent_history"].copy(), Vehicle(), sample["lane_status"] > 0
        histories[0, :, :3] = sample["ego_history"][0]
        poses, size = histories[:, -1, :3].copy(), histories[:, -1, 6:]
        poses[0], size[0] = moved_ahead(poses[0], vehicle.rear_axle_to_center_m), vehicle[:2]
        kind, past = np.full(len(poses), _VEHICLE), histories[..., :2]
        return Sketch(
            poses, size, kind, past, past[:, :0], sample["lane_position"], sample["lane_direction"], status
        )

    def vectors(self, moment: Moment) -> Vectors:
        scene, lane_map, present = moment.scene, moment.lane_map, moment.present
        origin, lanes, lights = scene.ego[present, :3].copy(), lane_map.lanes, scene.lights
        pieces = clipped_centerlines(lanes, origin[X], origin[Y], float(self.lane_radius_m))
        lit = slice(lights.offsets[present], lights.offsets[present + 1])
        route, light_lanes, colours = scene.route(present), lights.lane_id[lit], lights.status[lit]
        ego, agents = _histories(scene.objects, scene.ego, scene.time_us, moment.past)
        return Vectors(
            ego,
            agents,
            lane_segments(lanes, pieces, origin),
            segment_status(
                lanes, lane_map.blocks.id, pieces, route.copy(), light_lanes.copy(), colours.copy()
            ),
            segment_links(lanes, pieces),
            local_poses(scene.ego, moment.future, origin)[0],
            moment.future >= 0,
        )

    def graph(self, vectors: Vectors) -> Sample:
        """Where a sample has no agent or no lane, the devkit's network expects one made of zeros."""
        ego, agents, segments, status, links, target, target_valid = vectors
        counts = np.array([[len(agents), len(segments)]])
        if len(segments) == 0:
            segments, status = np.zeros((1, 2, 2), np.float32), np.zeros((1, STATUS_WIDTH), np.float32)
            links = np.zeros((2, 1), np.int64)
        histories = np.zeros((1 + max(len(agents), 1), len(ego), AGENT_WIDTH), np.float32)
        histories[1 : 1 + len(agents)] = agents
        actors, lanes = np.vstack([ego[-1, :2], histories[1:, -1, :2]]), (segments[:, 0] + segments[:, 1]) / 2
        successors = np.zeros((3, links.shape[1]), np.int64)
        successors[:2] = links
        edges, relation = lane_relations(len(lanes), successors, np.arange(1, self.lane_hops + 1))
        return {
            "ego_history": ego[None],
            "agent_history": histories,  # a row an actor; the ego's is blank
            "actor_position": actors,
            "lane_position": lanes,
            "lane_direction": segments[:, 1] - segments[:, 0],
            "lane_status": status,
            "lane_to_lane": edges,
            "lane_relation": relation,
            "lane_to_actor": _pairs(lanes, actors, self.lane_pair_m),
            "actor_to_actor": _pairs(actors, actors, self.actor_pair_m),
            "target": target[None],
            "target_valid": target_valid[None],
            "counts": counts,
        }


def _stride(span_s: float, poses: int, step_s: float) -> int:
    """The devkit counts frames, so 1.5 s of history is 1.4 s in a log and 1.6 s in simulation."""
    return (int(span_s / step_s) + 1) // poses


def _pairs(sources: np.ndarray, destinations: np.ndarray, radius_m: float) -> np.ndarray:
    # The devkit compares a float32 distance, which rounds down to the radius from half a step beyond it.
    limit_m = radius_m + float(np.spacing(np.float32(radius_m))) / 2
    return pairs_within(sources, destinations, np.full(len(destinations), limit_m))


@leaf
def _rounded(value: float) -> float:
    return np.float64(np.float32(value))


@leaf
def _write_pose(out: np.ndarray, x: float, y: float, heading: float, origin: tuple) -> None:
    """World values are rounded to float32 first, which puts northings on a grid of up to 0.5 m."""
    origin_x, origin_y, origin_heading, cos, sin = origin
    x, y, turn = _rounded(x) - origin_x, _rounded(y) - origin_y, _rounded(heading) - origin_heading
    out[0], out[1], out[2] = cos * x + sin * y, cos * y - sin * x, math.atan2(math.sin(turn), math.cos(turn))


@kernel
def _histories(
    objects: Objects, ego: np.ndarray, time_us: np.ndarray, past: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The ego's and the present vehicles'. A state that is missing repeats the next later one."""
    last, now = len(past) - 1, ego[past[-1]]
    cos, sin = math.cos(_rounded(now[HEADING])), math.sin(_rounded(now[HEADING]))
    origin = _rounded(now[X]), _rounded(now[Y]), _rounded(now[HEADING]), cos, sin
    own, oldest = np.empty((len(past), 3), np.float32), last
    for step in range(last, -1, -1):
        oldest = step if past[step] >= 0 else oldest
        state = ego[past[oldest]]
        _write_pose(own[step], state[X], state[Y], state[HEADING], origin)
    step_s = max(time_us[past[-1]] - time_us[past[oldest]], 1) / 1e6 / max(last - oldest, 1)

    first = stop = objects.offsets[past[-1]]
    while stop < objects.offsets[past[-1] + 1] and objects.kind[stop] == _VEHICLE:
        stop += 1
    found = track_rows(objects, np.arange(first, stop), past)
    agents = np.empty((stop - first, len(past), AGENT_WIDTH), np.float32)
    for agent in range(len(agents)):
        row, states = first + agent, agents[agent]
        for step in range(last, -1, -1):
            row, out = found[agent, step] if found[agent, step] >= 0 else row, states[step]
            _write_pose(out, objects.position[row, 0], objects.position[row, 1], objects.heading[row], origin)
            vx, vy = _rounded(objects.velocity[row, 0]), _rounded(objects.velocity[row, 1])
            if not math.isfinite(vx + vy):
                vx = vy = 0.0
            # The devkit takes the ego's body-frame velocity from the agent's world-frame one.
            vx, vy = vx - _rounded(now[VX]), vy - _rounded(now[VY])
            out[3], out[4] = cos * vx + sin * vy, cos * vy - sin * vx
            out[6], out[7] = objects.size[row, 0], objects.size[row, 1]
        _write_yaw_rates(states, step_s)
    return own, agents


@leaf
def _write_yaw_rates(states: np.ndarray, step_s: float) -> None:
    """The devkit leaves the first and the last as plain differences, not divided by the time."""
    before = 0.0
    for step in range(len(states) - 1):
        after = wrap(np.float64(states[step + 1, 2]) - states[step, 2])
        states[step, 5] = (before + after) / (2 * step_s) if step else after
        before = after
    states[-1, 5] = before
