"""Scenarios that could not be driven or scored."""

import traceback
from pathlib import Path
from typing import NamedTuple

from planner.datasets.dataset import Scenario
from planner.scoring.result import Violation, violation_at
from planner.scoring.rollout import Rollout
from planner.support.errors import InputError, describe

_LONGEST_TRACEBACK = 50_000  # letters; its end is kept


class ScenarioFailure(NamedTuple):
    scenario: str
    log_name: str
    scenario_type: str
    reason: str
    step: int | None = None  # the last of its rollout, if that was kept
    traceback: str | None = None

    @classmethod
    def of(cls, scenario: Scenario, error: BaseException | str, step: int | None = None) -> "ScenarioFailure":
        names = scenario.token, scenario.log.name, scenario.type
        if isinstance(error, str):
            return cls(*names, error)
        reason = describe(error)
        if not isinstance(error, InputError) and error.__traceback__:
            place = traceback.extract_tb(error.__traceback__)[-1]
            reason += f" ({Path(place.filename).name}, line {place.lineno})"
        return cls(*names, reason, step, "".join(traceback.format_exception(error))[-_LONGEST_TRACEBACK:])


def as_violation(failure: ScenarioFailure, rollout: Rollout) -> Violation:
    """So that it is marked and captioned like one."""
    return violation_at("failed", rollout.time_us, len(rollout) - 1, f"failed: {failure.reason[:200]}")
