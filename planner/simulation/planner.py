"""The two shapes that a planner can have."""

from collections.abc import Callable, Sequence
from typing import Protocol

from planner.simulation.observation import Observation
from planner.simulation.plan import Plan


class Planner(Protocol):
    """Drives one scenario; each gets a new instance. Set `history_s` to see more than 2.2 s of the past."""

    def plan(self, observation: Observation) -> Plan: ...


class BatchPlanner(Protocol):
    """Drives many scenarios at once; one instance serves all of a worker's batches.

    After a call that raised, it is asked again for the same step, one observation at a time.
    """

    def plan_batch(self, observations: Sequence[Observation]) -> Sequence[Plan]: ...


PlannerFactory = Callable[[], Planner | BatchPlanner]  # a class, or a `functools.partial` of one
