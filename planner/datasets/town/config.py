"""What can be chosen about a town."""

from dataclasses import dataclass
from typing import Annotated

from planner.support.validation import NonNegativeInt, PositiveInt, between, check_fields, whole


@dataclass(frozen=True, kw_only=True)
class TownConfig:
    """Densities are rough counts per 100 m: of lane for vehicles, and of kerb for the rest.

    There are fewer vehicles where queues fill the streets. Pedestrians appear and vanish at corners.

    For about nuPlan's load (100 objects a frame, 5,000 lanes and connectors), take `grid_size=15`,
    `vertex_spacing_m=0.25`, `vehicle_density=2.5`, `pedestrian_density=28` and `parked_density=12`.
    """

    seed: NonNegativeInt = 0
    logs: PositiveInt = 24
    duration_s: Annotated[float, between(10, 3600)] = 60.0
    grid_size: Annotated[int, whole(2)] = 4  # junctions along each side
    vertex_spacing_m: Annotated[float, between(0.1, 2)] = 1.0  # of centrelines; nuPlan's maps have about 0.25
    vehicle_density: Annotated[float, between(0, 4)] = 1.0  # a few of them are cyclists
    pedestrian_density: Annotated[float, between(0, 150)] = 0.7
    parked_density: Annotated[float, between(0, 12)] = 3.0  # cars and cones, where there is a parking strip

    def __post_init__(self) -> None:
        check_fields(self, TownConfig, "")
