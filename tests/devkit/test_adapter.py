"""Planners written for nuplan-devkit, run as they are."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import planner
from planner.cli.devkit_scripts import run_simulation
from planner.devkit.planners.presets import Preset
from planner.devkit.scripts.search_path import shipped_preset
from planner.evaluation.run_planner import LoadedPlanner
from planner.scoring.rollout import MODES
from planner.scoring.score import score_rollout
from planner.support.errors import InputError
from tests.simulation.worlds import run_episodes

pytestmark = [pytest.mark.devkit, pytest.mark.slow]

OWN = Path(__file__).with_name("devkit_planners.py")
BOSTON, VEGAS = "ca3acaeefbed061c", "6051ea403934c397"


def preset(name):
    if name != "pdm_closed":
        return shipped_preset("planner", f"{name}_planner")
    (home,) = pytest.importorskip("tuplan_garage").__path__
    return Path(home, "planning/script/config/simulation/planner/pdm_closed_planner.yaml")


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["log_future", "simple", "idm", "pdm_closed"])
def test_the_official_planners_give_their_official_scores(shared, standin_episodes, name, mode):
    rows = json.loads((shared / "golden/simulation/scores.json").read_text())["rows"]
    rows = {row["scenario"]: row for row in rows if (row["planner"], row["mode"]) == (name, mode)}
    episodes = list(standin_episodes.values())
    rollouts = run_episodes(episodes, Preset.of(preset(name), f"{name}_planner", {}), mode)
    assert len(rollouts) == len(rows) == 16
    for episode, rollout in zip(episodes, rollouts, strict=True):
        row = rows[episode.scenario.token]
        assert isinstance(rollout, Exception) == ("error" in row), (row, rollout)
        if "error" not in row:
            result = score_rollout(rollout)
            expected = {metric: score for metric, score in row["metrics"].items() if score is not None}
            assert {metric: result.metrics[metric].score for metric in expected} == pytest.approx(
                expected, abs=1e-6
            )
            assert result.score == pytest.approx(row["score"], abs=1e-6)


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
@pytest.mark.parametrize("name", ["dense_cut_in", "road_works_lane_change"])
def test_a_planner_is_shown_what_the_devkit_shows_it(standin_episodes, devkit_maps, name, mode):
    from tests.devkit import peer
    from tests.devkit.devkit_planners import Spy

    episode, ours, theirs = standin_episodes[name], ([], []), ([], [])
    (rollout,) = run_episodes([episode], partial(Spy, *ours), mode)
    path = peer.drive(Spy(*theirs), peer.scenario_of(episode, devkit_maps), mode)
    assert ours[0] == theirs[0] and len(ours[1]) > 10_000
    np.testing.assert_allclose(ours[1], theirs[1], rtol=0, atol=1e-5)
    np.testing.assert_allclose(rollout.ego[:, :3], path, rtol=0, atol=1e-6)


def test_the_scenario_answers_as_the_devkits_does(standin_episodes, devkit_maps):
    from planner.devkit.planners.map_api import MapApi
    from planner.devkit.planners.scenario import LoggedScenario
    from tests.devkit import peer
    from tests.devkit.devkit_planners import box_values, ego_values

    def answers(scenario):
        def boxes(frames):
            return [box_values(box) for frame in frames for box in frame.tracked_objects]

        names = [scenario.token, scenario.scenario_name, scenario.log_name, scenario.scenario_type]
        names += [scenario.database_interval, scenario.get_number_of_iterations(), scenario.end_time]
        names += [scenario.get_route_roadblock_ids(), scenario.ego_vehicle_parameters.__reduce__()]
        states, seen = list(scenario.get_expert_ego_trajectory()), []
        for asked in ((0, 2.0), (40, 8.0, 16), (149, 60.0, 10), (3, 1.5, 4)):
            for way in ("past", "future"):
                names += getattr(scenario, f"get_{way}_timestamps")(*asked)
                names += getattr(scenario, f"get_{way}_traffic_light_status_history")(*asked)
                states += getattr(scenario, f"get_ego_{way}_trajectory")(*asked)
                seen += boxes(getattr(scenario, f"get_{way}_tracked_objects")(*asked))
            names += scenario.get_traffic_light_status_at_iteration(asked[0])
            window = scenario.get_tracked_objects_within_time_window_at_iteration(asked[0], 0.3, 0.2)
            seen += boxes([scenario.get_tracked_objects_at_iteration(asked[0]), window])
        numbers = [*scenario.get_mission_goal(), *scenario.get_expert_goal_state()]
        numbers += [number for row in [*map(ego_values, states), *(row for _, row in seen)] for number in row]
        return names + [name for name, _ in seen], numbers

    episode = standin_episodes["dense_cut_in"]
    scenario = LoggedScenario(episode, MapApi(episode.lane_map))
    ours, theirs = answers(scenario), answers(peer.scenario_of(episode, devkit_maps))
    assert ours[0] == theirs[0]
    np.testing.assert_allclose(ours[1], theirs[1], rtol=0, atol=1e-8)
    with pytest.raises(InputError, match="sensor data"):
        scenario.get_sensors_at_iteration(0)


def test_results_depend_on_the_seed_and_on_no_other_scenario(shared, tmp_path):
    from tests.devkit.devkit_planners import Gambler

    def path(folder, factory, tokens, **options):
        wanted = planner.ScenarioFilter(scenario_tokens=tokens)
        dataset, workers = planner.NuPlan(shared / "standin"), planner.Workers(options.pop("workers", 1))
        (run,) = planner.simulate(
            dataset, factory, tmp_path / folder, scenario_filter=wanted, workers=workers, **options
        )
        return run.rollout(VEGAS).ego.tolist()

    alone = path("a", Gambler, (VEGAS,), seed=1)
    assert (
        path("b", lambda: Gambler(), (BOSTON, VEGAS), seed=1, workers=2)
        == alone
        != path("c", Gambler, (VEGAS,))
    )


def test_among_several_on_the_command_line_with_a_failure_and_a_view_of_the_future(cli, shared):
    data = f"data.root={shared}/standin", f"scenario_filter.scenario_tokens=[{BOSTON},{VEGAS}]", "workers=1"
    planners = f"planner=idm,{OWN}:Fussy,{preset('log_future')}"
    status, printed = cli("simulate", *data, planners, "planner.top_speed=5", "output_dir=out")
    runs = {run.planner: run for run in planner.Run.open_all("out")}
    (failure,) = runs["Fussy"].failures
    assert status == 1 and failure.scenario == BOSTON and "asked the map for a raster" in failure.reason
    assert [name for name, run in runs.items() if run.summary["sees_future"]] == ["log_future_planner"]
    assert printed.count("could see the future") == 1
    status, printed = cli("simulate", *data, f"planner={OWN}:Seer")
    assert status == 2 and "no sensors" in printed


def test_ml_planner_drives_any_model_of_the_devkit(devkit_home, standin_episodes, devkit_maps):
    import hydra
    import torch
    from nuplan.planning.simulation.planner.ml_planner.ml_planner import MLPlanner
    from omegaconf import OmegaConf

    from tests.devkit import peer

    config = OmegaConf.load(shipped_preset("model", "urban_driver_open_loop_model"))
    config.model_params.local_embedding_size = config.model_params.global_embedding_size = 16
    torch.manual_seed(1)
    model = hydra.utils.instantiate(config)
    torch.save(
        {"state_dict": {f"model.{name}": value for name, value in model.state_dict().items()}}, "epoch=1.ckpt"
    )
    line = (
        "+simulation=closed_loop_nonreactive_agents planner=ml_planner model=urban_driver_open_loop_model "
        "planner.ml_planner.model_config=${model} planner.ml_planner.checkpoint_path=epoch=1.ckpt "
        "model.model_params.local_embedding_size=16 model.model_params.global_embedding_size=16 output_dir=out "
        f"scenario_filter=all_scenarios scenario_filter.scenario_tokens=[{VEGAS}] worker=sequential"
    )
    assert run_simulation(line.split()) == 0
    with torch.no_grad():  # the planner turns gradients off for good
        path = peer.drive(
            MLPlanner(model), peer.scenario_of(standin_episodes["dense_cut_in"], devkit_maps), "nonreactive"
        )
    np.testing.assert_allclose(planner.Run.open("out").rollout(VEGAS).ego[:, :3], path, rtol=0, atol=1e-2)


def test_another_dataset(shared, tmp_path):
    dataset = planner.Argoverse(shared / "argoverse/forecasting")
    planners = {"theirs": Preset.of(preset("idm"), "idm_planner", {}), "ours": "idm"}
    wanted = planner.ScenarioFilter(limit_total_scenarios=2)
    theirs, ours = planner.simulate(
        dataset, planners, tmp_path, scenario_filter=wanted, workers=planner.Workers(1)
    )
    assert not theirs.failures and theirs.score == pytest.approx(ours.score, abs=0.05)


def test_the_published_code_runs_as_ours(devkit_home, capsys):
    line = "+simulation=open_loop_boxes planner.ml_planner.checkpoint_path=a.ckpt --dry-run"
    presets = "planner=[simple_planner,idm_planner,log_future_planner,ml_planner,pdm_closed_planner]"
    assert run_simulation([*line.split(), presets]) == 0
    assert "planner=simple,idm,log_future,ml,pdm_closed " in capsys.readouterr().out


def test_a_mistyped_key_is_refused_before_there_is_a_scenario():
    with pytest.raises(InputError, match="unexpected keyword argument 'num_pose'"):
        Preset.of(preset("log_future"), "log_future_planner", {"num_pose": "3"})


def test_only_planners_with_a_network_ask_for_a_gpu():
    from tests.devkit.devkit_planners import Gambler, Late

    assert LoadedPlanner(Late).instance.device == "auto" and LoadedPlanner(Gambler).instance.device == "cpu"
    assert LoadedPlanner(Preset.of(preset("pdm_closed"), "pdm_closed_planner", {})).instance.device == "cpu"


def test_a_rotated_rectangle_has_the_corners_that_shapely_2_0_gave(standin_episodes):
    from tests.devkit.devkit_planners import Surveyor

    run_episodes([standin_episodes["left_turn_empty"]], Surveyor)
    np.testing.assert_allclose(Surveyor.corners, [(-0.5235294, 2.0941176), (0, 0), (4, 1)], atol=1e-6)
