"""The environment's Gymnasium face."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from planner.datasets.dataset import Dataset, Scenario
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import Split, SplitName
from planner.envs import defaults
from planner.envs.action import ACTION_SIZE, ActionRepeat, actions_for
from planner.envs.metrics import METRICS, SCORE, reset_metrics
from planner.envs.observation import BOUND, OBSERVATION_SIZE
from planner.envs.pool import Pool
from planner.envs.scenario_data import blank, item_at, put, repeated
from planner.envs.shard import Shard
from planner.envs.slots import Slots, assign, borrow, reset_slots, reset_traffic, step_slots
from planner.simulation import LQR, Episode, Traffic
from planner.support.errors import InputError
from planner.support.validation import NonNegativeInt, PositiveInt, Probability, check, require

ClosedLoopMode = Literal["nonreactive", "reactive"]

_MAX_PERTURBATION = np.array([4.0, 0.6, 0.1, 2.0])  # of a perturbed start: m ahead, m left, radians, m/s
_REMADE = (
    "_scenario_data",
    "_metric_data",
    "_traffic",
    "_metric_states",
    "_owned",
    "_borrowed",
    "_executor",
    "_stepping",
)


class DrivingEnv(VectorEnv):
    """Many scenarios at once, under the official tracker and metrics. docs/reinforcement.md describes it.

    `split` is "train" unless given.
    `dataset` may also be a list of episodes. With several modes, the slots take them in turn.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        dataset: Dataset | Sequence[Episode],
        num_envs: int = 64,
        *,
        split: Split | SplitName | None = None,
        mode: ClosedLoopMode | Sequence[ClosedLoopMode] = "nonreactive",
        seed: int | None = None,
        scenario_filter: ScenarioFilter | None = None,
        action_repeat: int = defaults.ACTION_REPEAT,
        perturb: float = defaults.PERTURB,
        mirror: float = defaults.MIRROR,
        scenarios_in_memory: int = defaults.SCENARIOS_IN_MEMORY,
        threads: int = 1,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        modes = [mode] if isinstance(mode, str) else list(mode)
        require(bool(modes), "mode", modes, "must name a mode")
        for one in modes:
            check(ClosedLoopMode, "mode", one)
        check(PositiveInt, "num_envs", num_envs)
        check(PositiveInt, "scenarios_in_memory", scenarios_in_memory)
        check(PositiveInt, "threads", threads)
        check(NonNegativeInt | None, "seed", seed)
        check(ActionRepeat, "action_repeat", action_repeat)
        check(Probability, "perturb", perturb)
        check(Probability, "mirror", mirror)
        check(tuple[NonNegativeInt, PositiveInt], "shard", shard)
        require(
            0 <= shard[0] < shard[1], "shard", shard, "must be a process's rank and the number of processes"
        )
        self.num_envs, self.action_repeat = num_envs, action_repeat
        self._perturb, self._mirror = perturb, mirror
        self.single_observation_space = Box(-BOUND, BOUND, (OBSERVATION_SIZE,), np.float32)
        self.single_action_space = Box(-1.0, 1.0, (ACTION_SIZE,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        own = Shard.of(dataset, scenario_filter, split, seed or 0, shard)
        self.training_logs, self.drawn_split = own.training_logs, own.drawn_split
        self._is_reactive = np.resize(np.array(modes) == "reactive", num_envs)
        traffic = Traffic() if self._is_reactive.any() else None
        self._pool = Pool(own.scenarios, own.logs, own.source, scenarios_in_memory, traffic, seed or 0)
        self._slots = Slots.empty(num_envs, OBSERVATION_SIZE)
        self._threads, self._seed = threads, seed  # the seed is for the first reset
        self._start: int | None = None  # in the pool's order
        self._steps, self._queue = 0, np.empty(0, np.int64)
        self._has_ended: np.ndarray | None = None
        self._make_lists()

    def _make_lists(self) -> None:
        count = self.num_envs
        lists: list[Any] = [None if items is None else blank(items, count) for items in self._pool.lists]
        self._scenario_data, self._metric_data, self._traffic = lists
        self._metric_states = repeated(reset_metrics(1, 0, np.empty(0)), count)
        self._owned: Any = self._scenario_data, self._metric_data, self._metric_states
        self._borrowed: Any = [blank(own, count) for own in self._owned]
        self._executor = ThreadPoolExecutor(self._threads)
        self._stepping: list[Future[None]] = []

    def __getstate__(self) -> dict[str, Any]:
        """Of the kernels' lists it keeps what driving writes to. The pool has the rest."""
        episodes = []
        for slot in range(self.num_envs if self._has_ended is not None else 0):
            traffic = None
            if self._is_reactive[slot]:
                traffic = item_at(self._scenario_data, slot).objects, item_at(self._traffic, slot).cars
            episodes.append((item_at(self._metric_states, slot), traffic))
        kept = {key: value for key, value in vars(self).items() if key not in _REMADE}
        return kept | {"episodes": episodes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        episodes = state.pop("episodes")
        vars(self).update(state)
        self._make_lists()
        for slot, (metric_state, traffic) in enumerate(episodes):
            data, metric_data, first_traffic = self._pool.prepared(self._slots.status["scenario"][slot])
            if traffic and first_traffic:
                data = data._replace(objects=traffic[0])
                put(self._traffic, slot, first_traffic._replace(cars=traffic[1]))
            put(self._scenario_data, slot, data)
            put(self._metric_data, slot, metric_data)
            put(self._metric_states, slot, metric_state)
        self._borrow(np.arange(len(episodes)))

    @property
    def scenarios(self) -> Sequence[Scenario]:
        return self._pool.scenarios

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """A seed also says where the stream of scenarios starts, unless `options["steps"]` says how far it is."""
        options = options or {}
        if unknown := options.keys() - {"steps"}:
            raise InputError(f"reset() does not take the option {min(unknown)}. Slots restart by themselves.")
        self._has_ended = None  # an interrupted restart leaves slots that must not be driven
        seed, self._seed = self._seed if seed is None else seed, None
        super().reset(seed=seed)
        pool, jumps = self._pool, False
        if seed is not None or self._start is None:
            self._start, self._steps, self._queue = 0, options.get("steps", 0), np.empty(0, np.int64)
            if jumps := pool.streams and "steps" not in options:
                self._start = pool.start_for(self.np_random_seed or 0)
                # The window's first scenario leads, so that a seed for each episode comes to all of them.
                later = 1 + self.np_random.permutation(pool.capacity - 1)
                self._queue = (self._start + np.append(0, later)) % pool.capacity
        self._restart(np.arange(self.num_envs), alone=jumps)
        self._has_ended = np.zeros(self.num_envs, bool)
        return self._slots.observations.copy(), self._info()

    def step(
        self, actions: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """A slot whose episode has just ended ignores its action, and starts the next one."""
        if (restarts := self._has_ended) is None:
            raise InputError("step() needs a reset() first, also after an interrupted call.")
        actions, slots = np.array(actions, np.float64, order="C"), self._slots
        if actions.shape != self.action_space.shape:
            raise InputError(f"step() got actions of shape {actions.shape}, not {self.action_space.shape}.")
        if not np.isfinite(actions).all():
            raise InputError("step() got an action that is NaN or infinite.")
        self._has_ended = None
        self._steps += self.num_envs * self.action_repeat
        self._restart(np.flatnonzero(restarts))
        before = slots.metrics[:, SCORE].copy()
        if self._threads == 1:
            self._step_part(np.arange(self.num_envs), actions, restarts)
        else:
            parts = np.array_split(np.arange(self.num_envs), self._threads)
            self._stepping = [
                self._executor.submit(self._step_part, part, actions, restarts) for part in parts
            ]
            for thread in self._stepping:
                thread.result()
        terminated = slots.status["terminated"].copy()
        truncated = (slots.status["steps_left"] == 0) & ~terminated
        self._has_ended = terminated | truncated
        return (
            slots.observations.copy(),
            slots.metrics[:, SCORE] - before,
            terminated,
            truncated,
            self._info(),
        )

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_executor"):  # Gymnasium 1.1 also closes one whose arguments were refused
            self._executor.shutdown()

    @classmethod
    def single(cls, dataset: Dataset | Sequence[Episode], **settings: Any) -> gymnasium.Env:
        """One scenario at a time, for libraries that want a plain environment."""
        return _SingleEnv(cls(dataset, 1, **settings))

    def _restart(self, which: np.ndarray, alone: bool = False) -> None:
        """With `alone`, nothing is read ahead, as another seed may soon move the window."""
        slots, pool, random = self._slots, self._pool, self.np_random
        wait(self._stepping)  # threads outlive an interrupted step
        if not len(which):
            return
        pool.move(self._start or 0, self._steps)
        entries = self._queue[:0]
        while (lacking := len(which) - len(entries)) > 0:
            if not len(self._queue):
                self._queue = random.permutation(pool.capacity)
            next_up, self._queue = self._queue[:lacking], self._queue[lacking:]
            entries = np.concatenate([entries, pool.readable(next_up, alone)])
        scenario_data, metric_data, traffic = pool.lists
        assign(self._scenario_data, scenario_data, which, entries)
        assign(self._metric_data, metric_data, which, entries)
        if (reactive := self._is_reactive[which]).any():
            assign(self._traffic, traffic, which[reactive], entries[reactive])
            reset_traffic(self._scenario_data, self._traffic, which[reactive])
        slots.status["scenario"][which] = pool.scenario_at[entries]
        slots.status["side"][which] = np.where(random.random(len(which)) < self._mirror, -1, 1)
        perturbations = random.uniform(-_MAX_PERTURBATION, _MAX_PERTURBATION, (len(which), 4))
        perturbations[random.random(len(which)) >= self._perturb] = 0
        reset_slots(slots, self._scenario_data, self._metric_data, self._metric_states, which, perturbations)
        self._borrow(which)

    def _borrow(self, which: np.ndarray) -> None:
        for own, borrowed in zip(self._owned, self._borrowed, strict=True):
            borrow(own, borrowed, which)

    def _step_part(self, part: np.ndarray, actions: np.ndarray, restarts: np.ndarray) -> None:
        moving = part[~restarts[part]]
        scenario_data, metric_data, metric_states = self._borrowed
        is_reactive = self._is_reactive[moving]
        for traffic, which in ((None, moving[~is_reactive]), (self._traffic, moving[is_reactive])):
            if len(which):
                step_slots(
                    self._slots,
                    scenario_data,
                    metric_data,
                    metric_states,
                    traffic,
                    which,
                    actions,
                    LQR(),
                    self.action_repeat,
                )

    def _info(self) -> dict[str, Any]:
        status = self._slots.status.copy()
        info = dict(zip(METRICS, self._slots.metrics.T.copy(), strict=True)) | {
            "scenario": status["scenario"],
            "steps_left": status["steps_left"],
            "expert_progress_m": status["expert_progress_m"],
            "expert_action": actions_for(status["expert_mps2"], status["side"] * status["expert_left_m"]),
            "ahead_of_expert_m": status["ahead_m"],
            "reactive": self._is_reactive.copy(),
            "mirrored": status["side"] < 0,
            "ego": self._slots.ego[:, 0].copy(),
        }
        # Gymnasium's vector environments say which slots have each key.
        return info | dict.fromkeys((f"_{key}" for key in info), np.ones(self.num_envs, bool))


class _SingleEnv(gymnasium.Env):
    def __init__(self, vector: DrivingEnv) -> None:
        self._vector, self.action_repeat = vector, vector.action_repeat
        self.training_logs, self.drawn_split = vector.training_logs, vector.drawn_split
        self.observation_space, self.action_space = (
            vector.single_observation_space,
            vector.single_action_space,
        )

    @property
    def scenarios(self) -> Sequence[Scenario]:
        return self._vector.scenarios

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        observations, info = self._vector.reset(seed=seed, options=options)
        return observations[0], _first(info)

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != (ACTION_SIZE,):
            raise InputError(f"step() got an action of shape {np.shape(action)}, not {(ACTION_SIZE,)}.")
        observations, rewards, terminated, truncated, info = self._vector.step(np.asarray(action)[None])
        return observations[0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), _first(info)

    def close(self) -> None:
        self._vector.close()


def _first(info: dict[str, Any]) -> dict[str, Any]:
    return {key: values[0] for key, values in info.items() if not key.startswith("_")}
