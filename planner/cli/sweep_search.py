"""A search in which Optuna chooses the jobs and Hydra launches them. Hydra's own plug-in needs Optuna 2."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any, Literal

import yaml

from planner.cli import INTERRUPTED
from planner.cli.sweep_arguments import Arguments, Interval, Values
from planner.cli.sweep_job import Outcome, objective_in, values_in
from planner.support.errors import InputError, describe
from planner.support.files import atomic_write
from planner.support.settings import convert, from_mapping
from planner.support.validation import PositiveInt, check_fields, require

Launch = Callable[[Mapping[int, Sequence[str]]], list[Outcome]]  # runs jobs, given by number as their values

_KEY, _SAMPLER_KEY = "hydra.sweeper.", "hydra.sweeper.sampler."
_SAMPLERS = {
    "tpe": "TPESampler",
    "random": "RandomSampler",
    "grid": "GridSampler",
    "cmaes": "CmaEsSampler",
    "nsgaii": "NSGAIISampler",
}


@dataclass(frozen=True)
class _Settings:
    direction: Literal["minimize", "maximize"]
    study_name: str
    n_trials: PositiveInt = 20
    n_jobs: PositiveInt = 2  # trials that are chosen and launched together
    storage: str | None = None
    sampler: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_fields(self, _Settings, _KEY)


class Search:
    def __init__(self, command: str, options: Any, arguments: Arguments, folder: Path) -> None:
        if find_spec("optuna") is None:
            raise InputError(
                "hydra/sweeper=optuna needs an extra. In planner's folder, run: pip install '.[sweep]'"
            )
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        rises = command == "simulate" or (
            hasattr(options, "trainer") and options.trainer.monitor_mode == "max"
        )
        given: dict[str, Any] = {"direction": "maximize" if rises else "minimize", "study_name": str(folder)}
        for key, text in arguments.settings().items():
            if key.startswith(_SAMPLER_KEY):
                given.setdefault("sampler", {})[key.removeprefix(_SAMPLER_KEY)] = _typed(text)
            elif key.startswith(_KEY):
                given[key.removeprefix(_KEY)] = text
        self._command, self._folder, self._settings = command, folder, from_mapping(_Settings, given, _KEY)
        kind = arguments.settings().get("hydra/sweeper/sampler") or "tpe"
        require(kind in _SAMPLERS, "hydra/sweeper/sampler", kind, f"must be one of {', '.join(_SAMPLERS)}")
        self._is_grid = kind == "grid"
        self._space = {key: _distribution(key, one, self._is_grid) for key, one in arguments.swept.items()}
        self._study = self._open_study()
        self._study.sampler = self._sampler(getattr(optuna.samplers, _SAMPLERS[kind]))

    def run(self, launch: Launch) -> None:
        """Runs a sweep's stored trials again, which continues them, and then adds trials."""
        from optuna.trial import TrialState

        earlier = [one for one in self._study.trials if one.user_attrs.get("sweep") == str(self._folder)]
        ended = {one.number for one in earlier if one.state.is_finished()}
        trials = chain(earlier, self._new_trials())
        while batch := {one.number: _values(one) for one in islice(trials, self._settings.n_jobs)}:
            for number, _, status, objective in launch(batch):
                if status in (None, INTERRUPTED):
                    return
                if number not in ended:
                    with suppress(*[RuntimeError] * self._is_grid):  # with which it says that it is through
                        self._study.tell(
                            number, objective and objective[1], None if objective else TrialState.FAIL
                        )

    def write_result(self) -> None:
        """The best job in the folder, whether or not it ran this time."""
        jobs = sorted(job for job in self._folder.glob("*/") if values_in(job) is not None)
        finished = {job: found[1] for job in jobs if (found := objective_in(job, self._command))}
        if not finished:
            return
        best = (max if self._settings.direction == "maximize" else min)(finished, key=finished.__getitem__)
        pairs = (word.partition("=") for word in values_in(best) or ())
        values = {f"++{key}": _typed(text) for key, _, text in pairs}
        result = {"name": "optuna", "best_params": values, "best_value": finished[best]}
        with atomic_write(self._folder / "optimization_results.yaml") as file:
            file.write(yaml.safe_dump(result, sort_keys=False, allow_unicode=True).encode())

    def _open_study(self) -> Any:
        import optuna

        settings = self._settings
        try:
            return optuna.create_study(
                storage=settings.storage,
                study_name=settings.study_name,
                direction=settings.direction,
                load_if_exists=True,
            )
        except Exception as error:  # each database has its own
            cause = describe(error.__cause__ or error).splitlines()[0]
            raise InputError(f"{_KEY}storage: cannot hold the study ({cause}).") from error

    def _sampler(self, kind: Any) -> Any:
        """With a seed, a repeated search asks for the same jobs. A stored one must not draw its first ones again."""
        keys = {"seed": 0} | self._settings.sampler
        if self._is_grid:
            keys["search_space"] = {key: one.choices for key, one in self._space.items()}
        elif keys["seed"] is not None:
            keys["seed"] = convert(int, keys["seed"], f"{_SAMPLER_KEY}seed") + len(self._study.trials)
        try:
            return kind(**keys)
        except (TypeError, ValueError) as error:
            raise InputError(f"{_KEY}sampler: {error}.") from error

    def _new_trials(self) -> Iterator[Any]:
        most = math.prod(len(one.choices) for one in self._space.values()) if self._is_grid else math.inf
        while len(self._study.get_trials(deepcopy=False)) < min(self._settings.n_trials, most):
            trial = self._study.ask(self._space)
            trial.set_user_attr("sweep", str(self._folder))  # several may share a study
            yield trial


def _distribution(key: str, values: Values, is_grid: bool) -> Any:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(values, Interval):
        require(not is_grid, key, "interval(...)", "a grid needs a list or a range")
        kind: Any = IntDistribution if isinstance(values.start, int) else FloatDistribution
        try:
            return kind(values.start, values.end, log=values.is_log)
        except ValueError as error:
            raise InputError(f"{key}: {error}") from error
    if isinstance(values, range) and not is_grid:
        low, high = sorted((values[0], values[-1]))
        return IntDistribution(low, high, step=abs(values.step))
    return CategoricalDistribution(list(map(str, values)))


def _values(trial: Any) -> list[str]:
    return [f"{key}={value}" for key, value in trial.params.items()]


def _typed(text: str | None) -> Any:
    """A number, true or false, if that is all that the text says."""
    with suppress(ValueError):
        if isinstance(value := json.loads(text or ""), int | float):
            return value
    return text
