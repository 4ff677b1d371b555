import math
from functools import partial

import numpy as np
import pytest

from planner import (
    DrivingEnv,
    InputError,
    LightStatus,
    ObjectKind,
    Plan,
    ScenarioFilter,
    Workers,
    load_episodes,
    simulate,
)
from planner.planners.idm import IDMPlanner
from planner.scene.scene import Vehicle
from tests.simulation.worlds import episode, run_episodes, thing


class Straight:
    def __init__(self, history_s=1.0):
        self.history_s = history_s

    def plan(self, observation):
        x, y, _, speed = observation.ego[:4]
        observation.note(f"{len(observation.history)} frames, {len(observation.history.track_ids)} tracks")
        return Plan.from_poses([(x + speed * t, y, 0) for t in range(9)], observation.time_us, 1.0)


def positions(rollout, track_id):
    return rollout.objects.position[rollout.track_ids[rollout.objects.track] == track_id]


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_a_parked_car_stays_parked_and_is_an_obstacle_everywhere(mode, tmp_path):
    logged = episode([thing(60, 3.5, 6.0)])
    parked = logged.with_object(ObjectKind.VEHICLE, logged.pose_ahead(35)).named("parked")
    crashes, waits = simulate([logged, parked], {"straight": Straight, "idm": "idm"}, tmp_path, modes=mode)
    token = parked.scenario.token
    assert crashes.result(token).violations[0].track_id == "added-1"
    assert crashes.result(logged.scenario.token).metrics["no_ego_at_fault_collisions"].score == 1
    assert waits.result(token).metrics["no_ego_at_fault_collisions"].score == 1
    assert np.allclose(positions(waits.rollout(token), "added-1"), [35, 0])
    assert set(waits.summary["scenario_types"]) == {"unknown", "parked"}
    env = DrivingEnv.single([parked], mode=mode, perturb=0)
    env.reset()
    while not any((outcome := env.step([0, 0]))[2:4]):
        pass
    assert outcome[4]["no_ego_at_fault_collisions"] == 0


def test_a_pedestrian_stands_and_then_crosses():
    logged = episode()
    kerb = logged.pose_ahead(30, left_m=-4, turn_rad=math.pi / 2)
    (rollout,) = run_episodes(
        [logged.with_object(ObjectKind.PEDESTRIAN, kerb, speed_mps=2, start_s=1)], IDMPlanner
    )
    np.testing.assert_allclose(
        positions(rollout, "added-1")[[0, 10, 40]], [[30, -4], [30, -4], [30, 2]], atol=1e-9
    )
    np.testing.assert_allclose(rollout.objects.velocity[[9, 10]], [[0, 0], [0, 2]], atol=1e-9)


def test_a_moved_ego_brings_its_past_and_leaves_the_expert():
    logged = episode()
    moved = logged.with_ego([5, 1, 0.1], speed_mps=3)
    past = moved.scene.ego[: moved.start + 1]
    np.testing.assert_allclose(past[-1, :4], [5, 1, 0.1, 3], atol=1e-9)
    np.testing.assert_allclose(past[-1, :2] - past[-11, :2], [3 * math.cos(0.1), 3 * math.sin(0.1)])
    assert moved.expert.states[0, :4].tolist() == logged.scene.ego[logged.start, :4].tolist() == [0, 0, 0, 8]
    assert moved.pose_ahead(10) == pytest.approx([10, 0, 0])
    assert "open loop" in str(run_episodes([moved], Straight, "open_loop")[0])


def test_each_edit_has_a_token_of_its_own_that_repeats():
    logged = episode()
    edited = [logged, *(logged.with_ego(speed_mps=speed) for speed in (1, 2, 1))]
    tokens = [one.scenario.token for one in edited]
    assert len(set(tokens)) == 3 and tokens[1] == tokens[3]


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda one: one.with_object("car", [0, 0, 0]), "kind"),
        (lambda one: one.with_object(ObjectKind.VEHICLE, [0, 0]), "pose"),
        (lambda one: one.with_object(ObjectKind.VEHICLE, [0, 0, 0], size=(4, 0)), "size"),
        (lambda one: one.with_object(ObjectKind.BARRIER, [0, 0, 0], speed_mps=1), "cannot move"),
        (lambda one: one.with_ego([0, math.nan, 0]), "pose"),
        (lambda one: one.with_ego(speed_mps=-1), "speed_mps"),
        (lambda one: one.pose_ahead(math.inf), "distance_m"),
    ],
)
def test_a_wrong_edit_is_named(edit, named):
    with pytest.raises(InputError, match=named):
        edit(episode())


@pytest.mark.slow
def test_episodes_score_as_their_dataset_does_also_in_workers(town, tmp_path):
    episodes = load_episodes(town, ScenarioFilter(limit_total_scenarios=3), split="all", history_s=3.0)
    few = ScenarioFilter(scenario_tokens=[one.scenario.token for one in episodes])
    (read,) = simulate(town, Straight, tmp_path / "read", scenario_filter=few)
    (given,) = simulate(episodes, Straight, tmp_path / "given", workers=Workers(2))
    differing = ["file", "data_hash", "notes"]  # which count the tracks of the longer history too
    assert given.scores.drop_columns(differing) == read.scores.drop_columns(differing)
    assert all(note.startswith("23 frames") for note in given.scores["notes"].to_pylist())


def test_what_cannot_be_simulated_as_given_is_refused(tmp_path):
    one = episode()
    for episodes, planner, keys, cause in (
        ([one, one.named("twin")], Straight, {}, "2 times"),
        ([one], partial(Straight, 4.0), {}, "history_s"),
        ([one], Straight, {"split": "val"}, "load_episodes"),
        ([episode(future=20)], Straight, {"modes": "open_loop"}, "ends too soon"),
        ([one.with_ego(speed_mps=2)], Straight, {"modes": "open_loop"}, "moves the ego"),
        ([], Straight, {}, "list of episodes"),
    ):
        with pytest.raises(InputError, match=cause):
            simulate(episodes, planner, tmp_path / "run", **keys)
    simulate([one], "idm", tmp_path / "run")
    for changed in (
        one.with_ego(speed_mps=2),
        episode(light=LightStatus.RED),
        episode(vehicle=Vehicle(width_m=9)),
    ):
        with pytest.raises(InputError, match=r"differs in its .*logs"):
            simulate([changed], "idm", tmp_path / "run")


def test_episodes_of_a_planners_training_logs_must_be_asked_for(tmp_path):
    class Learnt(Straight):
        training_logs = ("log",)

    with pytest.raises(InputError, match="trained on"):
        simulate([episode()], Learnt, tmp_path)
    assert simulate([episode()], Learnt, tmp_path, split="all")[0].summary["training_logs"] == ["log"]
