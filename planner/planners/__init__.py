"""The built-in planners."""

from planner.support.registry import Registry

# A class's keyword arguments are its `planner.*` keys.
PLANNERS = Registry(
    "planner",
    log_future="planner.planners.log_future:LogFuturePlanner",
    simple="planner.planners.simple:SimplePlanner",
    idm="planner.planners.idm:IDMPlanner",
    pdm_closed="planner.planners.pdm:PDMClosedPlanner",
    ml="planner.planners.ml:MLPlanner",
    policy="planner.planners.policy:PolicyPlanner",
    hybrid="planner.planners.hybrid:HybridPlanner",
)

OFFICIAL_TRAFFIC = "idm"  # as `traffic`, this name is nuplan-devkit's reactive traffic, and not the planner

# For planners written against another interface. Each takes a factory or an instance, and gives None or a class
# that is built from the factory and a seed, and has `plan`.
ADAPTERS = Registry("adapter")
