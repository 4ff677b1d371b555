"""Episodes: what a simulation needs of a scenario's log, and reading that from a dataset."""

import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice

import numpy as np
from numpy.typing import ArrayLike

from planner.datasets.dataset import HISTORY_S, Dataset, Scenario
from planner.datasets.marks import Marks
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.index import load_index
from planner.datasets.selection.select import Needs, Selection, select
from planner.datasets.selection.splits import Split, SplitName, as_split
from planner.scene import edits
from planner.scene.lane_map import LaneMap
from planner.scene.ragged import Ragged
from planner.scene.route_check import route_faults
from planner.scene.scene import LightStatus, ObjectKind, Routes, Scene, Vehicle
from planner.scoring.rollout import Case, Expert, future_frames
from planner.support.errors import InputError, some_of
from planner.support.hashing import short_hash
from planner.support.validation import Finite, check, require
from planner.support.workers import Workers

_FAILURES_SHOWN = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Episode:
    """A scenario cut from its log. Simulating leaves it unchanged, so it serves any number of runs.

    The methods that edit it return a new one.
    """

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
    added: tuple[str, ...] = ()  # the ids of the tracks from `with_object`, which never react
    case: Case | None = None  # for one of `benchmark=hard-cases`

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
            history_frames(history_s, step_s),
            Expert(piece.time_us[start:], piece.ego[start:], scene.time_us[future], scene.ego[future]),
            scene.step_s,
            scene.time_us[iterations.start :],
            scene.ego[iterations.start :],
        )

    def __deepcopy__(self, _: object) -> "Episode":
        return self  # nothing writes to it, so the branches of a simulation share it

    @property
    def steps(self) -> int:
        """How often the planner is called: at every iteration but the last."""
        return len(self.scenario.frames) - 1

    @property
    def is_ego_moved(self) -> bool:
        return not np.array_equal(self.scene.ego[self.start], self.expert.states[0], equal_nan=True)

    @property
    def is_cut_short(self) -> bool:
        if not (self.dataset and self.dataset.simulates_short_logs):
            return False
        return self.steps * self.scene.step_s + 1 < (self.dataset.window(self.scenario.type).duration_s or 0)

    def pose_ahead(self, distance_m: float, left_m: float = 0.0, turn_rad: float = 0.0) -> np.ndarray:
        """The world pose at a distance along the expert's path from its start, moved left and turned left."""
        check(Finite, "distance_m", distance_m)
        check(Finite, "left_m", left_m)
        check(Finite, "turn_rad", turn_rad)
        past = self.scene.ego[:0] if self.is_ego_moved else self.scene.ego[: self.start]
        return edits.pose_along(np.vstack([past, self.log_ego]), len(past), distance_m, left_m, turn_rad)

    def with_object(
        self,
        kind: ObjectKind,
        pose: ArrayLike,
        *,
        speed_mps: float = 0.0,
        start_s: float = 0.0,
        size: tuple[float, float] | None = None,
    ) -> "Episode":
        """With one more object, whose centre is at `pose` at `start_s`. It goes straight on at its speed.

        With a `start_s` above 0 it stands until then. `size` is its length and width.
        """
        name = f"added-{len(self.added) + 1}"
        scene = edits.with_object(self.scene, self.start, name, kind, pose, speed_mps, start_s, size)
        return replace(self._edited(scene), added=(*self.added, name))

    def with_ego(self, pose: ArrayLike | None = None, *, speed_mps: float | None = None) -> "Episode":
        """With the ego's rear axle starting at another pose or speed. Its past moves along, and the expert stays."""
        return self._edited(edits.with_ego(self.scene, self.start, pose, speed_mps))

    def named(self, scenario_type: str) -> "Episode":
        """With another scenario type, which is what tables and the report call it."""
        require(
            isinstance(scenario_type, str) and bool(scenario_type),
            "scenario_type",
            scenario_type,
            "must be text",
        )
        return replace(self, scenario=replace(self.scenario, type=scenario_type))

    def _edited(self, scene: Scene) -> "Episode":
        """It gets a token of its own, so that no comparison takes it for the original."""
        token = short_hash(self.scenario.token, edits.digest(scene))
        return replace(self, scene=scene, scenario=replace(self.scenario, token=token))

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
    """The selected scenarios, read into memory to edit, simulate or learn in.

    Without a side in `split` they are of the training logs, unless the filter names logs or tokens.
    """
    split = as_split(split)
    wanted = (scenario_filter or ScenarioFilter()).resolved(dataset.layout, split.splitter)
    if split.name is None and not (wanted.log_names or wanted.scenario_tokens):
        split = replace(split, name="train")
    selection = select(dataset, wanted, Needs.simulation(history_s), split=split, seed=seed, hashed=False)
    warn_of_left_out(selection)
    return cut_episodes(dataset, selection, history_s)


def groups_and_marks(episodes: Sequence[Episode]) -> tuple[dict[str, str], Marks]:
    """What tells the drives of their logs."""
    groups, marks = dict[str, str](), dict[str, str]()
    for dataset in {one.dataset for one in episodes if one.dataset}:
        groups |= dataset.groups
        logs = {one.scenario.log for one in episodes if one.dataset is dataset}
        with suppress(InputError):  # the files are gone, so names have to tell
            marks |= load_index(dataset, list(logs), Workers()).marks
    return groups, marks


def warn_of_left_out(selection: Selection) -> None:
    """Names what was asked for and is not there, for callers that write no summary."""
    for noun, missing in (("tokens", selection.missing_tokens), ("logs", selection.missing_logs)):
        if missing:
            logger.warning(
                "%d %s that the filter lists were not found: %s.", len(missing), noun, some_of(missing)
            )
    warn_of_failures(selection.failures)


def warn_of_failures(failures: Mapping[str, str]) -> None:
    """`failures` say, by log, why something cannot be used."""
    for name, reason in islice(failures.items(), _FAILURES_SHOWN):
        logger.warning("Left out: %s: %s", name, reason)
    if rest := list(failures)[_FAILURES_SHOWN:]:
        logger.warning("%d more logs are left out: %s.", len(rest), some_of(rest))


def require_episodes(given: object, selects: bool) -> None:
    """For what takes episodes in place of a dataset. `selects` says whether it was also asked to choose among them."""
    if not (isinstance(given, Sequence) and given and all(isinstance(one, Episode) for one in given)):
        raise InputError("dataset: must be a dataset, such as NuPlan(root), or a list of episodes.")
    if selects:
        raise InputError("scenario_filter, split: these select from a dataset. Give them to load_episodes.")


def cut_episodes(dataset: Dataset, scenarios: Iterable[Scenario], history_s: float) -> list[Episode]:
    """The episodes of scenarios that must all be readable."""
    listed, episodes = list(scenarios), {}
    ordered = sorted(listed, key=reading_order)
    for scenario, episode in zip(
        ordered, read_episodes(dataset, ((one, history_s) for one in ordered)), strict=True
    ):
        if isinstance(episode, Exception):
            raise episode
        episodes[scenario] = episode
    return [episodes[scenario] for scenario in listed]


def reading_order(scenario: Scenario) -> tuple:
    """Keeps a log's scenarios together, also in a file of many logs, so that it is parsed once."""
    return scenario.log.path, scenario.log.part, scenario.ego, scenario.anchor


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


def history_frames(history_s: float, step_s: float) -> int:
    return _steps_in(history_s, step_s) + 1


def _steps_in(duration_s: float, step_s: float) -> int:
    return math.ceil(round(duration_s / step_s, 6))
