import numpy as np
import pytest

from planner.planners.log_future import LogFuturePlanner
from planner.scene.map_builder import build_map
from planner.scene.scene import LightStatus, ObjectKind
from planner.simulation import Traffic
from tests.simulation.worlds import episode, run_episodes, thing


def reactive(things, traffic=None, **settings):
    (rollout,) = run_episodes(
        [episode(things, **settings)], LogFuturePlanner, "reactive", traffic=traffic or Traffic()
    )
    return rollout


def at(rollout, step):
    return rollout.objects.take(np.array([step % len(rollout)]))


def test_cars_moved_or_removed_at_the_start_are_counted():
    rollout = reactive(
        [
            thing(1, 1.7),  # astride the lanes beside the ego, and so put on top of it
            thing(1, 1.8),  # put on the other lane
            thing(30, 0.1),
            thing(32, -0.5),  # on top of the one before
            thing(30, 10),
            thing(50, kind=ObjectKind.BICYCLE),
            thing(70, 10, kind=ObjectKind.PEDESTRIAN),
        ]
    )
    assert [name[-1] for name in rollout.track_ids[at(rollout, 0).track]] == ["1", "2", "6"]
    assert at(rollout, 0).position.tolist() == [[1, 3.5], [30, 0], [70, 10]]
    assert rollout.notes == {
        "cars removed at the start, as they overlap something once on their lane": 2,
        "cars moved over 0.5 m at the start, onto their lane": 1,
        "cars removed at the start, as they are on no lane": 1,
        "bicycles removed at the start": 1,
    }


def test_driven_and_replayed_objects_keep_their_height():
    logged = episode([thing(30, 10), thing(30), thing(70, 10, kind=ObjectKind.PEDESTRIAN)], steps=3)
    logged.scene.objects.height[:] = 1.0 + logged.scene.objects.track
    (rollout,) = run_episodes([logged], LogFuturePlanner, "reactive")
    assert rollout.objects.height.tolist() == [2.0, 3.0] * 3


@pytest.mark.parametrize("light", [LightStatus.GREEN, LightStatus.YELLOW, LightStatus.RED])
def test_a_car_enters_a_junction_only_on_green(light):
    rollout = reactive([thing(60, speed=8)], light=light, at=(50, 3.5), speed=2, steps=100)
    assert (at(rollout, -1).position[0, 0] > 100) == (light == LightStatus.GREEN)


def test_a_car_stops_behind_a_standing_ego_where_the_logged_one_ran_through_it():
    rollout = reactive([thing(-40, speed=8)], speed=0, steps=200)
    car = at(rollout, -1)
    assert car.velocity[0, 0] < 0.1
    assert -1.127 - (car.position[0, 0] + 2) == pytest.approx(1, abs=0.3)


def test_a_car_without_a_velocity_starts_at_the_egos_speed():
    rollout = reactive([thing(30, speed=np.nan)])
    assert at(rollout, 0).velocity.tolist() == [[8, 0]]
    assert np.isfinite(rollout.objects.position).all()


def test_cars_beyond_the_radius_are_removed():
    things = [thing(40, speed=8)]
    assert len(at(reactive(things), 1).track) == 1
    assert len(at(reactive(things, Traffic(radius=30)), 1).track) == 0


def test_on_an_empty_map_there_are_no_cars():
    rollout = reactive([thing(30), thing(9, 9, kind=ObjectKind.BARRIER)], lane_map=build_map("none"))
    assert set(rollout.objects.track) == {1}
