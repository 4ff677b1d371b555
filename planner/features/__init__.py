"""From a scene and its map to the arrays that a network reads. Caching and simulation share this one path."""

from planner.support.registry import Registry

FEATURE_SETS = Registry(
    "features",
    default="planner.features.default:DefaultFeatures",
    polylines="planner.features.polylines:PolylineFeatures",
)
AUGMENTATIONS = Registry(
    "augmentation",
    perturb="planner.features.random_changes:Perturbation",
    mirror="planner.features.random_changes:Mirror",
)
