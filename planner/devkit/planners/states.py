"""Between our arrays and nuplan-devkit's states, detections and trajectories."""

import math

import numpy as np
from nuplan.common.actor_state.agent import Agent
from nuplan.common.actor_state.ego_state import EgoState
from nuplan.common.actor_state.oriented_box import OrientedBox
from nuplan.common.actor_state.scene_object import SceneObjectMetadata
from nuplan.common.actor_state.state_representation import StateSE2, StateVector2D, TimePoint
from nuplan.common.actor_state.static_object import StaticObject
from nuplan.common.actor_state.tracked_objects import TrackedObjects
from nuplan.common.actor_state.tracked_objects_types import TrackedObjectType
from nuplan.common.actor_state.vehicle_parameters import VehicleParameters, get_pacifica_parameters
from nuplan.common.maps.maps_datatypes import TrafficLightStatusData, TrafficLightStatusType
from nuplan.planning.simulation.observation.observation_type import DetectionsTracks
from nuplan.planning.simulation.trajectory.abstract_trajectory import AbstractTrajectory
from nuplan.planning.simulation.trajectory.interpolated_trajectory import InterpolatedTrajectory

from planner.scene.scene import (
    EGO_COLUMNS,
    FIRST_STATIC_KIND,
    STEP_US,
    ObjectKind,
    Scene,
    Vehicle,
)
from planner.simulation.plan import Plan, PlanError

_USUAL_HEIGHT_M = 1.7  # where a log has none: NaN would spread through a network
_TYPES = [(TrackedObjectType[kind.name], kind.name.lower()) for kind in ObjectKind]


def vehicle_parameters(vehicle: Vehicle) -> VehicleParameters:
    pacifica = get_pacifica_parameters()
    if vehicle == Vehicle():
        return pacifica
    rear_m = vehicle.length_m / 2 - vehicle.rear_axle_to_center_m
    return VehicleParameters(
        width=vehicle.width_m,
        front_length=vehicle.length_m - rear_m,
        rear_length=rear_m,
        cog_position_from_rear_axle=pacifica.cog_position_from_rear_axle
        * vehicle.wheelbase_m
        / pacifica.wheel_base,
        wheel_base=vehicle.wheelbase_m,
        vehicle_name="logged",
        vehicle_type="logged",
        height=pacifica.height,
    )


def ego_state(row: np.ndarray, time_us: int, vehicle: VehicleParameters) -> EgoState:
    """From a simulated state, or from a logged one, which lacks the last four columns."""
    values = row.tolist() + [0.0] * (EGO_COLUMNS - len(row))
    x, y, heading, vx, vy, ax, ay, steering, steering_rate, yaw_rate, yaw_acceleration = values
    return EgoState.build_from_rear_axle(
        StateSE2(x, y, heading),
        StateVector2D(vx, vy),
        StateVector2D(ax, ay),
        steering,
        TimePoint(int(time_us)),
        vehicle,
        angular_vel=yaw_rate,
        angular_accel=yaw_acceleration,
        tire_steering_rate=steering_rate,
    )


def detections(scene: Scene, frame: int) -> DetectionsTracks:
    return DetectionsTracks(TrackedObjects(tracked_objects(scene, frame)))


def put_in_reactive_order(seen: DetectionsTracks) -> None:
    """The devkit's reactive traffic lists cones after barriers and signs, and order can decide a planner's ties."""
    late = TrackedObjectType.TRAFFIC_CONE, TrackedObjectType.GENERIC_OBJECT
    seen.tracked_objects.tracked_objects.sort(key=lambda box: box.tracked_object_type in late)


def tracked_objects(scene: Scene, frame: int) -> list[Agent | StaticObject]:
    objects, time_us = scene.objects, int(scene.time_us[frame])
    rows = slice(*objects.offsets[frame : frame + 2])
    columns = objects.track, objects.kind, objects.position, objects.heading, objects.velocity, objects.size
    names, heights = (
        scene.track_ids[objects.track[rows]],
        np.nan_to_num(objects.height[rows], nan=_USUAL_HEIGHT_M),
    )
    found = []
    for name, height, track, kind, position, heading, velocity, size in zip(
        names.tolist(), heights.tolist(), *(column[rows].tolist() for column in columns), strict=True
    ):
        (tracked_type, category), box = _TYPES[kind], OrientedBox(StateSE2(*position, heading), *size, height)
        metadata = SceneObjectMetadata(time_us, f"{name}@{time_us}", track, name, category)
        if kind < FIRST_STATIC_KIND:
            found.append(Agent(tracked_type, box, StateVector2D(*velocity), metadata, math.nan))
        else:
            found.append(StaticObject(tracked_type, box, metadata))
    return found


def traffic_lights(scene: Scene, frame: int) -> list[TrafficLightStatusData]:
    lights, time_us = scene.lights, int(scene.time_us[frame])
    rows = slice(*lights.offsets[frame : frame + 2])
    return [
        TrafficLightStatusData(TrafficLightStatusType(status), lane, time_us)
        for status, lane in zip(lights.status[rows].tolist(), lights.lane_id[rows].tolist(), strict=True)
    ]


def mission_goal(goal: np.ndarray) -> StateSE2 | None:
    return None if np.isnan(goal).any() else StateSE2(*goal.tolist())


def route_ids(block_ids: np.ndarray) -> list[str]:
    return [str(block) for block in block_ids.tolist()]


def as_plan(trajectory: AbstractTrajectory) -> Plan:
    if not isinstance(trajectory, AbstractTrajectory):
        raise PlanError(f"the planner returned a {type(trajectory).__name__}, not an AbstractTrajectory")
    if type(trajectory).get_state_at_time is InterpolatedTrajectory.get_state_at_time:
        states = trajectory.get_sampled_trajectory()
    else:  # it interpolates in a way of its own, so it is asked for the times that the tracker reads
        times_us = range(int(trajectory.start_time.time_us), int(trajectory.end_time.time_us) + 1, STEP_US)
        states = [trajectory.get_state_at_time(TimePoint(time_us)) for time_us in times_us]
    if not all(isinstance(state, EgoState) for state in states):
        raise PlanError("the planner's trajectory must be made of EgoStates")
    rows = []
    for state in states:
        pose, motion = state.rear_axle, state.dynamic_car_state
        velocity, acceleration = motion.rear_axle_velocity_2d, motion.rear_axle_acceleration_2d
        rows.append((pose.x, pose.y, pose.heading, velocity.x, velocity.y, acceleration.x, acceleration.y))
    return Plan(np.array([state.time_us for state in states]), np.array(rows))
