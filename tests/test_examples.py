import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from planner import LightStatus
from tests.conftest import ROOT
from tests.learning.reinforcing import small
from tests.simulation.worlds import StraightOn, episode, run_episodes
from tests.trainer.toys import saved

pytestmark = pytest.mark.slow

RED, GREEN = LightStatus.RED, LightStatus.GREEN
PLANNERS, MODEL = ROOT / "examples/own_planner.py", ROOT / "examples/own_model.py"


def test_own_planners_and_a_metric_run_on_workers(cli, town_root):
    keys = [
        f"data.root={town_root}",
        "scenario_filter.limit_total_scenarios=8",
        "scenario_filter.scenario_types=[traversing_traffic_light_intersection]",
        f"metrics={PLANNERS}:top_speed",
    ]
    mine = f"planner={PLANNERS}:LaneFollower,{PLANNERS}:Coast"
    status, printed = cli("simulate", mine, "planner.speed_mps=6", *keys, "workers=2", "output_dir=out")
    assert status == 0, printed
    follower, coast = (
        pq.read_table(f"out/{name}/nonreactive/scores.parquet") for name in ("LaneFollower", "Coast")
    )
    assert sum(follower["drivable_area_compliance"].to_pylist()) >= 6
    assert 5 < min(follower["top_speed"].to_pylist()) < 7
    assert follower["score"] != coast["score"]


def test_own_features_model_loss_and_metric_go_from_logs_to_scores(cli, town_root):
    data = [f"data.root={town_root}", "scenario_filter.limit_total_scenarios=40"]
    builder = [f"features.extra={MODEL}:Crowding", "features.Crowding.radius_m=30"]
    assert cli("cache", *data, *builder, "workers=2")[0] == 0
    status, printed = cli("cache", *data, builder[0])
    assert status == 2 and "radius_m" in printed

    own = [
        f"model={MODEL}:SmallMLP",
        "model.width=8",
        f"loss.smooth=[{MODEL}:smoothness,0.1]",
        f"metrics={MODEL}:sideways_error",
    ]
    status, printed = cli(
        "train",
        *own,
        "trainer.max_steps=2",
        "trainer.batch_size=4",
        "trainer.devices=2",
        "output_dir=trained",
    )
    assert status == 0, printed
    metrics = json.loads(Path("trained/summary.json").read_text())["metrics"]
    assert metrics["val/terms/smooth"] > 0 < metrics["val/sideways_error"]

    drive = [
        "simulate",
        data[0],
        "scenario_filter.limit_total_scenarios=2",
        "planner=ml",
        "planner.checkpoint=trained/checkpoints/best.pt",
    ]
    refused = subprocess.run([sys.executable, "-m", "planner", *drive], capture_output=True, text=True)
    assert refused.returncode == 2 and "plugins=" in refused.stderr
    status, printed = cli(*drive, f"plugins={MODEL}", "workers=2")
    assert status == 0, printed


@pytest.mark.parametrize(
    ("file", "target", "message"),
    [
        ("mine.py", "Absent", "defines no Absent"),
        ("json.py", "Coast", "Rename it"),
        ("broken.py", "Coast", "ZeroDivisionError"),
    ],
)
def test_a_plugin_that_cannot_be_loaded_is_explained(cli, town_root, file, target, message):
    Path(file).write_text("1 / 0" if file == "broken.py" else PLANNERS.read_text())
    status, printed = cli("simulate", f"data.root={town_root}", f"planner={file}:{target}")
    assert status == 2 and message in printed


def test_the_road_from_logs_to_scores_in_plain_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(ROOT / "examples/logs_to_scores.py"))
    assert names["mine"].summary["scored"] == names["idm"].summary["scored"] == 2
    assert Path("runs/example/report/index.html").exists()


def test_habits_are_measured():
    habits = runpy.run_path(str(ROOT / "examples/habits.py"))
    scenes = [
        episode(at=(x, 0.0), light=light) for x, light in ((80, RED), (80, GREEN), (105, RED), (0, RED))
    ]
    rollouts = run_episodes(scenes, StraightOn)
    assert [habits["red_lights_run"](rollout) for rollout in rollouts] == [1, 0, 0, 0]
    aside = replace(rollouts[0], ego=rollouts[0].ego + np.eye(11)[0] * 4 + np.eye(11)[1] * 3)
    assert habits["from_human_m"](aside) == pytest.approx({"same_time": 5, "path": 3}, abs=0.05)


def test_two_planners_are_compared_on_three_hard_cases(town_root, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["hard_cases.py", str(town_root), str(tmp_path)])
    names = runpy.run_path(str(ROOT / "examples/hard_cases.py"), run_name="__main__")
    assert capsys.readouterr().out.count("pdm_closed") == 3 and (tmp_path / "report/index.html").exists()
    for run in (names["idm"], names["pdm"]):
        assert run.summary["scored"] == len(run.summary["scenario_types"]) == 3
        for case in names["episodes"][:2]:  # it came near what was added
            rollout = run.rollout(case.scenario.token)
            added = rollout.objects.position[rollout.track_ids[rollout.objects.track] == "added-1"]
            assert np.linalg.norm(added - rollout.ego[:, :2], axis=1).min() < 15


def test_two_planners_meet_at_a_junction(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["junction.py", str(tmp_path)])
    bold, polite = runpy.run_path(str(ROOT / "examples/junction.py"), run_name="__main__")["runs"]
    assert (bold.score, bold.summary["traffic"]["collision_rate"]) == (0, 1)
    assert polite.score > 0.99 and polite.summary["traffic"]["collision_rate"] == 0
    assert (tmp_path / "report/index.html").exists()


def test_an_own_policy_trains_goes_on_and_drives_until_its_code_changes(
    cli, town_root, checkpoint, monkeypatch
):
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = Path(shutil.copy(ROOT / "examples/own_policy.py", "edited_policy.py"))
    own = (
        f"policy={source}:Attentive",
        f"env.observation={source}:Nearby",
        f"env.reward={source}:lawful_progress",
    )
    status, printed = cli(*small(town_root, "a", *own, "policy.width=16", "trainer.max_steps=4"))
    assert status == 0, printed
    assert json.loads(Path("a/summary.json").read_text())["metrics"]["val/closed_loop/failed"] == 0
    status, printed = cli(*small(town_root, "b", "start_from=a/checkpoints/last.pt", "trainer.max_steps=1"))
    assert status == 0, printed
    assert saved(Path("b"))["metadata"]["policy"] == {"name": "Attentive", "width": 16}

    policy = "b/checkpoints/last.pt"
    few = "simulate", f"data.root={town_root}", "scenario_filter.limit_total_scenarios=1", "workers=1"
    drive = *few, "planner=policy", f"planner.checkpoint={policy}"
    hybrid = *few, "planner=hybrid", f"planner.checkpoint={checkpoint}", f"planner.policy={policy}"
    traffic = "mode=reactive", "traffic=policy", f"traffic.checkpoint={policy}"
    for keys in ((*drive, *traffic), hybrid):
        status, printed = cli(*keys, f"plugins={source}", "data.split=all")
        assert status == 0, printed
    unknown = subprocess.run(
        [sys.executable, "-m", "planner", *drive], capture_output=True, text=True, check=False
    )
    assert unknown.returncode == 2 and "needs your own Policy called Attentive" in unknown.stderr

    source.write_text(source.read_text().replace("radius_m=40", "radius_m=30").replace("0.3 *", "0.45 *"))
    del sys.modules[source.stem]
    status, printed = cli(*drive, f"plugins={source}")
    assert status == 2 and "the code of its observation has changed" in printed
    assert cli(*drive, f"plugins={source}", "planner.accept_changed_code=true")[0] == 0
    status, printed = cli("reinforce", "config=a/config.yaml", "trainer.max_steps=5")
    assert status == 2 and "the code of the observation and the reward has changed" in printed
    status, printed = cli(
        "reinforce",
        "config=a/config.yaml",
        "trainer.max_steps=5",
        "accept_changed_code=true",
        "trainer.accept_changed_settings=true",
    )
    assert status == 0, printed
