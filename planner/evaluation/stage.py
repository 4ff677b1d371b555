"""Running a simulation's tasks on workers, and making good the loss of one."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from planner.evaluation.worker import Failures, PendingScenario, ScenarioWorker, Task
from planner.runs.failures import ScenarioFailure
from planner.support.errors import InputError, some_of
from planner.support.processes import WorkerLost
from planner.support.workers import Workers

log = logging.getLogger(__name__)


class Stage(NamedTuple):
    """Tasks, and the workers and GPUs that take them."""

    tasks: list[Task]
    workers: Workers
    gpus: int
    served: int = 0  # if not 0, each worker only runs the networks, for this many that simulate


def run_stage(stage: Stage, worker: ScenarioWorker) -> Failures:
    failures: Failures = []

    def attempt(tasks: Sequence[Task]) -> list[tuple[Task, Any]]:
        lost = []
        for task, outcome in stage.workers.run(worker, tasks, stage.gpus) if tasks else ():
            if isinstance(outcome, WorkerLost):
                if not worker.sign_of_life.exists():
                    names = {worker.writers[run].planner for item in task for run in item.runs}
                    raise InputError(
                        f"planner={some_of(sorted(names))}: cannot be built in a worker: {outcome}."
                    )
                lost.append((task, outcome))
            elif isinstance(outcome, Exception):
                raise outcome  # such as a full disk: no scenario's fault
            else:
                failures.extend(outcome)
                if worker.advance and not stage.workers.in_process:
                    worker.advance(sum(len(item.runs) for item in task))
        return lost

    def unsaved(lost: list[tuple[Task, Any]]) -> list[tuple[PendingScenario, Any]]:
        done = [writer.done() for writer in worker.writers] if lost else []
        return [
            (item._replace(runs=(run,)), cause)
            for task, cause in lost
            for item in task
            for run in item.runs
            if (item.scenario.log.name, item.scenario.token) not in done[run]
        ]

    try:
        # What a dead worker left undone runs again one scenario at a time, which singles out the cause.
        if suspects := unsaved(attempt(stage.tasks)):
            log.warning("A worker was lost; running its %d unsaved scenarios one by one.", len(suspects))
        for item, cause in unsaved(attempt([[item] for item, _ in suspects])):
            reason = f"crashed, ran out of memory or was stuck past the time limit: {cause}"
            failures.append((item.runs[0], ScenarioFailure.of(item.scenario, reason)))
    finally:
        worker.sign_of_life.unlink(missing_ok=True)
    return failures
