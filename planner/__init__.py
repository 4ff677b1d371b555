"""Train and score learned driving planners. docs/api.md describes the names below.

They load on first use, so that the command line starts quickly and rule-based runs never import torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "support.errors": ["InputError"],
    "support.workers": ["Workers"],
    "scene.scene": ["LightStatus", "ObjectKind", "Scene"],
    "scene.lane_map": ["LaneMap"],
    "scene.frames": ["to_local", "to_world"],
    "datasets.nuplan": ["NuPlan"],
    "datasets.argoverse": ["Argoverse"],
    "datasets.interaction": ["Interaction"],
    "datasets.town": ["TownConfig", "generate_town"],
    "datasets.filter": ["ScenarioFilter"],
    "datasets.splits": ["Split"],
    "features.builders": ["FeatureBuilder"],
    "features.default": ["DefaultFeatures"],
    "features.devkit": ["DevkitFeatures"],
    "features.perturbation": ["Perturbation"],
    "cache.reader": ["Cache"],
    "models.batch": ["SceneGraph", "collate"],
    "models.model": ["Model", "Prediction"],
    "models.lanegcn": ["LaneGCN"],
    "models.checkpoint": ["load_model"],
    "scoring.rollout": ["Rollout"],
    "simulation": ["LQR", "Observation", "Plan", "Simulation", "Traffic"],
    "scoring.score": ["score_rollout"],
    "planners.ml": ["MLPlanner"],
    "planners.hybrid": ["HybridPlanner"],
    "report": ["write_report"],
    "report.gif": ["write_gif"],
    "pipeline.cache": ["build_cache"],
    "pipeline.sampling": ["Sampling"],
    "pipeline.closed_loop": ["ClosedLoop", "load_episodes"],
    "pipeline.rollouts": ["RolloutTraining"],
    "pipeline.train": ["evaluate", "train"],
    "pipeline.simulate": ["simulate"],
    "pipeline.run": ["Run"],
    "pipeline.rescore": ["rescore"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
