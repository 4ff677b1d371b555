"""What the environment needs of a scenario beside the simulator's data: each vehicle's reference line and expert."""

from collections import Counter
from collections.abc import Sequence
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


class PreparedScenario(NamedTuple):
    task: TaskData
    modes: list[ScenarioData]

    @classmethod
    def of(cls, episode: Episode, traffics: Sequence[Traffic | bool]) -> "PreparedScenario":
        """It can be driven with each of `traffics`, which are as for ScenarioData."""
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
            lines.append(reference_line(lane_map, agent.routes.block_ids.row(0), agent.logged[first]))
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
