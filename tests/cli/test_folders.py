"""Commands one after another: shared folders, saved configs, and awkward paths and names."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from planner import Run
from tests.conftest import ROOT

STORED = ROOT / "tests/fixtures/0.1.0"
TRAIN = ["model.width=8", "model.lane_blocks=1", "trainer.max_steps=1", "trainer.batch_size=4"]


@pytest.fixture
def data(town_root):
    return [f"data.root={town_root}", "scenario_filter.limit_total_scenarios=3", "workers=1"]


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
def test_no_command_replaces_a_trainings_files(cli, data):
    assert cli("cache", *data, "output_dir=out")[0] == 0
    assert cli("train", *data, *TRAIN, "output_dir=out")[0] == 0
    before = files("out")
    for expected, *command in (
        (0, "cache", *data),
        (0, "test", "checkpoint=out/checkpoints/best.pt", "data.split=all"),
        (2, "simulate", *data, "planner=simple"),
        (0, "report", "out"),
        (0, "inspect", "cache", "sample=0"),
    ):
        assert cli(*command, "output_dir=out")[0] == expected
        assert before.items() <= files("out").items(), command
    assert json.loads(Path("out/test/summary.json").read_text())["samples"] == 3
    for command in ("cache", "test"):
        saved = Path("out", command, "config.yaml").read_text()
        assert cli(command, f"config=out/{command}/config.yaml")[0] == 0
        assert Path("out", command, "config.yaml").read_text() == saved


def test_no_command_replaces_the_summary_of_several_runs(cli, data):
    assert cli("simulate", *data, "planner=simple,log_future", "output_dir=out")[0] == 0
    before = files("out")
    for command in (["cache", *data], ["train", *data], ["test", "checkpoint=any.pt"], ["demo"]):
        status, printed = cli(*command, "output_dir=out")
        assert (status, files("out")) == (2, before) and "holds simulation results" in printed


def test_typed_keys_outrank_a_simulations_config(cli, data):
    assert cli("simulate", *data, "planner=simple", "output_dir=first")[0] == 0
    again = ["simulate", "config=first/config.yaml"]
    assert cli(*again)[0] == 0
    assert cli(*again, "planner.acceleration=-5", "output_dir=braking")[0] == 0
    assert yaml.safe_load(Path("braking/config.yaml").read_text())["planner"]["simple"]["acceleration"] == -5
    assert Run.open("braking").settings != Run.open("first").settings
    assert cli(*again, "planner=log_future", "output_dir=other")[0] == 0
    assert Run.open("other").planner == "log_future"


def test_a_simulation_ends_with_its_worst_scenarios_and_the_paired_difference(cli, data):
    status, printed = cli("simulate", *data, "planner=log_future,simple", "output_dir=my runs")
    expert, simple = Run.open_all("my runs")
    worst = simple.scores.sort_by("score").to_pylist()[0]
    assert status == 0 and worst["reason"]
    assert f"simple, nonreactive:\n  {worst['scenario']}  {worst['score']:.3f}  {worst['reason']}" in printed
    assert f"simple against log_future, nonreactive: {simple.score - expert.score:+.4f}" in printed
    assert "planner report 'my runs'\n" in printed


def test_a_folder_stands_for_all_the_results_below_it(cli):
    places = ["runs/a", "runs/b/simple/nonreactive", "runs/simulate/today"]
    for place in places:
        shutil.copytree(STORED / "run", place)
    shutil.copytree(STORED / "train", "runs/trained")
    assert cli("inspect", "runs", "output_dir=seen")[0] == 0
    found = json.loads(Path("seen/summary.json").read_text())["found"]
    assert [facts["path"] for facts in found] == [*places, "runs/trained"]
    assert cli("report", "runs", "output_dir=page")[0] == 0
    page = Path("page/index.html").read_text()
    assert all(name in page for name in ("(a)", "(today)", '"trained"'))


def test_in_a_folder_a_built_in_planner_is_the_baseline_of_a_users_own(cli):
    names = ["simple", "careful", "Mine"]
    for name in names:
        shutil.copytree(STORED / "run", f"runs/{name}/nonreactive")
    assert cli("inspect", "runs", "output_dir=seen")[0] == 0
    found = json.loads(Path("seen/summary.json").read_text())["found"]
    assert [Path(facts["path"]).parent.name for facts in found] == names
    assert [run.path.parent.name for run in Run.open_all("runs")] == names


@pytest.mark.slow
def test_awkward_paths_and_names_go_the_whole_road(cli, town_root):
    odd, hostile = "a b=1,é 日本", "../../<script>alert(1)</script>"
    root = shutil.copytree(town_root, Path(odd, "data"))
    for log in sorted(root.glob("logs/*.db")):
        with closing(sqlite3.connect(log)) as database, database:
            database.execute("UPDATE scenario_tag SET type = ?", [hostile])
        log.rename(log.with_name(f"<script>é,=..{log.name}"))
    dataset = files(root)
    data = [f"data.root={root}", "scenario_filter.limit_total_scenarios=2", "workers=1"]
    cache, best = f"cache.path={odd}/cache", f"{odd}/train/checkpoints/best.pt"
    for command, *keys in (
        ("cache", *data, cache),
        ("train", cache, *TRAIN, "trainer.resume=true"),
        ("test", cache, f"checkpoint={best}"),
        ("simulate", *data, "planner=ml", f"planner.checkpoint={best}"),
        ("report", f"{odd}/simulate"),
        ("inspect", f"{odd}/cache", "sample=0"),
    ):
        for arguments in ([*keys, f"output_dir={odd}/{command}"], [f"config={odd}/{command}/config.yaml"]):
            status, printed = cli(command, *arguments)
            assert status == 0, printed
    assert Run.open(f"{odd}/simulate").scores["scenario_type"].to_pylist() == [hostile] * 2
    page = Path(odd, "report/index.html").read_text()
    assert "&lt;script&gt;alert" in page and "<script>alert" not in page and "<script>é" not in page
    assert [path.name for path in Path().iterdir()] == [odd] and files(root) == dataset


@pytest.mark.slow
def test_a_network_is_loaded_once_and_threads_level_off(town_root, tmp_path):
    script = f"""
import os, planner
loads, threads = [], []

class Counted(planner.MLPlanner):
    def __init__(self):
        loads.append(super().__init__({str(STORED / "train/checkpoints/last.pt")!r}))

    def plan_batch(self, observations):
        threads.append(len(os.listdir("/proc/self/task")))
        return super().plan_batch(observations)

some = planner.ScenarioFilter(limit_total_scenarios=12)
(run,) = planner.simulate(planner.NuPlan({str(town_root)!r}), Counted, "out", scenario_filter=some, lockstep=4)
half = len(threads) // 2
print(run.summary["scored"], len(loads), max(threads[half:]) - max(threads[:half]) <= 0)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["12", "1", "True"], done.stderr
