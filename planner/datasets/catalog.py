"""The datasets by name. Each reader is imported when it is asked for."""

from importlib import import_module

from planner.datasets.dataset import Dataset
from planner.support.errors import InputError, did_you_mean

DATASETS = {"nuplan": "NuPlan", "argoverse": "Argoverse", "interaction": "Interaction"}


def dataset_class(name: str) -> type[Dataset]:
    """Its keyword arguments are the `data.*` keys."""
    if name not in DATASETS:
        raise InputError(f"data={name}: must be one of {', '.join(DATASETS)}.{did_you_mean(name, DATASETS)}")
    return getattr(import_module(f"planner.datasets.{name}"), DATASETS[name])
