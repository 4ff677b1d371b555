"""The networks, their losses and validation metrics, and loading them from checkpoints."""

from planner.support.registry import Registry

MODELS = Registry("model", lanegcn="planner.models.lanegcn:LaneGCN")

LOSSES = Registry(
    "loss",
    imitation="planner.models.losses:imitation",
    likeliest="planner.models.losses:likeliest",
    speed="planner.models.losses:speed",
    path="planner.models.losses:path",
    mode_choice="planner.models.losses:mode_choice",
    forecast="planner.models.losses:forecast",
    off_road="planner.models.safety_losses:off_road",
    collision="planner.models.safety_losses:collision",
)

# Validation metrics that only some feature sets allow. Each lists its own in `FeatureSet.further_metrics`.
METRICS = Registry("metrics", constant_velocity_ade="planner.models.metrics:constant_velocity_ade")

# Other programs' checkpoints. A reader takes a path and feature settings, and returns a Trained or None.
CHECKPOINT_READERS = Registry("checkpoint")
