"""Episodes: what a simulation needs of a scenario's log, and reading that from a dataset."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.splits import Split, SplitName, as_split
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.route_check import route_faults
from planner.scene.scene import LightStatus, Routes, Scene, Vehicle
from planner.scoring.rollout import Expert, future_frames
from planner.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Episode:
    """A scenario cut from its log. Simulating leaves it unchanged, so it serves any number of runs."""

    scenario: Scenario
    lane_map: LaneMap
    scene: Scene  # at the simulation's step: the past, then the iterations; one route throughout
    start: int  # the frame of `scene` that is iteration 0
    history_frames: int  # how many frames a planner sees, the present included, if the log has them
    expert: Expert
    log_step_s: float
    log_time_us: np.ndarray  # int64, every frame of the log from iteration 0 on
    log_ego: np.ndarray  # float64 [those frames, 7]
    dataset: Dataset | None = None  # to read more of the log from

    @staticmethod
    def frames_needed(scenario: Scenario, step_s: float, history_s: float = HISTORY_S) -> np.ndarray:
        """The frames whose objects `cut` uses, of a log with `step_s` between frames."""
        iterations = scenario.frames
        past = min(_steps_in(history_s, step_s * iterations.step), iterations.start // iterations.step)
        return np.arange(iterations.start - past * iterations.step, iterations.stop, iterations.step)

    @classmethod
    def cut(
        cls, scene: Scene, lane_map: LaneMap, scenario: Scenario, history_s: float = HISTORY_S
    ) -> "Episode":
        """From the scene of a whole log. Planners will see the last `history_s` seconds."""
        iterations = scenario.frames
        if len(iterations) < 2 or iterations[0] < 0 or iterations[-1] >= len(scene):
            raise InputError(
                f"scenario {scenario.token}: needs two or more of the {len(scene)} frames of "
                f"{scene.log_name}, and has {iterations}."
            )
        step_s = scene.step_s * iterations.step
        frames = cls.frames_needed(scenario, scene.step_s, history_s)
        routes = Routes.single(len(frames), scene.route(scenario.anchor), scene.goal(scenario.anchor))
        vehicle = Vehicle(*map(float, scene.vehicle))  # as kernels are compiled for
        piece = replace(scene.take(frames, step_s).with_own_tracks(), routes=routes, vehicle=vehicle)
        start, future = len(frames) - len(iterations), future_frames(iterations, scene.step_s, len(scene))
        return cls(
            scenario,
            lane_map,
            piece,
            start,
            _steps_in(history_s, step_s) + 1,
            Expert(piece.time_us[start:], piece.ego[start:], scene.time_us[future], scene.ego[future]),
            scene.step_s,
            scene.time_us[iterations.start :],
            scene.ego[iterations.start :],
        )

    @property
    def steps(self) -> int:
        """How often the planner is called: at every iteration but the last."""
        return len(self.scenario.frames) - 1

    @cached_property
    def tracks_seen(self) -> np.ndarray:
        """For each frame of `scene`, how many of its tracks have appeared by then."""
        objects = self.scene.objects
        return np.append(0, np.maximum.accumulate(objects.track) + 1)[objects.offsets[1:]]

    @cached_property
    def red_lanes(self) -> Ragged:
        """A row a frame of `scene`: the lanes whose light is red."""
        return self._lanes_showing(LightStatus.RED)

    @cached_property
    def green_lanes(self) -> Ragged:
        return self._lanes_showing(LightStatus.GREEN)

    def _lanes_showing(self, status: LightStatus) -> Ragged:
        lights = self.scene.lights
        lanes = self.lane_map.light_lanes(lights.lane_id)
        rows = np.flatnonzero((lights.status == status) & (lanes >= 0))
        return Ragged(np.searchsorted(rows, lights.offsets), lanes[rows])

    @cached_property
    def route_faults(self) -> dict[str, int]:
        """What is wrong with the route as logged, and how often."""
        return route_faults(self.lane_map, self.scene.route(0), self.scene.ego[self.start])


def load_episodes(
    dataset: Dataset,
    scenario_filter: ScenarioFilter | None = None,
    *,
    split: Split | SplitName | None = None,
    history_s: float = HISTORY_S,
    seed: int = 0,
) -> list[Episode]:
    """The selected scenarios, read into memory for a `Simulation` to step through.

    Without a side in `split` they are of the training logs, unless the filter names logs or tokens.
    """
    split = as_split(split)
    wanted = (scenario_filter or ScenarioFilter()).resolved(dataset.layout, split.splitter)
    if split.name is None and not (wanted.log_names or wanted.scenario_tokens):
        split = replace(split, name="train")
    selection = select(dataset, wanted, Needs.simulation(history_s), split=split, seed=seed)
    return cut_episodes(dataset, selection, history_s)


def cut_episodes(dataset: Dataset, scenarios: Iterable[Scenario], history_s: float) -> list[Episode]:
    """The episodes of scenarios that must all be readable."""
    episodes = []
    for episode in read_episodes(dataset, ((scenario, history_s) for scenario in scenarios)):
        if isinstance(episode, Exception):
            raise episode
        episodes.append(episode)
    return episodes


def read_episodes(
    dataset: Dataset, wanted: Iterable[tuple[Scenario, float]]
) -> Iterator[Episode | Exception]:
    """For each scenario and length of history, its episode or why there is none. Neighbours share one read."""
    for (log, ego), neighbours in groupby(wanted, lambda pair: (pair[0].log, pair[0].ego)):
        pairs = list(neighbours)
        try:
            needed = [Episode.frames_needed(scenario, dataset.step_s, past_s) for scenario, past_s in pairs]
            scene = dataset.read(log, ego, np.unique(np.concatenate(needed)))
            lane_map = dataset.lane_map(log, scene.map_name)
        except Exception as error:
            yield from [error] * len(pairs)
            continue
        for scenario, history_s in pairs:
            try:
                yield replace(Episode.cut(scene, lane_map, scenario, history_s), dataset=dataset)
            except InputError as error:
                yield error


def _steps_in(duration_s: float, step_s: float) -> int:
    return math.ceil(round(duration_s / step_s, 6))
