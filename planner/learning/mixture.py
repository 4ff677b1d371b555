"""The datasets of a training, each under its name. One that is alone has none."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import combinations

from planner.datasets.dataset import Dataset
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.splits import Split, SplitName
from planner.support.errors import InputError, some_of
from planner.support.validation import NonNegative, check, require

_TAKEN = ("terms", "closed_loop", "loss")  # among the names of validation metrics


@dataclass(frozen=True)
class DataSource:
    """One of several datasets in a training. What is not given here is as `train` was given it.

    Its share of the samples drawn is its share of the weights, whatever its size. At 0 it only validates.
    """

    dataset: Dataset | type[Dataset]
    weight: NonNegative = 1.0
    split: Split | SplitName | None = None
    scenario_filter: ScenarioFilter | None = None


Datasets = Mapping[str, DataSource | Dataset | type[Dataset]]


def checked_sources(datasets: Datasets) -> dict[str, DataSource]:
    sources = {
        name: one if isinstance(one, DataSource) else DataSource(one) for name, one in datasets.items()
    }
    for name, source in sources.items():
        is_name = isinstance(name, str) and re.fullmatch(r"[\w-]+", name) and name not in _TAKEN
        require(
            bool(is_name), "data", name, f"a name is letters, digits, - and _, and not {', '.join(_TAKEN)}"
        )
        check(NonNegative, f"data.{name}.weight", source.weight)
        require(
            issubclass(kind_of(source.dataset), Dataset),
            f"data.{name}",
            source.dataset,
            "must be a dataset, such as Waymo(root)",
        )
    if not any(source.weight for source in sources.values()):
        raise InputError("data: no dataset has a weight above 0, so there is nothing to train on.")
    logs = {name: one.dataset.layout for name, one in sources.items() if isinstance(one.dataset, Dataset)}
    for one, other in combinations(logs, 2):
        if sources[one].dataset.roots != sources[other].dataset.roots and (
            both := logs[one].keys() & logs[other].keys()
        ):
            raise InputError(
                f"data.{one} and data.{other}: both have logs called {some_of(sorted(both), 3)}. Keep each name in one."
            )
    return sources


def kind_of(dataset: Dataset | type[Dataset]) -> type[Dataset]:
    return dataset if isinstance(dataset, type) else type(dataset)


def name_in_cache(name: str, sources: Mapping[str, DataSource]) -> str:
    """A cache knows a dataset by its class, and needs its name only to tell it from another of that class."""
    kinds = [kind_of(source.dataset) for source in sources.values()]
    return name if kinds.count(kind_of(sources[name].dataset)) > 1 else ""


@contextmanager
def about(name: str) -> Iterator[None]:
    """Has an error say which of the datasets it is about."""
    try:
        yield
    except InputError as error:
        if not name:
            raise
        raise InputError(f"data.{name}: {error}") from error
