"""Running means of the training steps' losses and logs, and a count of the skipped steps."""

import logging
from typing import Any, NamedTuple

from planner.support.errors import InputError
from planner.trainer.aggregation import WeightedMeans, flatten, read_rows, scalar, step_values
from planner.trainer.distributed import ProcessGroup
from planner.trainer.optimization import StepStatus
from planner.trainer.task import Step

log = logging.getLogger(__name__)


class BatchLog(NamedTuple):
    """What is kept of a batch until its step has been read back."""

    size: int
    values: dict[str, Any]
    ids: Any

    @classmethod
    def of(cls, step: Step) -> "BatchLog":
        values = step_values(step)
        if taken := values.keys() & {"grad_norm", "lr", "skipped_steps"}:
            raise InputError(f"Step.logs uses {min(taken)!r}, which the trainer logs itself. Rename it.")
        return cls(int(step.size), values, step.ids)


class _RankReport(NamedTuple):
    """One rank's numbers for one step, read back."""

    status: dict[str, float]
    batches: list[tuple[int, dict[str, float]]]
    sample_ids: list[str]  # only if the step was skipped


class StepLog:
    """Holds each step's numbers on the device until `read_back` reads many at once.

    Steps are then added in step and rank order, so no figure depends on when that happened.
    """

    def __init__(self, group: ProcessGroup, max_nonfinite_steps: int) -> None:
        self.group, self.max_nonfinite_steps = group, max_nonfinite_steps
        self.recent, self.epoch = WeightedMeans(), WeightedMeans()
        self.skipped_steps = 0
        self.streak = 0
        self._pending: list[tuple[int, dict[str, Any], list[BatchLog]]] = []

    def add(self, step: int, status: StepStatus, batch_logs: list[BatchLog]) -> None:
        values = {name: scalar(value, name) for name, value in status._asdict().items()}
        self._pending.append((step, values, batch_logs))

    def read_back(self) -> None:
        """Read back the pending steps. All processes call this together, and come to the same result."""
        pending, self._pending = self._pending, []
        statuses = read_rows([status for _, status, _ in pending])
        rows = iter(read_rows([batch.values for _, _, batch_logs in pending for batch in batch_logs]))
        own = [
            _RankReport(
                status,
                [(batch.size, next(rows)) for batch in batch_logs],
                _sample_ids(batch_logs) if status["skipped"] else [],
            )
            for status, (_, _, batch_logs) in zip(statuses, pending, strict=True)
        ]
        for (step, _, _), *reports in zip(pending, *self.group.all_gather(own), strict=True):
            if reports[0].status["skipped"]:
                self._note_skipped(step, reports)
                continue
            self.streak = 0
            self.recent.add({"grad_norm": reports[0].status["grad_norm"]}, 1)
            for size, values in (batch for report in reports for batch in report.batches):
                self.recent.add(values, size)
                self.epoch.add(values, size)

    def _note_skipped(self, step: int, reports: list[_RankReport]) -> None:
        culprits = [report for report in reports if report.status["culprit"]] or reports
        ids = [name for report in culprits for name in report.sample_ids]
        names = ", ".join(ids) or "unnamed (see Step.ids)"
        self.skipped_steps += 1
        if self.group.is_main:
            log.warning("Step %d was skipped: its loss or gradient is not finite. Samples: %s", step, names)
        if not reports[0].status["rescaled"]:
            self.streak += 1
        if self.streak >= self.max_nonfinite_steps:
            raise FloatingPointError(
                f"{self.streak} steps in a row, up to step {step}, had a non-finite loss or gradient "
                f"(trainer.max_nonfinite_steps). The checkpoints are unharmed. Last samples: {names}"
            )

    def take_recent(self, lr: float) -> dict[str, float]:
        """The means since the last call."""
        self.read_back()
        means = self.recent.take() or {"loss": float("nan")}
        return flatten({**means, "lr": lr, "skipped_steps": self.skipped_steps}, "train/")

    def take_epoch(self) -> dict[str, float]:
        self.read_back()
        return flatten(self.epoch.take() or {"loss": float("nan")}, "train_epoch/")

    def state_dict(self) -> dict[str, Any]:
        self.read_back()
        return {
            "recent": self.recent.totals,
            "epoch": self.epoch.totals,
            "skipped_steps": self.skipped_steps,
            "streak": self.streak,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.recent, self.epoch = WeightedMeans(state["recent"]), WeightedMeans(state["epoch"])
        self.skipped_steps, self.streak = state["skipped_steps"], state["streak"]


def _sample_ids(batch_logs: list[BatchLog]) -> list[str]:
    lists = (batch.ids.tolist() if hasattr(batch.ids, "tolist") else batch.ids for batch in batch_logs)
    return [str(name) for names in lists for name in names]
