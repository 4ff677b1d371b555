import copy
import gc
import inspect
import pickle
import shutil
import weakref
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from planner import ActionPlanner, DrivingEnv, InputError, LightStatus, NuPlan, ScenarioFilter, load_episodes
from planner.datasets.dataset import Log
from planner.datasets.selection.splits import Split, logs_of
from planner.envs import pool
from planner.envs.expert import expert_along
from planner.envs.observation import AGENT_SIZE, AGENTS, ROAD_SIZE
from planner.envs.reference_line import START, reference_line
from planner.learning.settings import Environment
from planner.scene.map_builder import build_map
from tests.simulation.worlds import ROUTE, episode, road, thing

FEW = ScenarioFilter(limit_total_scenarios=12, shuffle=True)
PLAIN = {"perturb": 0, "mirror": 0, "action_repeat": 1}


def of_logs(*counts):
    """Short episodes, as many of each log as its count."""
    one = episode(steps=4)
    return [
        replace(one, scenario=replace(one.scenario, log=Log(f"log{log}", Path("log")), token=f"{log}-{row}"))
        for log, count in enumerate(counts)
        for row in range(count)
    ]


def to_the_end(scene, action, **settings):
    """The last step's outcome."""
    env = DrivingEnv.single([scene], **PLAIN | settings)
    env.reset()
    while not any((outcome := env.step(action))[2:4]):
        pass
    return outcome


def trace(env, steps=200, seed=None):
    """All the observations and rewards under seeded random actions."""
    random, rows = np.random.default_rng(0), [env.reset(seed=seed)[0]]
    for _ in range(steps):
        seen, rewards, *_ = env.step(random.normal(0, 0.3, env.action_space.shape))
        rows += [seen, rewards]
    return np.concatenate([row.ravel() for row in rows])


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_gymnasiums_checker_passes(town, mode):
    check_env(DrivingEnv.single(town, scenario_filter=FEW, mode=mode), skip_render_check=True)


def test_gymnasiums_vector_wrappers_see_whole_episodes():
    env = RecordEpisodeStatistics(DrivingEnv([episode(steps=20)], 3, **PLAIN))
    env.reset()
    infos = [env.step(np.zeros((3, 2)))[4] for _ in range(39)]
    assert [step for step, info in enumerate(infos) if "episode" in info] == [18, 38]
    assert infos[38]["episode"]["l"].tolist() == [19] * 3


@pytest.mark.parametrize(
    ("things", "action", "broken"),
    [([thing(30)], [0, 0], "no_ego_at_fault_collisions"), ([], [0, -1], "drivable_area_compliance")],
)
def test_a_collision_or_leaving_the_road_terminates(things, action, broken):
    _, reward, terminated, truncated, info = to_the_end(episode(things), action)
    assert (terminated, truncated, info[broken], info["score"]) == (True, False, 0, 0)
    assert reward < 0 < info["steps_left"]


def test_being_hit_from_behind_is_no_fault_and_time_truncates():
    _, _, terminated, truncated, info = to_the_end(episode([thing(-15, speed=14.0)]), [0, 0])
    assert (terminated, truncated, info["steps_left"]) == (False, True, 0)


@pytest.mark.parametrize("repeat", [1, 4])
def test_hard_braking_stops_the_car_within_a_short_roll_back(repeat):
    env = DrivingEnv.single([episode(steps=100)], **PLAIN | {"action_repeat": repeat})
    env.reset()
    states = np.array([env.step([-1, 0])[4]["ego"] for _ in range(96 // repeat)])
    assert abs(states[-1, 3]) < 0.01
    assert 7 < states[-1, 0] <= states[:, 0].max() < states[-1, 0] + 1.2


def test_reactive_cars_brake_for_the_ego():
    scene = episode([thing(-30, speed=8.0)], steps=150)
    gaps = [to_the_end(scene, [-1, 0], mode=mode)[0][ROAD_SIZE + 1] for mode in ("nonreactive", "reactive")]
    assert gaps[1] < 0 <= gaps[0]


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
@pytest.mark.parametrize(
    "scene",
    [{}, {"route": ()}, {"route": (77,)}, {"at": (0.0, 500.0)}, {"lane_map": build_map("empty", [], [], [])}],
    ids=["no agents", "no route", "unknown route", "off the map", "no lanes"],
)
def test_empty_scenes_are_ordinary(scene, mode):
    seen, _, terminated, *_ = to_the_end(episode(**scene), [0, 0], mode=mode)
    assert np.isfinite(seen).all()
    assert not seen[ROAD_SIZE:].any()
    assert terminated == bool(scene.keys() & {"at", "lane_map"})


def test_the_nearest_road_users_are_shown_first_and_an_unknown_speed_is_no_nan():
    things = [thing(10 + 5 * place, 3.5, np.nan) for place in reversed(range(AGENTS + 2))]
    seen = DrivingEnv.single([episode(things)], **PLAIN).reset()[0]
    ahead = seen[ROAD_SIZE:].reshape(AGENTS, AGENT_SIZE)[:, 1] * 15
    assert np.diff(ahead) == pytest.approx(5, abs=1e-4)
    assert ahead[0] < 10
    assert np.isfinite(seen).all()


@pytest.mark.parametrize("speed", [-30.0, 30.0])
def test_a_driver_who_goes_far_off_either_end_of_the_reference_line_is_still_placed(speed):
    line = reference_line(road(), np.array(ROUTE), np.zeros(3))
    states = np.zeros((400, 7))
    states[:, 0] = speed * np.arange(400) / 10
    assert expert_along(line, states)[:, 0] == pytest.approx(START + states[:, 0], abs=0.01)


def test_a_red_light_is_seen():
    red, green = (
        DrivingEnv.single([episode(at=(80.0, 0.0), light=light)], **PLAIN).reset()[0]
        for light in (LightStatus.RED, LightStatus.GREEN)
    )
    assert np.flatnonzero(red != green).tolist() == [14, 15]


def test_a_mirrored_scene_is_seen_as_its_mirror_image_would_be():
    def last(y, mirror):
        scene = episode([thing(20, 1.75 + y, 6.0)], at=(0.0, 1.75 - y), steps=20)
        seen, *_, info = to_the_end(scene, [0.1, 0.3], mirror=mirror)
        return seen, info["ego"][1] - 1.75

    (seen, y), (image, image_y) = last(1.75, mirror=1), last(-1.75, mirror=0)
    assert y == pytest.approx(-image_y, abs=1e-6)
    np.testing.assert_allclose(seen, image, atol=0.05)  # the road's width is measured to 10 cm


def test_perturbed_starts_differ_and_break_no_rule():
    env = DrivingEnv([episode([thing(8, speed=8.0)])], 200, perturb=0.5)
    info = env.reset()[1]
    assert 30 < (info["ego"][:, 0] != 0).sum() < 120
    assert info["score"].all() and info["time_to_collision_within_bound"].all()


def test_a_seed_decides_everything_and_threads_nothing(town):
    def made(**settings):
        return DrivingEnv(town, 6, scenario_filter=FEW, mode=["nonreactive", "reactive"], **settings)

    env = made(seed=0)
    first = trace(env)
    assert np.array_equal(first, trace(env, seed=0))
    assert np.array_equal(first, trace(made(threads=2, seed=0)))
    assert not np.array_equal(first, trace(env, seed=1))


@pytest.mark.parametrize("in_memory", [4, 40])
def test_copies_without_a_seed_drive_different_episodes(in_memory):
    def met():
        env = DrivingEnv.single(of_logs(40), scenarios_in_memory=in_memory)
        return tuple(env.reset()[1]["scenario"] for _ in range(4))

    assert len({met() for _ in range(12)}) > 4


def test_copies_with_different_seeds_hold_different_scenarios():
    def met(seed):
        env = DrivingEnv(of_logs(*[8] * 8), 4, scenarios_in_memory=4)
        return set(env.reset(seed=seed)[1]["scenario"].tolist())

    assert len(set().union(*map(met, range(1, 5)))) == 16


def test_a_seed_for_each_episode_meets_every_scenario_and_reads_only_that_one(monkeypatch):
    env, prepared, prepare = (
        DrivingEnv.single(of_logs(20, 20), scenarios_in_memory=4),
        [],
        pool.PreparedScenario.of,
    )
    monkeypatch.setattr(
        pool.PreparedScenario, "of", lambda *arguments: prepared.append(1) or prepare(*arguments)
    )
    met = [env.reset(seed=seed)[1]["scenario"] for seed in range(40)]
    assert sorted(met) == list(range(40))
    assert len(prepared) <= 40
    assert env.reset(seed=7)[1]["scenario"] == met[7]


@pytest.mark.parametrize(
    ("counts", "in_memory", "processes", "expected"),
    [([8] * 100, 64, 1, 64), ([300, *[2] * 30], 64, 1, 31), ([8] * 100, 40, 2, 80)],
    ids=["many logs", "one long log", "two processes"],
)
def test_the_scenarios_in_memory_come_from_as_many_logs_as_can_be(counts, in_memory, processes, expected):
    logs = set()
    for rank in range(processes):
        env = DrivingEnv(of_logs(*counts), in_memory, scenarios_in_memory=in_memory, shard=(rank, processes))
        logs |= {env.scenarios[row].log for row in env.reset(seed=rank, options={"steps": 0})[1]["scenario"]}
    assert len(logs) == expected


@pytest.mark.parametrize(
    "twin_of", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))], ids=["deepcopy", "pickle"]
)
@pytest.mark.parametrize("steps_before", [None, 15])
def test_a_copy_goes_on_as_the_original_does_and_leaves_it_alone(town, twin_of, steps_before, monkeypatch):
    def onward(env, steps):
        actions = np.random.default_rng(0).normal(0, 0.2, (steps, 4, 2))
        return [np.column_stack(env.step(one)[:4]) for one in actions]

    monkeypatch.setattr(pool, "STEPS_A_SCENARIO", 50)  # so that slots drive scenarios that have left memory
    modes = ["nonreactive", "reactive"]
    env = DrivingEnv(town, 4, scenario_filter=FEW, mode=modes, scenarios_in_memory=3, threads=2, seed=3)
    if steps_before:
        env.reset()
        onward(env, steps_before)
    twin = twin_of(env)
    if not steps_before:
        np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])
    theirs = onward(twin, 50)
    twin.close()
    del twin
    gc.collect()
    np.testing.assert_array_equal(theirs, onward(env, 50))


def test_the_environment_its_planner_and_reinforce_have_one_set_of_defaults():
    of_reinforce = asdict(Environment())
    for kind, shared in ((DrivingEnv, 8), (ActionPlanner, 2)):
        own = {key: one.default for key, one in inspect.signature(kind).parameters.items()}
        assert len(own.items() & of_reinforce.items()) == shared == len(own.keys() & of_reinforce.keys())


def test_it_takes_training_logs_unless_told_otherwise(town):
    def logs(**settings):
        return {one.log.name for one in DrivingEnv(town, 1, scenarios_in_memory=1, **settings).scenarios}

    assert logs() == logs(split=Split()) == logs_of(Split("train"), town.layout)
    assert logs(split="val") == set(town.layout) - logs() != set()


def test_processes_share_out_the_scenarios(town):
    tokens = [
        [one.token for one in DrivingEnv(town, 1, scenario_filter=FEW, shard=shard).scenarios]
        for shard in ((0, 1), (0, 2), (1, 2))
    ]
    assert sorted(tokens[0]) == sorted(tokens[1] + tokens[2])


def test_all_scenarios_stream_through_bounded_memory(town, monkeypatch):
    monkeypatch.setattr(pool, "STEPS_A_SCENARIO", 300)
    lines, prepare = [], pool.PreparedScenario.of

    def watched(*arguments):
        prepared = prepare(*arguments)
        lines.append(weakref.ref(prepared.task.lines))
        return prepared

    monkeypatch.setattr(pool.PreparedScenario, "of", watched)
    env = DrivingEnv(town, 2, scenario_filter=FEW, scenarios_in_memory=3, action_repeat=5)
    info, met = env.reset()[1], set()
    for _ in range(1200):
        info = env.step(info["expert_action"])[4]
        met.update(info["scenario"].tolist())
    gc.collect()
    assert met == set(range(12))
    assert len(lines) > 36
    assert sum(line() is not None for line in lines) <= 3 + 2


def test_a_log_that_cannot_be_read_costs_only_itself(town_root, tmp_path, caplog, monkeypatch):
    dataset = NuPlan(shutil.copytree(town_root, tmp_path / "town"))
    lost, read = dataset.logs[0], dataset.read

    def failing(log, *arguments):
        if log == lost:
            raise InputError("the disk is gone")
        return read(log, *arguments)

    monkeypatch.setattr(dataset, "read", failing)
    env = DrivingEnv(dataset, 40, split="all", scenario_filter=FEW)
    assert lost not in {env.scenarios[row].log for row in env.reset()[1]["scenario"]}
    assert "the disk is gone" in caplog.text


@pytest.mark.parametrize("load", [DrivingEnv, load_episodes])
def test_damaged_and_missing_logs_are_named(town_root, tmp_path, caplog, load):
    damaged, *others = NuPlan(shutil.copytree(town_root, tmp_path / "town")).logs
    damaged.path.write_bytes(damaged.path.read_bytes()[:5000])
    wanted = ScenarioFilter(log_names=(damaged.name, others[0].name, "absent"), limit_total_scenarios=1)
    load(NuPlan(tmp_path / "town"), scenario_filter=wanted, split="all")
    assert f"Left out: {damaged.name}" in caplog.text
    assert "not found: absent" in caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "open_loop"},
        {"mode": []},
        {"action_repeat": 6},
        {"mirror": 2},
        {"num_envs": 0},
        {"shard": (2, 2)},
        {"shard": 1},
        {"split": "train"},
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        DrivingEnv([episode()], **settings)


def test_an_interrupted_reset_cannot_be_stepped(monkeypatch):
    env = DrivingEnv([episode()], 2, mode="reactive")
    env.reset()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("planner.envs.population.start_slots", lambda *_: 1 / 0)
        env.reset()
    with pytest.raises(InputError, match="reset"):
        env.step(np.zeros((2, 2)))
    with pytest.raises(InputError, match="reset_mask"):
        env.reset(options={"reset_mask": np.array([True, False])})
    env.reset()
    assert np.isfinite(env.step(np.zeros((2, 2)))[0]).all()


@pytest.mark.parametrize("in_memory", [1, 2])
def test_an_episode_that_is_not_finite_is_refused(in_memory):
    with pytest.raises(InputError, match="not all finite"):
        DrivingEnv([episode(speed=np.nan)] * 2, scenarios_in_memory=in_memory)


def test_wrong_steps_are_refused():
    env = DrivingEnv([episode()], 2)
    with pytest.raises(InputError, match="reset"):
        env.step(np.zeros((2, 2)))
    env.reset()
    for actions, cause in ((np.zeros(2), "shape"), (np.full((2, 2), np.inf), "infinite")):
        with pytest.raises(InputError, match=cause):
            env.step(actions)


@pytest.mark.slow
def test_stable_baselines_ppo_improves():
    from stable_baselines3 import PPO

    scenes = [episode([thing(ahead_m)], speed=5.0, steps=50, token=str(ahead_m)) for ahead_m in (22, 24, 26)]

    def score(model):
        env = DrivingEnv(scenes, 24, action_repeat=5, seed=1, perturb=0)
        (seen, _), final = env.reset(), {}
        while len(final) < env.num_envs:
            seen, _, terminated, truncated, info = env.step(model.predict(seen, deterministic=True)[0])
            final = {slot: info["score"][slot] for slot in np.flatnonzero(terminated | truncated)} | final
        return np.mean(list(final.values()))

    env = DrivingEnv.single(scenes, action_repeat=5, perturb=0)
    model = PPO(
        "MlpPolicy", env, n_steps=256, n_epochs=4, policy_kwargs={"log_std_init": -1.5}, seed=0, device="cpu"
    )
    before = score(model)
    assert score(model.learn(4000)) > before + 0.3
