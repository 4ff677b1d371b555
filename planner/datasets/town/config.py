"""What can be chosen about a town."""

import math
from dataclasses import dataclass

from planner.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class TownConfig:
    """Densities are counts per 100 m: of lane for vehicles, and of kerb for the rest.

    For about nuPlan's load (100 objects a frame, 5,000 lanes and connectors), take `grid_size=15`,
    `vertex_spacing_m=0.25`, `vehicle_density=2.5`, `pedestrian_density=28` and `parked_density=12`.
    """

    seed: int = 0
    logs: int = 24
    duration_s: float = 60.0
    grid_size: int = 4  # junctions along each side
    vertex_spacing_m: float = 1.0  # of centrelines; nuPlan's maps have about 0.25
    vehicle_density: float = 1.0  # a few of them are cyclists
    pedestrian_density: float = 0.7
    parked_density: float = 3.0  # cars and cones, on the roads that have a parking strip

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                allowed = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                raise InputError(f"The town's {name} is {value}, but must be {allowed}.")


_RANGES = {
    "seed": (0, math.inf),
    "logs": (1, math.inf),
    "duration_s": (10, 3600),
    "grid_size": (2, math.inf),
    "vertex_spacing_m": (0.1, 2),
    "vehicle_density": (0, 4),
    "pedestrian_density": (0, 50),
    "parked_density": (0, 12),
}
