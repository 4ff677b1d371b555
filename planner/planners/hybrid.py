"""A network's modes, PDM-Closed's proposals and a policy's plan, ranked by PDM's scorer."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal
from weakref import WeakKeyDictionary

import numpy as np

from planner.features.actors import track_numbers
from planner.planners.ml import MLPlanner
from planner.planners.pdm import Forecast, PDMClosedPlanner, Scores, emergency_brake, roll_out, score_rollouts
from planner.planners.pdm.scorer import TTC_STEPS, danger_times_s
from planner.planners.pdm.sketches import (
    Term,
    draw_candidates,
    draw_forecast,
    progress_term,
    proposal_names,
    shared_terms,
)
from planner.planners.policy import PolicyPlanner
from planner.planners.world_prediction import WorldPrediction, draw_modes, in_the_world
from planner.scene.scene import STEP_S, VX
from planner.simulation import Observation, Plan
from planner.support.validation import NonNegative, check, whole

_LIMITS_MPS2 = np.array([0.0, -1.0, -2.0, -3.5])  # the likeliest mode is also tried within these
_REACTION_S, _BRAKING_MPS2 = 1.5, 3.0  # candidates must be safe for as far as a stop with these takes
_LEAST_PACE = 0.3  # of the furthest safe proposal; it gets a network going that stands for no reason
_OVERSPEED_MPS = 2.23  # the mean overspeed that costs the whole of the official term
_TURNS_FROM_MPS = 1.0  # a slower object's forecast says little about its heading


class HybridPlanner(MLPlanner):
    """Drives the network's modes and PDM-Closed's proposals on a copy of the controller, and takes the best.

    A candidate's value is a quick version of the official score, plus `trust` times its probability. With
    `network_forecasts`, others move as the network expects and not at constant velocity. `policy` is a
    checkpoint of `planner reinforce`, whose plan is one more candidate and gains `policy_trust` times
    its share of the expected progress. Whatever its value, a candidate must also be safe if the others keep
    their velocity. A network that draws noise gives at least `samples` candidates.
    """

    self_contained = _can_be_served = True

    def __init__(
        self,
        checkpoint: Path | None = None,
        device: Literal["auto", "cpu", "cuda"] = "auto",
        plugins: tuple[str, ...] = (),
        features: Mapping[str, Any] | None = None,
        trust: float = 0.1,
        network_forecasts: bool = True,
        *,
        policy: Path | None = None,
        policy_trust: float = 1.0,
        samples: int = 16,
        model: Mapping[str, Any] | None = None,
        accept_changed_code: bool = False,
    ) -> None:
        check(NonNegative, "planner.policy_trust", policy_trust)
        check(NonNegative, "planner.trust", trust)
        check(Annotated[int, whole(1, 4096)], "planner.samples", samples)
        super().__init__(
            checkpoint, device, plugins, features, model=model, accept_changed_code=accept_changed_code
        )
        self.trust, self.network_forecasts, self.samples = trust, network_forecasts, samples
        self.policy = PolicyPlanner(policy, accept_changed_code=accept_changed_code) if policy else None
        self.policy_trust = policy_trust
        self._plans_briefly = bool(policy)
        self._pdm: WeakKeyDictionary[Hashable, PDMClosedPlanner] = WeakKeyDictionary()

    def plan_batch(self, observations: Sequence[Observation]) -> list[Plan]:
        expected = in_the_world(observations, *self.predict_many(observations, self.samples))
        advised = self.policy.plan_batch(observations) if self.policy else []
        plans = []
        for index, (observation, prediction) in enumerate(zip(observations, expected, strict=True)):
            own = prediction if self.network_forecasts else prediction._replace(agents=None)
            plans.append(self._choose(observation, own) or advised[index])
        return plans

    def _choose(self, observation: Observation, prediction: WorldPrediction) -> Plan | None:
        """None if the policy's plan is best."""
        if observation.key not in self._pdm:
            self._pdm[observation.key] = PDMClosedPlanner()
        pdm = self._pdm[observation.key]
        ego, vehicle, steps = observation.ego, observation.vehicle, pdm.proposal_steps + 1
        if not all(part is None or np.isfinite(part).all() for part in prediction):
            observation.note("the network's output was not finite, so PDM-Closed drove")
            if self.policy:
                self.policy.overruled(observation)
            return Plan.from_poses(pdm.decide(observation).poses, observation.time_us, STEP_S)
        forecast = steady = pdm.forecast(observation)
        if prediction.agents is not None:
            tracks = track_numbers(
                observation.history.track_ids, observation.objects.track[pdm.forecast_rows]
            )
            objects, agents = np.nonzero(
                (tracks[:, None] == prediction.tracks) & ~forecast.is_static[:, None]
            )
            scored = steady._replace(poses=steady.poses[:, : steps + TTC_STEPS])
            forecast = _with_paths(scored, objects, prediction.agents[agents], self.step_s)
        proposals = pdm.propose(observation, steady)
        likeliest = int(prediction.probs.argmax())
        times_s = STEP_S * np.arange(round(self.features.future_s / STEP_S) + 1)
        slower = _slower_times(prediction.modes[likeliest], self.step_s, ego[VX], times_s)
        modes = _at_times(prediction.modes, self.step_s, times_s[None])
        slowed = _at_times(prediction.modes[[likeliest] * len(slower)], self.step_s, slower)
        advised = [self.policy.outlook(observation, len(times_s))[None]] if self.policy else []
        own = np.concatenate([modes, slowed, *advised])

        held = own[:, np.minimum(np.arange(steps), own.shape[1] - 1)]
        rollouts = roll_out(np.concatenate([held, proposals.poses]), ego, vehicle)
        scores = score_rollouts(rollouts, observation, pdm.course, forecast, pdm.map_radius)
        value, progress, lawful = _value(
            scores, rollouts, likeliest, len(own), pdm.course.speed_limit_mps(observation)
        )
        bonus = np.zeros(len(value))
        bonus[: len(modes)] = self.trust * prediction.probs / prediction.probs[likeliest]
        if self.policy:  # the full trust outweighs progress, and so would keep a policy that stands
            bonus[len(own) - 1] = self.policy_trust * progress[len(own) - 1]
        stop_s = _REACTION_S + abs(ego[VX]) / (2 * _BRAKING_MPS2)
        near = rollouts[:, : round(stop_s / STEP_S) + 1]
        world = observation, pdm.course, steady, pdm.map_radius
        strays = np.flatnonzero((bonus > 0) & (scores.drivable_area == 0))
        if len(strays):  # no bonus for a candidate that is about to leave the road
            bonus[strays] *= score_rollouts(near[strays], *world).drivable_area
        value += bonus
        danger_s = danger_times_s(near, *world)
        best = _best(value, danger_s, scores.progress_m)
        poses = emergency_brake(ego, vehicle, min(scores.collision_time_s[best], danger_s[best]))
        if observation.draw:
            names = [f"mode {n}, {prob:.0%}" for n, prob in enumerate(prediction.probs.tolist())]
            names += [f"mode {likeliest}, {limit:g} m/s²" for limit in _LIMITS_MPS2]
            names += ["policy"] * len(advised) + proposal_names(proposals, pdm.lateral_offsets)
            terms = _terms(scores, best, progress, lawful, bonus, danger_s)
            draw_modes(observation, prediction, drives_likeliest=False)
            draw_forecast(observation, forecast, pdm.proposal_steps)
            draw_candidates(observation, "candidates", rollouts, names, value, best, terms, poses is not None)
        if self.policy and best == len(own) - 1 and poses is None:
            return None
        if self.policy:
            self.policy.overruled(observation)
        if poses is None:
            proposal = best - len(own)
            poses = own[best] if proposal < 0 else pdm.extend(observation, steady, proposals, proposal)
        return Plan.from_poses(poses, observation.time_us, STEP_S)


def _best(value: np.ndarray, danger_s: np.ndarray, progress_m: np.ndarray) -> int:
    """The most valuable safe candidate. With none, the slowest of those that stay safe the longest."""
    safest = np.flatnonzero(danger_s == danger_s.max())
    merit = value if np.isinf(danger_s.max()) else -progress_m
    return int(safest[merit[safest].argmax()])


def _slower_times(mode: np.ndarray, step_s: float, speed_mps: float, times_s: np.ndarray) -> np.ndarray:
    """[limits, times]: the mode's own time at the place that a car reaches on its path within each limit."""
    knots_s = step_s * np.arange(len(mode))
    arcs_m = np.cumsum([0, *np.hypot(*np.diff(mode[:, :2], axis=0).T) + 1e-6])  # rising, to be inverted
    fastest_mps = np.maximum(speed_mps + _LIMITS_MPS2[:, None] * (times_s[1:] - STEP_S / 2), 0)
    moves_m = np.minimum(np.diff(np.interp(times_s, knots_s, arcs_m)), fastest_mps * STEP_S)
    return np.interp(np.pad(moves_m.cumsum(axis=1), ((0, 0), (1, 0))), arcs_m, knots_s)


def _value(
    scores: Scores, rollouts: np.ndarray, likeliest: int, first_proposal: int, limit_mps: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With its terms for progress and speed. Faults are subtracted, so that candidates still rank when all have one."""
    # The official progress is measured against the expert's, for which the likeliest mode stands in.
    safe_m = (scores.progress_m * scores.no_collision * scores.time_to_collision)[first_proposal:].max()
    expected_m = max(scores.progress_m[likeliest], _LEAST_PACE * safe_m, 2)
    progress = np.minimum(np.maximum(scores.progress_m, 2) / expected_m, 1)
    overspeed = np.maximum(rollouts[..., VX] - (limit_mps or np.inf), 0).mean(axis=1)
    lawful = np.maximum(1 - overspeed / _OVERSPEED_MPS, 0)
    weighted = (5 * progress + 5 * scores.time_to_collision + 4 * lawful + 2 * scores.comfort) / 16
    off_road = 2 - scores.drivable_area - scores.driving_direction
    return weighted - 2 * (1 - scores.no_collision) * _soon(scores) - 0.3 * off_road, progress, lawful


def _soon(scores: Scores) -> np.ndarray:
    """A far collision rests on a less certain forecast."""
    return 1 / (1 + scores.collision_time_s / 2)


def _terms(
    scores: Scores,
    best: int,
    progress: np.ndarray,
    lawful: np.ndarray,
    bonus: np.ndarray,
    danger_s: np.ndarray,
) -> list[Term]:
    """What `_best` and `_value` go by, for the player to say why a candidate lost."""
    unsafe = Term(-1e6 * (danger_s < danger_s[best]), "unsafe in {:.1f} s", danger_s)
    if np.isfinite(danger_s[best]):
        return [unsafe, Term(-scores.progress_m, "faster, and none is safe")]
    return [
        unsafe,
        *shared_terms(scores, (2 * _soon(scores), 0.3, 0.3, 5 / 16, 2 / 16)),
        progress_term(scores, best, 5 / 16 * progress),
        Term(4 / 16 * lawful, "over the speed limit"),
        Term(bonus, "less trusted"),
    ]


def _at_times(tracks: np.ndarray, step_s: float, times_s: np.ndarray) -> np.ndarray:
    """Interpolates [tracks, poses, columns], `step_s` apart, at [tracks or 1, times]. A third column is an angle."""
    if tracks.shape[2] > 2:
        tracks = np.dstack([tracks[..., :2], np.unwrap(tracks[..., 2], axis=1)])
    place = np.minimum(times_s / step_s, tracks.shape[1] - 1)
    before, rows = np.minimum(place.astype(int), tracks.shape[1] - 2), np.arange(len(tracks))[:, None]
    share = (place - before)[..., None]
    return (1 - share) * tracks[rows, before] + share * tracks[rows, before + 1]


def _with_paths(forecast: Forecast, objects: np.ndarray, paths: np.ndarray, step_s: float) -> Forecast:
    """The forecast with some of its objects moving along the network's paths."""
    xy = _at_times(paths, step_s, STEP_S * np.arange(forecast.poses.shape[1])[None])
    moves = np.diff(xy, axis=1, prepend=xy[:, :1])
    heading = np.arctan2(moves[..., 1], moves[..., 0])
    heading[:, 0] = np.arctan2(forecast.poses[objects, 0, 3], forecast.poses[objects, 0, 2])
    fast = np.hypot(moves[..., 0], moves[..., 1]) > _TURNS_FROM_MPS * STEP_S
    last_fast = np.maximum.accumulate(np.where(fast, np.arange(fast.shape[1]), 0), axis=1)
    return forecast.with_poses(objects, np.dstack([xy, np.take_along_axis(heading, last_fast, axis=1)]))
