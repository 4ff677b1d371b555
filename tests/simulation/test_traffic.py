import numpy as np
import pytest
import shapely

from planner.planners.log_future import LogFuturePlanner
from planner.scene.map_builder import LaneSpec, build_map
from planner.scene.path import ARC, joined, lane_path, piece, pose_at, project, thinned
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


def chain(lines, last_leads_to=None):
    onward = [*range(1, len(lines)), last_leads_to]
    lanes = [
        LaneSpec(
            index,
            np.array(line, float),
            shapely.LineString(line).buffer(1.75),
            False,
            None,
            [] if following is None else [(following, False)],
            speed_limit_mps=10.0,
        )
        for index, (line, following) in enumerate(zip(lines, onward, strict=True))
    ]
    return build_map("chain", lanes)


def random_lines(rng):
    """Short and long ones, with one edge or many, some with a repeated vertex or a gap before them."""
    end, heading, lines = np.array([0.0, 10.0]), 0.0, []
    for index in range(rng.integers(2, 40)):
        edges, edge_m = rng.choice([1, 1, 2, 6]), rng.choice([1.0, 4.0]) if index else 8.0
        headings = heading + np.cumsum(rng.normal(0, 0.08, edges) * (rng.random(edges) < 0.5)) * bool(index)
        moves = edge_m * np.column_stack([np.cos(headings), np.sin(headings)])
        line = end + 0.05 * (rng.random() < 0.2) + np.cumsum([(0, 0), *moves], axis=0)
        lines.append(np.repeat(line, 1 + (np.arange(len(line)) == rng.integers(4 * len(line))), axis=0))
        end, heading = line[-1], headings[-1]
    return lines


@pytest.mark.parametrize("seed", range(60))
def test_a_car_keeps_to_the_path_that_is_officially_cut_and_extended(seed):
    rng = np.random.default_rng(seed)
    lane_map, x = chain(random_lines(rng)), rng.uniform(1, 5)
    far = Traffic(radius=1000)
    rollout = reactive([thing(x, 10, rng.uniform(0, 14))], far, lane_map=lane_map, at=(0, -99), speed=0)
    cars, steps_s = rollout.objects, np.diff(rollout.time_us * 1e-6, append=0)
    lanes = [lane_path(lane_map.lanes.centerlines, lane) for lane in range(len(lane_map.lanes.id))]
    progress_m, path = project(lanes[0], x, 10.0), thinned(lanes.pop(0))
    for position, heading, velocity, step_s in zip(
        cars.position, cars.heading, cars.velocity, steps_s, strict=True
    ):
        assert (*position, heading) == pytest.approx(pose_at(path, progress_m), abs=1e-6)
        while lanes and path[-1, ARC] - progress_m < 35:
            path, progress_m = thinned(joined(piece(path, progress_m, np.inf), lanes.pop(0))), 0.0
        progress_m += step_s * np.hypot(*velocity)


def test_a_loop_of_lanes_without_length_ends_a_cars_path():
    lane_map = chain([[(0, 10), (5, 10), (10, 10)], [(10, 10), (10, 10)]], last_leads_to=1)
    rollout = reactive([thing(4, 10, 14)], lane_map=lane_map, at=(0, -20), speed=0)
    assert 5 <= at(rollout, -1).position[0, 0] <= 10
