"""Other vehicles that planners drive."""

import copy
import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from planner import InputError, ObjectKind, ScenarioFilter, Simulation, Traffic, Waymo, load_episodes
from planner.evaluation.run_planner import LoadedPlanner, LoopSettings, run_episodes
from planner.planners import PLANNERS
from planner.scene.ragged import owners
from planner.scene.scene import Vehicle
from planner.simulation.step import step_worlds
from tests.simulation.worlds import StraightOn, episode, path_of, straight_on, thing


class Standing:
    def plan(self, observation):
        return straight_on(observation, 0.0)


def drive(episodes, planner, traffic, **settings):
    traffic = LoadedPlanner(PLANNERS.choose(traffic) if isinstance(traffic, str) else traffic)
    return list(run_episodes(episodes, planner, "reactive", LoopSettings(**settings), traffic=traffic))


def shown_only(scene, name, first=-99, stop=999):
    """With a track's boxes only between two iterations."""
    objects = scene.scene.objects
    iteration = owners(objects.offsets) - scene.start
    keep = (scene.scene.track_ids[objects.track] != name) | ((first <= iteration) & (iteration < stop))
    return replace(scene, scene=replace(scene.scene, objects=objects.where(keep)).with_own_tracks())


@pytest.mark.parametrize("traffic", ["pdm_closed", "log_future"])
def test_a_follower_brakes_for_the_ego_unless_it_only_follows_its_log(traffic):
    (rollout,) = drive([episode([thing(-30, speed=8)], steps=100)], Standing, traffic)
    gap_m = rollout.ego[-1, 0] - path_of(rollout, "track0")[1][-1, 0]
    assert (3 < gap_m < 15) if traffic == "pdm_closed" else gap_m < 0
    assert rollout.traffic["collided"] == ["track0"] * (traffic == "log_future")


def test_what_does_not_move_or_is_no_car_on_a_lane_replays_its_log():
    things = [
        thing(30, 3.5),
        thing(20, 8, 1.5, ObjectKind.PEDESTRIAN),
        thing(0, 40, 5),
        thing(-20, 3.5, np.nan),
    ]
    scene = episode([*things, thing(-40, speed=8)]).with_object(ObjectKind.VEHICLE, (60, 0, 0), speed_mps=9)
    (rollout,) = drive([scene], StraightOn, Standing)
    (logged,) = run_episodes([scene], StraightOn)
    assert rollout.traffic["driven"] == ["track4"]
    assert rollout.notes == {"vehicles that replay their log, as they keep off the lanes": 1}
    for name in ("track0", "track1", "track2", "track3", "added-1"):
        np.testing.assert_equal(path_of(rollout, name), path_of(logged, name))
    assert path_of(rollout, "track4")[1][-1, 0] < path_of(logged, "track4")[1][-1, 0] - 20


def test_a_vehicle_enters_when_the_log_shows_it_and_there_is_room():
    """In the log the ego drives on. Standing at x = 10 or so, it is in the way of the car that appears behind it."""
    scene = shown_only(episode([thing(-32, speed=8)], steps=100), "track0", first=40)
    (free,), (blocked,) = (drive([scene], ego, StraightOn) for ego in (StraightOn, Standing))
    assert path_of(free, "track0")[0][0] == 40 and free.notes == {}
    samples, positions = path_of(blocked, "track0")
    assert positions[0, 0] > blocked.ego[samples[0], 0] + 5 and blocked.traffic["collided"] == []
    assert positions[0, 0] == pytest.approx(-32 + 0.8 * samples[0])
    assert blocked.notes == {"vehicles that entered late or never, for lack of room": 1}


def test_a_vehicle_does_not_enter_inside_an_ego_that_is_only_a_little_off_its_log():
    class Brisk:
        def plan(self, observation):
            return straight_on(observation, 8.6)

    bumper_m = Vehicle().rear_axle_to_center_m + Vehicle().length_m / 2
    scene = shown_only(episode([thing(bumper_m + 1.5 + 2, speed=8)]), "track0", first=30)
    (close,), (brisk,) = (
        drive([scene], ego, StraightOn, controller="perfect") for ego in (StraightOn, Brisk)
    )
    assert path_of(close, "track0")[0][0] == 30 and brisk.traffic["driven"] == []


def test_a_vehicle_stays_where_its_route_ends_behind_it():
    simulation = Simulation([episode([thing(20, 3.5, 3)])], "reactive", controlled="vehicles")
    observations = simulation.reset()
    simulation._state.agents["goal"][0, 1] = 15, 3.5, 0
    while observations:
        assert len(observations) == 2
        observations = simulation.step(list(map(Standing().plan, observations)))


@pytest.mark.parametrize("speed", [4.0, 8.0, 12.0])
def test_a_vehicle_leaves_where_the_log_lost_it(speed):
    class Even:
        def plan(self, observation):
            return straight_on(observation, speed)

    scene = shown_only(episode([thing(20, 3.5, 8)], steps=120), "track0", stop=40)
    (rollout,) = drive([scene], StraightOn, Even, controller="perfect")
    assert path_of(rollout, "track0")[1][-1, 0] == pytest.approx(20 + 8 * 3.9, abs=3)


def test_a_vehicle_leaves_at_the_end_of_the_map_instead_of_blocking_it():
    (rollout,) = drive([episode([thing(340, speed=2)], steps=150)], StraightOn, "pdm_closed")
    samples, positions = path_of(rollout, "track0")
    assert samples[-1] < 140 and 385 < positions[-1, 0] < 400


def test_a_fault_counts_only_if_the_vehicle_drives_into_it():
    class Swerving:
        def plan(self, observation):
            plan = straight_on(observation)
            plan.states[:, 1] -= np.arange(17) * (observation.ego[1] < 2)
            return plan

    overlapping = [thing(60, 3.5, 8), thing(63, 3.5, 8)]
    (rollout,) = drive(
        [episode([thing(30, speed=8), *overlapping])], StraightOn, Swerving, controller="perfect"
    )
    assert rollout.traffic == {
        "driven": ["track0", "track1", "track2"],
        "collided": [],
        "off_road": ["track0"],
    }


def test_each_driver_sees_itself_as_the_ego_and_the_ego_as_a_car():
    scene = shown_only(episode([thing(-30, speed=6), thing(20, 3.5, 7, size=(5, 2.1))]), "track1", first=3)
    simulation = Simulation([scene], "reactive", controlled="vehicles")
    observations = simulation.reset()
    assert [seen.is_ego for seen in observations] == [True, False]
    for _ in range(5):
        observations = simulation.step([straight_on(seen) for seen in observations])
    ego, _, late = observations
    assert [seen.step for seen in observations] == [5, 5, 2] and simulation.running == [0, 0, 0]
    assert len({seen.key for seen in observations}) == 3 and not late.draw
    assert late.vehicle[:2] == late.history.vehicle[:2] == (5, 2.1) and late.route.tolist() == [1, 2, 3]
    assert late.ego[:4] == pytest.approx([20 + 3.5 - 0.26 * 5, 3.5, 0, 7], abs=1e-3)
    assert np.diff(late.history.ego[:, 0]) == pytest.approx([0.7] * 22, abs=1e-3)
    for seen, others in ((ego, ["track0", "track1"]), (late, ["ego", "track0"])):
        assert seen.history.track_ids[seen.objects.track].tolist() == others
    assert late.objects.position[0] == pytest.approx([ego.ego[0] + ego.vehicle.rear_axle_to_center_m, 0])
    assert late.objects.velocity[0] == pytest.approx([8, 0], abs=1e-3)
    assert np.diff(late.history.objects.offsets).tolist() == [2] * 23


def test_a_failing_driver_fails_its_scenario_alone_and_is_named():
    class Faulty:
        def plan_batch(self, observations):
            return [straight_on(seen) if seen.ego[1] < 1 or seen.step < 4 else 1 / 0 for seen in observations]

    good, bad = episode([thing(30, speed=8)]), episode([thing(30, speed=8), thing(0, 3.5, 8)])
    first, failure = drive([good, bad], StraightOn, Faulty)
    assert len(first) == 60 and isinstance(failure.__cause__, ZeroDivisionError)
    assert "the traffic's planner failed for vehicle track1: ZeroDivisionError" in str(failure)


def test_batches_hold_vehicles_of_many_scenarios_up_to_the_lockstep():
    sizes = set()

    class Counting:
        def plan_batch(self, observations):
            sizes.add(len(observations))
            return list(map(straight_on, observations))

    scenes = [episode([thing(x, 3.5, 8) for x in (0, 20, 40)], steps=20)] * 4
    drive(scenes, PLANNERS.choose("simple"), Counting, lockstep=5)
    assert sizes == {5, 2}


def test_noisy_traffic_is_the_same_in_any_company():
    class Noisy:
        def plan_batch(self, observations):
            return [straight_on(seen, np.random.uniform(4, 12)) for seen in observations]  # noqa: NPY002

    scenes = [episode([thing(30, 3.5, 8)], token=token) for token in "ab"]
    simple = PLANNERS.choose("simple")
    together, alone = drive(scenes, simple, Noisy), [drive([one], simple, Noisy)[0] for one in scenes]
    np.testing.assert_equal(*([path_of(one, "track0") for one in both] for both in (together, alone)))
    assert path_of(alone[0], "track0")[1][-1, 0] != path_of(alone[1], "track0")[1][-1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["waymo", "town"])
def test_under_perfect_tracking_log_future_traffic_follows_the_log(source, request):
    few = ScenarioFilter(limit_total_scenarios=3)
    if source == "town":
        dataset = request.getfixturevalue("town")
    else:
        dataset = Waymo(request.getfixturevalue("shared") / "waymo/training_20s")
    episodes, expert = load_episodes(dataset, few, split="all"), PLANNERS.choose("log_future")
    every_frame = partial(expert, future_time_horizon=1.6)  # by default it joins poses that are 0.5 s apart
    rollouts = drive(episodes, expert, every_frame, controller="perfect")
    gaps_m = []
    for rollout, logged in zip(rollouts, run_episodes(episodes, expert), strict=True):
        assert len(rollout.traffic["driven"]) > 1
        for name in rollout.traffic["driven"]:
            (samples, positions), (seen, where) = path_of(rollout, name), path_of(logged, name)
            assert samples[0] == seen[0] and set(seen) <= set(samples)
            gaps_m += np.hypot(*(positions[seen - samples[0]] - where).T).tolist()
    assert max(gaps_m) < 1e-6


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda given: pickle.loads(pickle.dumps(given))])
@pytest.mark.parametrize(
    "settings", [{}, {"mode": "reactive"}, {"mode": "reactive", "controlled": "vehicles"}]
)
def test_a_simulation_branches_in_mid_episode(clone, settings):
    def finished(simulation, observations, speed):
        while observations:
            observations = simulation.step([straight_on(seen, speed) for seen in observations])
        (rollout,) = simulation.results()
        return rollout.ego, rollout.objects.position, rollout.plans.states

    def begun():
        simulation = Simulation([episode([thing(-25, speed=8), thing(30, 3.5, 6)])], **settings)
        observations = simulation.reset()
        for _ in range(20):
            observations = simulation.step(list(map(straight_on, observations)))
        return simulation, observations

    trunk, observations = begun()
    compiled = len(step_worlds.signatures)
    branch = clone(trunk)
    np.testing.assert_equal(finished(branch, branch.observations, 2.0), finished(*begun(), 2.0))
    np.testing.assert_equal(finished(trunk, observations, 9.0), finished(*begun(), 9.0))
    assert len(step_worlds.signatures) == compiled


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"controlled": "all"}, "controlled=all"),
        ({"controlled": "vehicles"}, 'needs mode="reactive"'),
        ({"mode": "reactive", "controlled": "vehicles", "traffic": Traffic()}, "takes the place"),
        ({"mode": "reactive", "traffic": partial(StraightOn)}, "must be a Traffic"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Simulation([episode()], **settings)
