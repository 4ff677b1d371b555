"""Dataset readers, a folder each, and the choice of scenarios from them."""

from planner.support.registry import Registry

# Subclasses of Dataset. Their keyword arguments are the `data.*` keys.
DATASETS = Registry(
    "data",
    nuplan="planner.datasets.nuplan:NuPlan",
    argoverse="planner.datasets.argoverse:Argoverse",
    interaction="planner.datasets.interaction:Interaction",
    waymo="planner.datasets.waymo:Waymo",
    generated="planner.datasets.generated:Generated",
)
