"""What the environment needs of a scenario beside the simulator's data: each vehicle's reference line and expert."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from planner.envs.expert import expert_along
from planner.envs.reference_line import reference_line
from planner.scene.ragged import offsets_of
from planner.scoring.closed_loop import MetricData
from planner.scoring.rules import RuleData
from planner.simulation import Episode, Traffic
from planner.simulation.agents import EGO, agents_of
from planner.simulation.scenario_data import ScenarioData
from planner.simulation.state import Size
from planner.support.errors import InputError

LINE, CHAIN, PATH = range(3)


class TaskData(NamedTuple):
    """For each agent that a slot may drive. It is never written to."""

    offsets: np.ndarray  # [agents + 1, 3]: of its rows in `lines`, and in the course's chain and path
    lines: np.ndarray  # the reference lines, end to end
    experts: np.ndarray  # [agents, frames from the start, 3]; see `expert_along`
    expert_m: np.ndarray  # [agents]
    metric_data: MetricData  # the ego's, but with the courses of all
    rules: RuleData
    tracks: int


class Preparation(NamedTuple):
    """How an environment's scenarios are driven."""

    traffics: Sequence[Traffic | bool]  # one for each mode, as for ScenarioData
    replayed: float  # the mean share of the vehicles that no slot may drive
    seeks_goals: bool  # whether reference lines head for their goal's lane


class PreparedScenario(NamedTuple):
    task: TaskData
    modes: list[ScenarioData]

    @classmethod
    def of(cls, episode: Episode, preparation: Preparation) -> "PreparedScenario":
        traffics, episode = preparation.traffics, _with_replayed(episode, preparation.replayed)
        scene, lane_map, start = episode.scene, episode.lane_map, episode.start
        if episode.steps < 2:
            raise InputError(
                f"scenario {episode.scenario.token}: too short to drive, with {episode.steps} step."
            )
        agents = agents_of(episode, "vehicles" if True in traffics else "ego", Counter())
        step_s = float(scene.time_us[-2] - scene.time_us[start]) / (episode.steps - 1) / 1e6
        lines, experts, metrics = [], np.zeros((len(agents), len(scene) - start, 3)), []
        for index, agent in enumerate(agents):
            first, stop = agent.frames.start, agent.frames.stop
            expert = np.array(episode.expert.states if index == EGO else agent.logged[first:])
            goal = agent.routes.goal[0] if preparation.seeks_goals else None
            lines.append(reference_line(lane_map, agent.routes.block_ids.row(0), agent.logged[first], goal))
            experts[index, first - start :] = expert_along(lines[-1], expert)
            metrics.append(
                MetricData.of(lane_map, expert[: stop - first], agent.vehicle, episode.steps, step_s)
            )

        parts = lines, [one.course.chain for one in metrics], [one.course.path for one in metrics]
        course = metrics[EGO].course._replace(
            chain=np.concatenate(parts[CHAIN]), path=np.concatenate(parts[PATH])
        )
        task = TaskData(
            np.column_stack([offsets_of(list(map(len, part))) for part in parts]),
            np.concatenate(lines),
            experts,
            np.array([one.expert_m for one in metrics]),
            metrics[EGO]._replace(course=course),
            RuleData.of(lane_map, scene.lights),
            len(scene.track_ids),
        )
        return cls(task, [ScenarioData.of(episode, agents, traffic, Counter()) for traffic in traffics])

    @property
    def size(self) -> Size:
        return Size.around(Size.of(data, self.task.tracks) for data in self.modes)


def _with_replayed(episode: Episode, mean_share: float) -> Episode:
    """Its own share is drawn. The fast are likelier to be chosen, so that slots meet traffic that does not give way."""
    objects, track_ids = episode.scene.objects, episode.scene.track_ids
    if not (mean_share and len(objects.track)):
        return episode
    random, count = np.random.default_rng(list(episode.scenario.token.encode())), len(track_ids)
    share = mean_share + random.uniform(-1, 1) * min(mean_share, 1 - mean_share)
    speeds = np.nan_to_num(np.hypot(*objects.velocity.T))
    mean_mps = np.bincount(objects.track, speeds, count) / np.maximum(
        np.bincount(objects.track, minlength=count), 1
    )
    rank = (mean_mps / (mean_mps.max() + 1) + random.random(count)).argsort().argsort()
    return replace(episode, added=(*episode.added, *track_ids[rank >= (1 - share) * count].tolist()))
