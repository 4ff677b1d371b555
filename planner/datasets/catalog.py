"""The built-in datasets, by name. Each is imported when it is asked for."""

from importlib import import_module
from typing import TYPE_CHECKING

from planner.support.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from planner.datasets.dataset import Dataset

DATASETS = {
    "nuplan": "planner.datasets.nuplan:NuPlan",
    "argoverse": "planner.datasets.argoverse:Argoverse",
    "interaction": "planner.datasets.interaction:Interaction",
}


def dataset_class(name: str) -> "type[Dataset]":
    """A built-in dataset's class. Its keyword arguments are the `data.*` keys."""
    if name not in DATASETS:
        raise InputError(f"data={name}: must be one of {', '.join(DATASETS)}.{did_you_mean(name, DATASETS)}")
    module, _, attribute = DATASETS[name].partition(":")
    return getattr(import_module(module), attribute)
