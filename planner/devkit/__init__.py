"""All that exists for nuplan-devkit: its features, network, checkpoints, planners, result files and scripts.

Importing this package registers them. No package below it knows of them in any other way.
"""

from planner.features import AUGMENTATIONS, FEATURE_SETS
from planner.models import CHECKPOINT_READERS, LOSSES, METRICS, MODELS
from planner.planners import ADAPTERS

ADAPTERS.register(devkit="planner.devkit.planners:adapter_for")
FEATURE_SETS.register(devkit="planner.devkit.features:DevkitFeatures")
AUGMENTATIONS.register(devkit="planner.devkit.augmentation:DevkitAugmentation")
MODELS.register(lanegcn_devkit="planner.devkit.network:DevkitLaneGCN")
CHECKPOINT_READERS.register(devkit="planner.devkit.checkpoint:read_checkpoint")
LOSSES.register(
    devkit_imitation="planner.devkit.losses:devkit_imitation",
    devkit_decay="planner.devkit.losses:devkit_decay",
)
METRICS.register(
    avg_displacement_error="planner.models.metrics:ade",
    final_displacement_error="planner.models.metrics:fde",
    avg_heading_error="planner.devkit.losses:avg_heading_error",
    final_heading_error="planner.devkit.losses:final_heading_error",
)
