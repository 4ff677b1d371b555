"""The worker that holds a GPU for `ml` and `hybrid`. Workers of its own do the simulating."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from inspect import signature
from typing import Any

from planner.evaluation.run_planner import LoadedPlanner
from planner.evaluation.stage import Stage, run_stage
from planner.evaluation.time_limit import time_limit, uncounted
from planner.evaluation.worker import Failures, ScenarioWorker, Task
from planner.models.model import Model
from planner.planners.serving import ModelServer, ServedModel
from planner.support.serving import ServedWorkers, ask, even_groups


@dataclass(kw_only=True)
class NetworkWorker(ScenarioWorker):
    """It divides each task among `served` workers, and runs the networks for them."""

    served: int
    models: dict[str, Model] = field(default_factory=dict)  # by planner

    def close(self) -> None:
        self._workers.close()

    @cached_property
    def _workers(self) -> ServedWorkers:
        return ModelServer(self.models, self._limited).workers(self.served, self.settings.lockstep)

    def _limited(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with time_limit(self.settings.time_limit_s, may_exit=self.advance is None) as limited:
            return limited(function, *arguments)

    def _run(self, task: Task) -> Failures:
        names = {self.writers[run].planner for pending in task for run in pending.runs}
        self.models.update({name: self.planners[name].instance.model for name in names})
        same = {one.name: getattr(self, one.name) for one in fields(ScenarioWorker)}
        worker = replace(_ServedWorker(**same), id=f"{self.id}-{id(self)}")
        groups = even_groups(task, self.served, self.settings.lockstep)
        return run_stage(Stage(groups, self._workers, 0), worker)


class _ServedWorker(ScenarioWorker):
    def _load(self, name: str, factory: Callable[..., Any]) -> LoadedPlanner:
        given = partial(factory)  # of a class that can be served
        settings = signature(given.func).bind(*given.args, **given.keywords).arguments
        planner = super()._load(name, partial(given.func, **settings | {"device": "cpu"}))
        planner.instance.model = ServedModel(planner.instance.features, name, partial(uncounted, ask))
        return planner
