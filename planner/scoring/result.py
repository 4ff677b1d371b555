"""What scoring says about one scenario."""

from dataclasses import dataclass, field

import numpy as np

from planner.scoring.weights import points_lost


@dataclass(frozen=True)
class Violation:
    """When and why a point was lost, or a traffic rule broken."""

    metric: str
    sample: int
    time_s: float  # since the first sample
    what: str
    track_id: str | None = None  # the other road user
    collision: str | None = None  # a CollisionKind in lower case

    def __str__(self) -> str:
        return f"{self.what} at {self.time_s:.1f} s"


@dataclass(frozen=True, eq=False)
class Metric:
    """One result, under nuplan-devkit's names."""

    name: str
    score: float | None  # None for a result that only informs, and for a traffic rule that was not met
    statistics: dict[str, float]  # in the devkit's order; some are bool or int
    series: np.ndarray | None = None  # a value a sample; in open loop, a value an evaluated sample
    violations: tuple[Violation, ...] = ()


@dataclass(frozen=True, eq=False)
class ScenarioScore:
    score: float  # 0 to 1: the official one, or that of a hard case
    metrics: dict[str, Metric]
    custom: dict[str, float] = field(default_factory=dict)  # the user's own metrics, by column
    custom_errors: dict[str, str] = field(default_factory=dict)  # why any of them gave no value

    @property
    def points_lost(self) -> dict[str, float]:
        """Each official metric's part of what the score lacks of 1, the largest first."""
        return points_lost({name: metric.score for name, metric in self.metrics.items()})

    @property
    def violations(self) -> list[Violation]:
        """Those of the costliest metric first."""
        lost = self.points_lost
        metrics = sorted(self.metrics.values(), key=lambda metric: -lost.get(metric.name, 0.0))
        return [violation for metric in metrics for violation in metric.violations]

    @property
    def reason(self) -> str:
        """Why the score is below 1, in a sentence; empty when nothing was lost."""
        scored = self.points_lost
        return "; ".join([str(one) for one in self.violations if one.metric in scored][:3])


def violation_at(
    metric: str, time_us: np.ndarray, sample: int | np.integer, what: str, **details: str
) -> Violation:
    return Violation(metric, int(sample), float(time_us[sample] - time_us[0]) / 1e6, what, **details)
