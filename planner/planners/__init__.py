"""The built-in planners, by name. Each is imported when it is asked for, as some need torch."""

from importlib import import_module

from planner.support.errors import InputError, did_you_mean

PLANNERS = {
    "log_future": "planner.planners.log_future:LogFuturePlanner",
    "simple": "planner.planners.simple:SimplePlanner",
    "idm": "planner.planners.idm:IDMPlanner",
    "pdm_closed": "planner.planners.pdm:PDMClosedPlanner",
    "ml": "planner.planners.ml:MLPlanner",
    "hybrid": "planner.planners.hybrid:HybridPlanner",
}


def planner_class(name: str) -> type:
    """A built-in planner's class. Its keyword arguments are its settings."""
    if name not in PLANNERS:
        raise InputError(
            f"planner={name}: must be one of {', '.join(PLANNERS)}.{did_you_mean(name, PLANNERS)}"
        )
    module, _, attribute = PLANNERS[name].partition(":")
    return getattr(import_module(module), attribute)
