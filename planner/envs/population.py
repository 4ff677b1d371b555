"""An environment's worlds and slots, in arrays that grow with the largest scenario."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from planner.envs.observation import Surroundings
from planner.envs.pool import Pool
from planner.envs.slots import Slots, Worlds, start_slots, step_slots, surroundings_of
from planner.simulation import LQR
from planner.simulation.state import State, moved_into
from planner.support.kernel_lists import assign, blank, put, repeated

_HISTORY = 8  # frames; an observation looks back five
_GAINS = LQR()


class Population:
    """A world runs while a slot drives in it, so there are never more worlds than slots."""

    def __init__(self, pool: Pool, mode_of_world: np.ndarray, threads: int) -> None:
        """`mode_of_world` are indices into the pool's modes, for as many worlds as there are slots."""
        self._pool, self._mode_of_world, self._threads, self._size = pool, mode_of_world, threads, pool.size
        self.scenario_of = np.full(len(mode_of_world), -1)  # each world's row among the pool's scenarios
        self.slots = Slots.empty(len(mode_of_world), pool.size)
        self._connect(State.empty(0, pool.size, _HISTORY), np.zeros((0, 0), np.int64))

    def _connect(self, state: State, slot_of: np.ndarray) -> None:
        tasks, scenarios = (blank(items, len(self.scenario_of)) for items in self._pool.lists[:2])
        self._worlds = Worlds(scenarios, tasks, state, slot_of)
        self._boxed = repeated((self._worlds, self.slots), 1)
        self._executor = ThreadPoolExecutor(self._threads)
        self._stepping: list[Future[None]] = []

    def __getstate__(self) -> dict[str, Any]:
        """The pool has the scenarios' data, or reads it again."""
        kept = {
            key: value for key, value in vars(self).items() if key not in ("_boxed", "_executor", "_stepping")
        }
        return kept | {"_worlds": self._worlds[2:]}

    def __setstate__(self, kept: dict[str, Any]) -> None:
        vars(self).update(kept)
        self._connect(*kept["_worlds"])
        for world in np.flatnonzero(self.scenario_of >= 0).tolist():
            task, modes = self._pool.prepared(self.scenario_of[world])
            put(self._worlds.tasks, world, task)
            put(self._worlds.scenarios, world, modes[self._mode_of_world[world]])

    def clear(self) -> None:
        wait(self._stepping)  # threads outlive an interrupted step
        self.scenario_of[:], self.slots.status["is_driving"] = -1, False

    def step(self, actions: np.ndarray, steps: int, observations: np.ndarray) -> None:
        running = np.flatnonzero(self._worlds_of(self.slots.status["is_driving"]))
        arguments = actions, _GAINS, steps, observations
        if self._threads == 1:
            step_slots(self._boxed, running, *arguments)
        else:
            self._stepping = [
                self._executor.submit(step_slots, self._boxed, part, *arguments)
                for part in np.array_split(running, self._threads)
            ]
            for thread in self._stepping:
                thread.result()

    def start(
        self, free: np.ndarray, entries: np.ndarray | None, shifts: np.ndarray, observations: np.ndarray
    ) -> np.ndarray:
        """Starts slots in new worlds of some entries of the pool, or in the worlds that there are. Returns the rest."""
        which = np.flatnonzero(self.scenario_of >= 0) if entries is None else self._open(entries, free)
        taken = start_slots(self._boxed, which, entries is not None, free, shifts, observations)
        return free[taken:]

    def surroundings(self) -> list[Surroundings]:
        return surroundings_of(self._boxed)

    def close(self) -> None:
        self._executor.shutdown()

    def _worlds_of(self, slots: np.ndarray) -> np.ndarray:
        """The mask of the worlds that hold a mask's slots."""
        return np.bincount(self.slots.status["world"][slots], minlength=len(slots)) > 0

    def _open(self, entries: np.ndarray, free: np.ndarray) -> np.ndarray:
        """A slot that has only just ended still holds its world. With one slot in each, a slot keeps its world."""
        is_held = np.ones(len(self.scenario_of), bool)
        is_held[free] = False
        which = np.flatnonzero(~self._worlds_of(is_held))[: len(entries)]
        self._make_room(which[-1] + 1)
        tasks, *modes = self._pool.lists
        assign(self._worlds.tasks, which, tasks, entries)
        for mode, scenarios in enumerate(modes):
            own = self._mode_of_world[which] == mode
            assign(self._worlds.scenarios, which[own], scenarios, entries[own])
        self.scenario_of[which] = self._pool.scenario_at[entries]
        return which

    def _make_room(self, worlds: int) -> None:
        size, count, (*_, state, slot_of) = self._pool.size, len(self.scenario_of), self._worlds
        if size != self._size or worlds > len(slot_of):
            worlds = len(slot_of) if worlds <= len(slot_of) else min(2 * worlds, count)
            self._worlds = self._worlds._replace(
                state=moved_into(state, State.empty(worlds, size, _HISTORY)),
                slot_of=moved_into(slot_of, np.zeros((worlds, size.agents), np.int64)),
            )
            self.slots, self._size = moved_into(self.slots, Slots.empty(count, size)), size
            self._boxed = repeated((self._worlds, self.slots), 1)
