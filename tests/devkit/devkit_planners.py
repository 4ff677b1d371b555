"""Planners written against nuplan-devkit. Import it only in tests marked `devkit`."""

import random

import numpy as np
from nuplan.common.actor_state.agent import Agent
from nuplan.planning.simulation.observation.observation_type import Sensors
from nuplan.planning.simulation.planner.simple_planner import SimplePlanner
from shapely import Polygon
from torch.nn import Linear


def box_values(box):
    numbers = *box.center, box.velocity.x, box.velocity.y, box.box.length, box.box.width, box.box.height
    return (
        box.track_token,
        box.tracked_object_type,
        isinstance(box, Agent),
        box.metadata.category_name,
    ), numbers


def ego_values(state):
    motion = state.dynamic_car_state
    rates = motion.angular_velocity, motion.angular_acceleration, motion.tire_steering_rate
    return *list(state)[1:], *state.center, *rates, state.car_footprint.length, state.car_footprint.width


class Spy(SimplePlanner):
    """Drives in a curve, and notes all that it is shown."""

    def __init__(self, names, numbers):
        super().__init__(10.0, 0.25, [0.3, 0.0], 9.0, 0.02)
        self.names, self.numbers = names, numbers

    def initialize(self, initialization):
        self.names.append((initialization.route_roadblock_ids, initialization.map_api.map_name))
        self.numbers += initialization.mission_goal

    def compute_planner_trajectory(self, current_input):
        history, iteration = current_input.history, current_input.iteration
        times = [state.time_us for state in history.ego_states]
        self.names.append((iteration.index, iteration.time_us, times, history.sample_interval, len(history)))
        self.names.append(list(current_input.traffic_light_data))
        for state, detections in list(zip(history.ego_states, history.observations, strict=True))[::7]:
            self.numbers += ego_values(state)
            for names, numbers in map(box_values, detections.tracked_objects):
                self.names.append(names)
                self.numbers += numbers
        return super().compute_planner_trajectory(current_input)

    def generate_planner_report(self, clear_stats=True):
        self.names.append("report")


class Gambler(SimplePlanner):
    def __init__(self, top_speed: float = 9.0):
        super().__init__(10.0, 0.25, [0.3, 0.0], top_speed, 0.05 * random.random() * np.random.rand())  # noqa: NPY002


class Seer(SimplePlanner):
    def __init__(self):
        super().__init__(10.0, 0.25, [0.0, 0.0])

    def observation_type(self):
        return Sensors


class Fussy(Gambler):
    def initialize(self, initialization):
        if "boston" in initialization.map_api.map_name:
            initialization.map_api.get_raster_map([])


class Late(Gambler):
    def initialize(self, initialization):
        self.network = Linear(1, 1)


class Surveyor(Gambler):
    corners = None

    def compute_planner_trajectory(self, current_input):
        slanted = Polygon([(0, 0), (4, 1), (3.5, 3), (-0.5, 2.1)])
        Surveyor.corners = slanted.minimum_rotated_rectangle.exterior.coords[:3]
        return super().compute_planner_trajectory(current_input)
