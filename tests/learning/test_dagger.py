from dataclasses import replace

import numpy as np
import pytest
import torch

from planner import (
    ActionPlanner,
    Cache,
    DefaultFeatures,
    InputError,
    RolloutTraining,
    ScenarioFilter,
    Simulation,
    load_model,
    train,
)
from planner.datasets.selection.select import Needs, select
from planner.learning.closed_loop import ScenarioSource
from planner.learning.dagger.rounds import DAgger
from planner.learning.dagger.states import states_of
from planner.learning.dagger.stored import Round
from planner.learning.dagger.teacher import Teacher
from planner.planners.ml import NetworkPlanner
from planner.simulation.episode import cut_episodes
from planner.support.workers import Workers
from planner.trainer import Pause, TrainerConfig
from planner.trainer.distributed import ProcessGroup
from tests.features.handmade import assert_same_sample
from tests.simulation.worlds import episode, thing
from tests.trainer.toys import assert_same_run, saved


def taught(things=(), x=0.0, y=0.0, speed=8.0):
    """The teacher's way from a state at iteration 0, where the logged driver passes the origin at 8 m/s."""
    run = episode(things)
    logged = np.vstack([run.scene.ego[: run.start], run.log_ego])
    return Teacher(run.scene, logged, 80).label(np.array([x, y, 0, speed, 0, 0, 0]), run.start)


def test_on_a_free_road_the_teacher_rejoins_the_driver():
    way = taught(x=-3, y=1, speed=7)
    np.testing.assert_allclose(way[[0, -1]], [(-3, 1, 0), (64, 0, 0)], atol=1e-6)
    assert np.abs(np.diff(way[:, 0], 2)).max() / 0.1**2 < 2.5


@pytest.mark.parametrize("speed", [0, 3, 8, 14])
@pytest.mark.parametrize("x", [-7, 0, 3])
@pytest.mark.parametrize("things", [[], [thing(14)]])
def test_it_asks_for_no_more_than_a_car_can_do(things, x, speed):
    speeds = np.diff(taught(things, x=x, speed=speed)[:11, 0]) / 0.1
    accelerations = (speeds - speed) / (0.1 * np.arange(10) + 0.05)
    assert (accelerations >= -4 - 1e-6).all() and (accelerations <= 2 + 1e-6).all()


def test_far_from_the_driver_it_keeps_the_pace_of_that_place():
    assert taught(x=-15)[-1, 0] == pytest.approx(-15 + 64, abs=0.8)


def test_off_the_logged_path_it_has_nothing_to_say():
    assert taught(y=3) is None


def test_it_brakes_for_what_is_ahead_by_no_more_than_it_must():
    near, far = (taught([thing(x)])[30, 0] for x in (18, 30))
    assert near < 18 - 2 - 4.05 and near < far < taught()[30, 0]


@pytest.mark.parametrize("other", [thing(-8, speed=14), thing(15, y=3.5)], ids=["behind", "beside"])
def test_it_does_not_brake_for_what_braking_cannot_help(other):
    np.testing.assert_array_equal(taught([other]), taught())


def test_the_steps_that_led_into_danger_are_all_kept():
    def frames(things):
        run = episode(things)
        return states_of(run, run.log_ego[: run.steps], DefaultFeatures()).frame

    assert set(np.diff(frames([]))) == {5}
    assert np.count_nonzero(np.diff(frames([thing(45)])) == 1) > 25


def test_a_policy_teaches_what_it_would_do_from_each_state():
    run, braking = episode(steps=100), ActionPlanner(lambda seen: np.tile([-0.5, 0.0], (len(seen), 1)))
    driven = run.log_ego[: run.steps] + np.array([0, 1.0, 0, 0, 0, 0, 0])
    states = states_of(run, driven, DefaultFeatures(), braking)
    first = states.frame - run.scenario.frames[0]
    assert (first.min(), first.max()) == (3, 18)  # later, less than 8 s are left
    np.testing.assert_array_equal(states.poses[:, 0], driven[first, :3])
    assert states.poses[0, -1, 0] - states.poses[0, 0, 0] == pytest.approx(8**2 / 2 / 1.43, abs=2)
    assert np.abs(states.poses[:, 6, 1]).max() < 0.3
    swerving = ActionPlanner(lambda seen: np.tile([0.0, -1.0], (len(seen), 1)))
    assert not len(states_of(run, driven, DefaultFeatures(), swerving).frame)


@pytest.mark.slow
def test_a_model_inherits_its_teachers_logs_and_resumes_only_with_that_teacher(
    town, town_cache, policy, tmp_path
):
    def fit(name, teacher):
        return train(
            town_cache,
            tmp_path / name,
            dataset=town,
            scenario_filter=ScenarioFilter(limit_total_scenarios=120),
            model_settings={"width": 8, "lane_blocks": 1, "fusion_layers": 1},
            rollouts=RolloutTraining(at_steps=(1,), scenarios=1, teacher=teacher),
            workers=Workers(isolate=teacher != policy),  # so the teacher has to travel
            trainer=TrainerConfig(max_steps=2, batch_size=4, resume=True),
        )

    travelled = saved(policy.parents[1])
    travelled["metadata"]["training_logs"].append("elsewhere")
    torch.save(travelled, tmp_path / "teacher.pt")
    assert "elsewhere" in load_model(fit("run", tmp_path / "teacher.pt").checkpoint).training_logs
    with pytest.raises(InputError, match="rollouts/teacher"):
        fit("run", policy)


@pytest.mark.slow
def test_a_round_that_reaches_no_state_does_not_end_the_training(town, town_cache, tmp_path, monkeypatch):
    monkeypatch.setattr("planner.learning.dagger.teacher._ASIDE_M", -1)  # every state is too far off to label
    result = train(
        town_cache,
        tmp_path / "run",
        dataset=town,
        scenario_filter=ScenarioFilter(limit_total_scenarios=120),
        model_settings={"width": 8, "lane_blocks": 1, "fusion_layers": 1},
        rollouts=RolloutTraining(at_steps=(1,), scenarios=1),
        workers=Workers(isolate=False),
        trainer=TrainerConfig(max_steps=2, batch_size=4),
    )
    assert result.stopped_by == "max_steps" and not any((tmp_path / "run/rollouts").glob("cache/shard*"))


@pytest.mark.slow
def test_a_stored_state_is_what_the_model_saw_there(town, town_cache, checkpoint, tmp_path):
    model, logs = load_model(checkpoint), [town.logs[0].name]
    wanted = ScenarioFilter(log_names=logs, limit_total_scenarios=1, shuffle=True)
    dagger = DAgger(
        RolloutTraining(scenarios=1),
        model,
        Cache(town_cache),
        [ScenarioSource(town, wanted)],
        tmp_path,
        Workers(),
        0,
    )
    dagger._collect(0, tmp_path / "0.npz", Pause(0, lambda: False, ProcessGroup(torch.device("cpu"))))
    stored = Round(tmp_path / "0.npz", dagger.cache)
    (scenario,) = select(town, wanted, Needs.simulation())
    simulation, planner = Simulation(cut_episodes(town, [scenario], 2.2)), NetworkPlanner(model)
    seen = simulation.reset()
    for _ in range(scenario.frames.index(stored.content[2].frame[0])):
        seen = simulation.step(planner.plan_batch(seen))
    live = model.features.build(seen[0].history, seen[0].lane_map, len(seen[0].history) - 1)
    keys = [key for key in live if key.startswith(("lane_", "route", "ego_")) and "actor" not in key]
    sample = stored.named_sample(0)[1]
    assert_same_sample({key: sample[key] for key in keys}, {key: live[key] for key in keys})
    np.testing.assert_allclose(
        np.sort(sample["actor_position"], 0), np.sort(live["actor_position"], 0), atol=1e-3
    )


@pytest.mark.slow
def test_a_run_that_is_stopped_between_rounds_resumes_exactly(town, town_cache, tmp_path, monkeypatch):
    def fit(name, **changes):
        return train(
            town_cache,
            tmp_path / name,
            dataset=town,
            scenario_filter=ScenarioFilter(limit_total_scenarios=120),
            model_settings={"width": 8, "lane_blocks": 1, "fusion_layers": 1},
            rollouts=replace(RolloutTraining(at_steps=(1, 3), scenarios=1), **changes),
            trainer=TrainerConfig(max_steps=5, batch_size=4, resume=True),
        )

    fit("whole")
    practise, steps = DAgger._collect, []

    def interrupted_once(self, step, path, pause):
        steps.append(step)
        if steps == [1, 3]:
            raise KeyboardInterrupt
        practise(self, step, path, pause)

    monkeypatch.setattr(DAgger, "_collect", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        fit("stopped")
    assert fit("stopped").steps == 5 and steps == [1, 3, 3]
    assert_same_run(tmp_path / "stopped", tmp_path / "whole")
    with pytest.raises(InputError, match="rollouts/share"):
        fit("whole", share=0.1)

    fit("without", at_steps=())
    weights = [saved(tmp_path / name)["model"]["norm.weight"] for name in ("whole", "without")]
    assert not weights[0].equal(weights[1])


def test_earlier_rounds_stay_usable_after_the_readers_code_has_changed(town, tmp_path):
    def fit(steps, cache, dataset, **options):
        return train(
            tmp_path / cache,
            tmp_path / "run",
            dataset=dataset,
            scenario_filter=ScenarioFilter(limit_total_scenarios=30),
            model_settings={"width": 8, "lane_blocks": 1, "fusion_layers": 1},
            rollouts=RolloutTraining(at_steps=(1, 3), scenarios=1, share=1.0),
            trainer=TrainerConfig(max_steps=steps, batch_size=4, resume=True),
            **options,
        )

    fit(2, "before", town)
    edited = type("NuPlan", (type(town),), {"read": lambda self, *given: type(town).read(self, *given)})
    with pytest.raises(InputError, match="the code of the reader has changed"):
        fit(6, "after", edited(town.roots))
    assert fit(6, "after", edited(town.roots), accept_changed_code=True).steps == 6
    assert len(list(tmp_path.glob("run/rollouts/cache*"))) == 2


def test_it_needs_the_dataset(town_cache, tmp_path):
    with pytest.raises(InputError, match=r"rollouts\.at_steps.*data\.root"):
        train(town_cache, tmp_path, rollouts=RolloutTraining(at_steps=(1,)))
