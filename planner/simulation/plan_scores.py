"""Scores many candidate plans at once: each is tracked by the official controller, and gets the official metrics."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from planner.scene.boxes import ego_box
from planner.scene.frames import moved_ahead
from planner.scene.scene import EGO_COLUMNS, HEADING, STATE_COLUMNS, STEP_US, VX, Objects, X, Y
from planner.scoring.closed_loop import METRICS, MetricData, MetricState, reset_metrics, update_metrics
from planner.scoring.collisions import TOO_CLOSE_STEPS
from planner.scoring.comfort import comfort_filters
from planner.scoring.corners import SET_SIZE
from planner.scoring.lanes import follow_centers
from planner.scoring.progress import progress_step
from planner.simulation.controller import LQR, REFERENCE_SIZE, Fit, fit_for, fit_plan, track, write_reference
from planner.simulation.episode import Episode
from planner.support.errors import InputError
from planner.support.kernels import any_int, inner, leaf
from planner.support.validation import NonNegativeInt, check, require

TRACKED_STEPS = 40
POSE_STEP_US = 500_000

_LEAST_POSES = TRACKED_STEPS * STEP_US // POSE_STEP_US
_MOST_POSES = 100
_FAR_M = 100.0
_MOVING_MPS = 1.0

_scorers = WeakKeyDictionary[Episode, "PlanScorer"]()


def score_plans(
    episode: Episode, plans: ArrayLike, step: int = 0, *, ego: ArrayLike | None = None
) -> dict[str, np.ndarray]:
    """Tracks each plan for 4 s among the logged agents, or until the scenario ends, and scores that drive.

    `plans` are [plans, poses, 3]: the rear axle's x, y and heading in the world, from 0.5 s after `step`, 0.5 s
    apart. The ego starts as the episode has it at that step, or in the state `ego`, such as `observation.ego`.

    Returns a value for each plan under the name of each official metric, `score` and `progress_m`.
    """
    require(isinstance(episode, Episode), "episode", type(episode).__name__, "must be one of load_episodes")
    check(NonNegativeInt, "step", step)
    require(step < episode.steps - 1, "step", step, f"must be under {episode.steps - 1} in this scenario")
    start = _checked_ego(episode.scene.ego[episode.start + step] if ego is None else ego)
    poses = _checked_plans(plans, start)
    if (scorer := _scorers.get(episode)) is None:
        scorer = _scorers[episode] = PlanScorer(episode)
    scores, progress_m = scorer.score(step, start, poses, POSE_STEP_US)
    if len(lost := np.flatnonzero(np.isnan(progress_m))):
        raise InputError(f"plans: the numbers of plan {lost[0]} are too large to track.")
    return dict(zip(METRICS, scores.T.copy(), strict=True)) | {"progress_m": progress_m}


def _numbers(key: str, given: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(given, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{key}: must be an array of numbers ({error}).") from error
    if not np.isfinite(array).all():
        raise InputError(f"{key}: holds NaN or infinity.")
    return array


def _checked_ego(ego: ArrayLike) -> np.ndarray:
    state = _numbers("ego", ego)
    if state.shape not in ((STATE_COLUMNS,), (EGO_COLUMNS,)):
        raise InputError(
            f"ego: must have the shape [{STATE_COLUMNS}] or [{EGO_COLUMNS}], not {list(state.shape)}."
        )
    return np.append(state, np.zeros(EGO_COLUMNS - len(state)))


def _checked_plans(plans: ArrayLike, ego: np.ndarray) -> np.ndarray:
    poses = _numbers("plans", plans)
    if poses.ndim != 3 or poses.shape[2] != 3 or not _LEAST_POSES <= poses.shape[1] <= _MOST_POSES:
        raise InputError(
            f"plans: must have the shape [plans, {_LEAST_POSES} to {_MOST_POSES} poses, 3], not {list(poses.shape)}."
        )
    first_m, second_m = np.hypot(*(poses[:, :2, :2] - ego[:2]).T)
    if len(poses) and first_m.min() > _FAR_M:
        raise InputError(
            f"plans: all start over {_FAR_M:g} m from the ego. Put them in the world by to_world."
        )
    if len(poses) and ego[VX] > _MOVING_MPS and not first_m.any() and second_m.any():
        raise InputError(
            "plans: all start where the ego is now. Their first pose must be the one after 0.5 s."
        )
    return poses


class _Drive(NamedTuple):
    """Room to track and score one plan at a time."""

    plan_us: np.ndarray
    plan: np.ndarray
    fit: Fit
    reference: np.ndarray
    states: np.ndarray
    centers: np.ndarray
    driven: np.ndarray
    running: MetricState


class PlanScorer:
    """Scores plans in one episode, among its log's `objects` or those that a simulation had, a frame for each step."""

    def __init__(self, episode: Episode, objects: Objects | None = None) -> None:
        scene = episode.scene
        objects = objects or scene.objects._replace(offsets=scene.objects.offsets[episode.start :])
        # One array type, so that the kernel is compiled once.
        self._time_us, *columns = (
            np.require(array, requirements=("C", "W"))
            for array in (scene.time_us[episode.start : -1], *objects)
        )
        self._objects, self._tracks = Objects(*columns), len(scene.track_ids)
        self._data = MetricData.of(episode.lane_map, episode.expert.states, scene.vehicle, 1, scene.step_s)
        self._expert = moved_ahead(episode.expert.states, scene.vehicle.rear_axle_to_center_m)
        self.expert_m = self._data.course.steps_m(self._expert).cumsum()  # its progress up to each step

    def score(
        self, step: int, ego: np.ndarray, plans: np.ndarray, pose_step_us: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """[plans, METRICS], and each plan's progress, which is NaN if it cannot be tracked."""
        time_us, poses = self._time_us[step : step + TRACKED_STEPS + 1], plans.shape[1]
        samples = len(time_us)
        data = self._data._replace(
            filters=comfort_filters(samples),
            step_s=float(time_us[-1] - time_us[0]) / (samples - 1) / 1e6,
            expert_m=float(self.expert_m[step + samples - 1] - self.expert_m[step]),
        )
        drive = _Drive(
            time_us[0] + pose_step_us * np.arange(poses + 1),
            np.empty((poses + 1, HEADING + 1)),
            fit_for(poses * pose_step_us // STEP_US),
            np.empty(REFERENCE_SIZE),
            np.empty((samples, EGO_COLUMNS)),
            np.empty((samples, HEADING + 1)),
            np.zeros((samples, SET_SIZE), np.int32),
            MetricState.empty(samples, self._tracks),
        )
        drive.states[0], drive.plan[0] = ego, ego[: HEADING + 1]
        # Progress is a sum of steps along the expert's lanes, so it has to be led to where the ego stands.
        center = moved_ahead(ego, data.vehicle.rear_axle_to_center_m)
        nearest = np.linalg.norm(self._expert[:, :2] - center[:2], axis=1).argmin()
        way_here = np.vstack([self._expert[: nearest + 1], center])
        objects = self._objects._replace(offsets=self._objects.offsets[step:])
        scores, progress_m = np.zeros((len(plans), len(METRICS))), np.empty(len(plans))
        plans = np.require(plans, np.float64, ("C", "W"))
        _score(data, objects, time_us, way_here, plans, LQR(), drive, scores, progress_m)
        return scores, progress_m


@leaf
def _score(
    data: MetricData,
    objects: Objects,
    time_us: np.ndarray,
    way_here: np.ndarray,
    plans: np.ndarray,
    gains: LQR,
    drive: _Drive,
    scores: np.ndarray,
    progress_m: np.ndarray,
) -> None:
    link, on_link_m = any_int(-1), 0.0
    for center in way_here:
        _, link, on_link_m = progress_step(data.course, link, on_link_m, center[X], center[Y])
    totals: Any = drive.running.totals[0]
    for index, plan in enumerate(plans):
        if not _track(plan, time_us, gains, data.vehicle.wheelbase_m, drive):
            progress_m[index] = np.nan
            continue
        reset_metrics(drive.running, any_int(-1), scores[index])
        totals.link, totals.on_link_m = link, on_link_m
        _measure(data, objects, drive, scores[index])
        progress_m[index] = totals.progress_m


@inner
def _track(plan: np.ndarray, time_us: np.ndarray, gains: LQR, wheelbase_m: float, drive: _Drive) -> bool:
    for pose in range(len(plan)):
        for column in range(HEADING + 1):
            drive.plan[pose + 1, column] = plan[pose, column]
    fit_plan(drive.plan_us, drive.plan, time_us[0], gains, drive.fit)
    for step in range(len(time_us) - 1):
        write_reference(drive.plan_us, drive.plan, time_us[0], drive.fit, time_us[step], drive.reference)
        step_s = (time_us[step + 1] - time_us[step]) * 1e-6
        if not track(drive.states[step], drive.reference, gains, step_s, wheelbase_m, drive.states[step + 1]):
            return False
    return True


@inner
def _measure(data: MetricData, objects: Objects, drive: _Drive, scores: np.ndarray) -> None:
    for state, center in zip(drive.states, drive.centers):  # noqa: B905
        box = ego_box(state, data.vehicle)
        center[X], center[Y], center[HEADING] = box.x, box.y, state[HEADING]
    drive.driven[-1, 0] = 0
    follow_centers(data.graph, data.areas, data.course.centerlines[0], drive.centers, drive.driven)
    for sample, state in enumerate(drive.states):
        box, driven, ttc_steps = ego_box(state, data.vehicle), drive.driven[sample], any_int(TOO_CLOSE_STEPS)
        update_metrics(data, drive.running, sample, state, box, driven, objects, sample, ttc_steps, scores)
