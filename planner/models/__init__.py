"""The networks, their losses and validation metrics, and loading them from checkpoints."""

from planner.support.registry import Registry

MODELS = Registry(
    "model", routegcn="planner.models.routegcn:RouteGCN", lanegcn="planner.models.lanegcn:LaneGCN"
)

POLICIES = Registry("policy", mlp="planner.models.policy:MLPPolicy")

LOSSES = Registry(
    "loss",
    imitation="planner.models.losses:imitation",
    likeliest="planner.models.losses:likeliest",
    speed="planner.models.losses:speed",
    path="planner.models.losses:path",
    progress="planner.models.losses:progress",
    mode_choice="planner.models.losses:mode_choice",
    forecast="planner.models.losses:forecast",
    off_road="planner.models.safety_losses:off_road",
    collision="planner.models.safety_losses:collision",
    time_to_collision="planner.models.safety_losses:time_to_collision",
)

# Validation metrics. `FeatureSet.metrics` lists those that are measured.
METRICS = Registry(
    "metrics",
    ade="planner.models.metrics:ade",
    fde="planner.models.metrics:fde",
    ahe="planner.models.metrics:ahe",
    fhe="planner.models.metrics:fhe",
    miss_rate="planner.models.metrics:miss_rate",
    min_ade="planner.models.metrics:min_ade",
    constant_velocity_ade="planner.models.metrics:constant_velocity_ade",
)

# Other programs' checkpoints. A reader takes a path and feature settings, and returns a Trained or None.
CHECKPOINT_READERS = Registry("checkpoint")
