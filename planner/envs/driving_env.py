"""The environment's Gymnasium face."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, ClassVar, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from planner.datasets.dataset import Dataset, Scenario
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import Split, SplitName
from planner.envs import defaults
from planner.envs.action import ACTION_SIZE, ActionRepeat, actions_for
from planner.envs.observation import BOUND, OBSERVATION_SIZE
from planner.envs.pool import Pool
from planner.envs.population import Population
from planner.envs.scenario_data import Preparation
from planner.envs.shard import Shard
from planner.envs.slots import EVENTS
from planner.envs.views import Observe, Views, built_in_size, observed, shapes_of
from planner.envs.wide_observation import WIDE_SIZE
from planner.scoring.closed_loop import METRICS
from planner.scoring.rules import RED_LIGHT, STOP_SIGN
from planner.simulation import Episode, Traffic
from planner.simulation.agents import Controlled
from planner.support.errors import InputError
from planner.support.validation import NonNegativeInt, PositiveInt, Probability, check, require

ClosedLoopMode = Literal["nonreactive", "reactive"]
Reward = Callable[[Views, dict[str, Any]], ArrayLike]

_MAX_PERTURBATION = np.array([4.0, 0.6, 0.1, 2.0])  # of a perturbed start: m ahead, m left, radians, m/s


class DrivingEnv(VectorEnv):
    """Many scenarios at once, under the official tracker and metrics. docs/reinforcement.md describes it.

    `split` is "train" unless given.
    `dataset` may also be a list of episodes. With several modes, the slots take them in turn.
    With `controlled="vehicles"`, every vehicle that moves is driven by a slot, and slots share worlds.
    `observation` maps `Views` to named arrays, and `reward` maps `Views` and `info` to a number for each slot.
    """

    metadata: ClassVar[dict[str, Any]] = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(
        self,
        dataset: Dataset | Sequence[Episode],
        num_envs: int = 64,
        *,
        split: Split | SplitName | None = None,
        mode: ClosedLoopMode | Sequence[ClosedLoopMode] | None = None,
        controlled: Controlled = "ego",
        replayed: float = 0.0,
        observation: Observe | None = None,
        reward: Reward | None = None,
        seed: int | None = None,
        scenario_filter: ScenarioFilter | None = None,
        action_repeat: int = defaults.ACTION_REPEAT,
        perturb: float = defaults.PERTURB,
        mirror: float = defaults.MIRROR,
        scenarios_in_memory: int = defaults.SCENARIOS_IN_MEMORY,
        threads: int = 1,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        check(Controlled, "controlled", controlled)
        if mode is None:
            mode = "reactive" if controlled == "vehicles" else "nonreactive"
        modes = [mode] if isinstance(mode, str) else list(mode)
        require(bool(modes), "mode", modes, "must name a mode")
        for one in modes:
            check(ClosedLoopMode, "mode", one)
            require(
                controlled == "ego" or one == "reactive", "mode", one, 'controlled="vehicles" is reactive'
            )
        check(PositiveInt, "num_envs", num_envs)
        check(PositiveInt, "scenarios_in_memory", scenarios_in_memory)
        check(PositiveInt, "threads", threads)
        check(NonNegativeInt | None, "seed", seed)
        check(ActionRepeat, "action_repeat", action_repeat)
        check(Probability, "replayed", replayed)
        require(controlled == "vehicles" or not replayed, "replayed", replayed, 'needs controlled="vehicles"')
        check(Probability, "perturb", perturb)
        check(Probability, "mirror", mirror)
        check(tuple[NonNegativeInt, PositiveInt], "shard", shard)
        require(
            0 <= shard[0] < shard[1], "shard", shard, "must be a process's rank and the number of processes"
        )
        for key, given in (("observation", observation), ("reward", reward)):
            is_function = callable(given) and not isinstance(given, type)
            require(
                given is None or is_function,
                key,
                given,
                "must be a function, or an object that can be called",
            )
        self.num_envs, self.action_repeat = num_envs, action_repeat
        self.observe, self._reward = observation, reward
        self._perturb, self._mirror, self._size = perturb, mirror, built_in_size(observation)
        self.single_observation_space = _space_of(observation)
        self.single_action_space = Box(-1.0, 1.0, (ACTION_SIZE,), np.float32)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        own = Shard.of(dataset, scenario_filter, split, seed or 0, shard)
        self.training_logs, self.drawn_split = own.training_logs, own.drawn_split
        self._is_reactive, self.shares_worlds = (
            np.resize(np.array(modes) == "reactive", num_envs),
            controlled != "ego",
        )
        kinds, mode_of_world = np.unique(self._is_reactive, return_inverse=True)
        traffics = [is_reactive and (self.shares_worlds or Traffic()) for is_reactive in kinds.tolist()]
        preparation = Preparation(traffics, replayed, seeks_goals=self._size == WIDE_SIZE)
        self._pool = Pool(own.scenarios, own.logs, own.source, scenarios_in_memory, preparation, seed or 0)
        self._population = Population(self._pool, mode_of_world, threads)
        self._seed = seed  # for the first reset
        self._start: int | None = None  # in the pool's order
        self._steps, self._queue = 0, np.empty(0, np.int64)
        self._can_step = False

    @property
    def scenarios(self) -> Sequence[Scenario]:
        return self._pool.scenarios

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """A seed also says where the stream of scenarios starts, unless `options["steps"]` says how far it is."""
        options = options or {}
        if unknown := options.keys() - {"steps"}:
            raise InputError(f"reset() does not take the option {min(unknown)}. Slots restart by themselves.")
        self._can_step = False  # an interrupted restart leaves slots that must not be driven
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
        observations = np.empty((self.num_envs, self._size), np.float32)
        self._population.clear()
        self._restart(np.arange(self.num_envs), observations, alone=jumps)
        shown = self._shown(observations, Views(observations, self._population.surroundings))
        self._can_step = True
        return shown, self._info()

    def step(self, actions: ArrayLike) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """A slot whose episode has just ended ignores its action, and starts the next one."""
        if not self._can_step:
            raise InputError("step() needs a reset() first, also after an interrupted call.")
        actions, population = np.array(actions, np.float64, order="C"), self._population
        if actions.shape != self.action_space.shape:
            raise InputError(f"step() got actions of shape {actions.shape}, not {self.action_space.shape}.")
        if not np.isfinite(actions).all():
            raise InputError("step() got an action that is NaN or infinite.")
        self._can_step, observations = False, np.empty((self.num_envs, self._size), np.float32)
        free = np.flatnonzero(~population.slots.status["is_driving"])
        population.step(actions, self.action_repeat, observations)
        self._steps += self.num_envs * self.action_repeat
        self._restart(free, observations)
        info, status = self._info(), population.slots.status
        views, terminated = Views(observations, population.surroundings), status["terminated"].copy()
        shown, rewards = self._shown(observations, views), self._rewards(views, info, free)
        self._can_step = True
        return shown, rewards, terminated, ~(status["is_driving"] | terminated), info

    def close_extras(self, **_: Any) -> None:
        if hasattr(self, "_population"):  # Gymnasium 1.1 also closes one whose arguments were refused
            self._population.close()

    @classmethod
    def single(cls, dataset: Dataset | Sequence[Episode], **settings: Any) -> gymnasium.Env:
        """One scenario at a time, for libraries that want a plain environment."""
        return _SingleEnv(cls(dataset, 1, **settings))

    def _shown(self, built_in: np.ndarray, views: Views) -> Any:
        return built_in if self.observe is None else observed(self.observe, views)

    def _rewards(self, views: Views, info: dict[str, Any], restarted: np.ndarray) -> np.ndarray:
        if self._reward is None:
            return info["score_gain"].copy()
        rewards = np.array(self._reward(views, info), np.float64)
        if rewards.shape != (self.num_envs,):
            raise InputError(
                f"reward: must return an array of shape {(self.num_envs,)}, not {rewards.shape}."
            )
        rewards[restarted] = 0.0
        if not np.isfinite(rewards).all():
            raise InputError("reward: returned a value that is NaN or infinite.")
        return rewards

    def _restart(self, free: np.ndarray, observations: np.ndarray, alone: bool = False) -> None:
        """Slots take the vehicles that wait in running worlds, and then those of new ones."""
        population, random = self._population, self.np_random
        if len(free):
            self._pool.move(self._start or 0, self._steps)
        if self._size == WIDE_SIZE:
            population.slots.drivers["temperament"][free] = random.uniform(-1, 1, (len(free), 3))
        entries = None if self.shares_worlds else self._next_entries(len(free), alone)
        while len(free):
            population.slots.status["side"][free] = np.where(random.random(len(free)) < self._mirror, -1, 1)
            shifts = -_MAX_PERTURBATION + 2 * _MAX_PERTURBATION * random.random((len(free), 4))
            shifts[random.random(len(free)) >= self._perturb] = 0
            free = population.start(free, entries, shifts, observations)
            entries = self._next_entries(min(len(free), 1), alone)

    def _next_entries(self, count: int, alone: bool) -> np.ndarray:
        """Of the pool. With `alone`, nothing is read ahead, as another seed may soon move the window."""
        entries = self._queue[:0]
        while (lacking := count - len(entries)) > 0:
            if not len(self._queue):
                self._queue = self.np_random.permutation(self._pool.capacity)
            next_up, self._queue = self._queue[:lacking], self._queue[lacking:]
            entries = np.concatenate([entries, self._pool.readable(next_up, alone)])
        return entries

    def _info(self) -> dict[str, Any]:
        slots, rules = self._population.slots, self._population.slots.rules.totals[:, 0]
        status = slots.status.view(np.uint8).copy().view(slots.status.dtype)  # far faster than field by field
        info = dict(zip(METRICS, slots.scores.T.copy(), strict=True))
        info |= {name: status[name] for name in EVENTS}
        info |= {
            # NaN, for a rule that was not met, would make equal infos differ.
            RED_LIGHT: (rules["red_light"] != 0).astype(float),
            STOP_SIGN: (rules["stop_sign"] != 0).astype(float),
            "scenario": self._population.scenario_of[status["world"]],
            "world": status["world"],
            "steps_left": status["steps_left"],
            "expert_progress_m": status["expert_progress_m"],
            "expert_action": actions_for(status["expert_mps2"], status["side"] * status["expert_left_m"]),
            "ahead_of_expert_m": status["ahead_m"],
            "reactive": self._is_reactive.copy(),
            "mirrored": status["side"] < 0,
            "ego": status["ego"],
        }
        info.update(dict.fromkeys(_mask_keys(*info), np.ones(self.num_envs, bool)))
        return info


class _SingleEnv(gymnasium.Env):
    def __init__(self, vector: DrivingEnv) -> None:
        self._vector, self.action_repeat = vector, vector.action_repeat
        self.training_logs, self.drawn_split = vector.training_logs, vector.drawn_split
        self.observe = vector.observe
        self.observation_space, self.action_space = (
            vector.single_observation_space,
            vector.single_action_space,
        )

    @property
    def scenarios(self) -> Sequence[Scenario]:
        return self._vector.scenarios

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        observations, info = self._vector.reset(seed=seed, options=options)
        return _first_observation(observations), _first(info)

    def step(self, action: ArrayLike) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if np.shape(action) != (ACTION_SIZE,):
            raise InputError(f"step() got an action of shape {np.shape(action)}, not {(ACTION_SIZE,)}.")
        observations, rewards, terminated, truncated, info = self._vector.step(np.asarray(action)[None])
        observation = _first_observation(observations)
        return observation, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), _first(info)

    def close(self) -> None:
        self._vector.close()


@cache
def _mask_keys(*keys: str) -> list[str]:
    """Under these, Gymnasium's vector environments say which slots have each key."""
    return [f"_{key}" for key in keys]


def _space_of(observe: Observe | None) -> gymnasium.Space:
    if observe is None:
        return Box(-BOUND, BOUND, (OBSERVATION_SIZE,), np.float32)
    return Dict(
        [(name, Box(-np.inf, np.inf, shape, np.float32)) for name, shape in shapes_of(observe).items()]
    )


def _first_observation(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {name: values[0, ...] for name, values in observations.items()}
    return observations[0]


def _first(info: dict[str, Any]) -> dict[str, Any]:
    return {key: values[0] for key, values in info.items() if not key.startswith("_")}
