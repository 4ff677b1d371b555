"""The states that a model visits as it drives, and the reward of a plan from one of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from planner.scene.frames import to_world
from planner.scoring.closed_loop import METRICS, MOVING, PROGRESS, SPEED, WEIGHTS
from planner.scoring.result import ScenarioScore
from planner.scoring.rollout import Mode
from planner.scoring.score import score_rollout
from planner.scoring.weights import weighted_score
from planner.simulation import Episode, Observation, Plan, Simulation
from planner.simulation.plan_scores import TRACKED_STEPS, PlanScorer

REPLAN_STEPS = 5

_LEAST_STEPS = 10  # that must be left of a scenario, for a plan to make a difference
_LEAST_PROGRESS_M = 10.0  # keeps a scenario spent in a queue from outweighing the others


class VisitedState(NamedTuple):
    observation: Observation
    scorer: PlanScorer  # among the traffic as it turned out
    progress_m: float  # so far

    def rewards(self, plans: np.ndarray, step_s: float, progress_weight: float) -> np.ndarray:
        """For [plans, poses, 3] in the ego's frame, what each would leave of the scenario's score.

        A fault costs the whole scenario. Slowness and speeding cost by the share of it that they last.
        """
        step, ego, expert_m = self.observation.step, self.observation.ego, self.scorer.expert_m
        scores, progress_m = self.scorer.score(step, ego, to_world(plans, ego[:3]), round(step_s * 1e6))
        last = len(expert_m) - 2
        end = min(step + TRACKED_STEPS, last)
        behind_before_m = max(expert_m[step] - self.progress_m, 0)
        behind_after_m = np.maximum(expert_m[end] - self.progress_m - progress_m, 0)
        lost = progress_weight * (behind_after_m - behind_before_m) / max(expert_m[-1], _LEAST_PROGRESS_M)
        scores[:, PROGRESS], scores[:, MOVING] = 1 - lost.clip(-1, 1.5), 1.0
        scores[:, SPEED] = 1 - progress_weight * (1 - scores[:, SPEED]) * (end - step) / last
        return np.array([weighted_score(own, WEIGHTS) for own in scores])


def visit(
    plan_batch: Callable[[Sequence[Observation]], list[Plan]], episodes: Sequence[Episode], mode: Mode
) -> tuple[list[VisitedState], list[ScenarioScore | Exception]]:
    """Drives some episodes, planning every REPLAN_STEPS. Gives the states at which it planned, and the outcomes."""
    simulation = Simulation(episodes, mode, draw=False)
    seen: list[list[Observation]] = [[] for _ in episodes]
    observations = simulation.reset()
    while observations:
        if observations[0].step % REPLAN_STEPS == 0:
            plans = dict(zip(simulation.running, plan_batch(observations), strict=True))
            for index, observation in zip(simulation.running, observations, strict=True):
                seen[index].append(observation)
        observations = simulation.step([plans[index] for index in simulation.running])

    states, outcomes = [], list[ScenarioScore | Exception]()
    for episode, observations, rollout in zip(episodes, seen, simulation.results(), strict=True):
        if isinstance(rollout, Exception):
            outcomes.append(rollout)
            continue
        outcomes.append(score := score_rollout(rollout))
        steps_m = score.metrics[METRICS[PROGRESS]].series
        progress_m = np.zeros(len(rollout)) if steps_m is None else steps_m.cumsum()
        scorer = PlanScorer(episode, rollout.objects)
        states += [
            VisitedState(observation, scorer, progress_m[observation.step])
            for observation in observations
            if observation.step < max(episode.steps - _LEAST_STEPS, 1)
        ]
    return states, outcomes
