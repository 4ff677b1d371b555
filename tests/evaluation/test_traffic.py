"""Runs in which a planner drives the traffic."""

import csv
import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from planner import InputError, Run, ScenarioFilter, Waymo, rescore, simulate
from planner.planners.simple import SimplePlanner
from tests.conftest import ROOT
from tests.evaluation.helpers import results
from tests.simulation.worlds import StraightOn, episode, path_of, thing

pytestmark = pytest.mark.slow

OWN = ROOT / "examples/own_planner.py"


@pytest.fixture
def reactive(cli, town_root):
    keys = (
        f"data.root={town_root}",
        "data.split=all",
        "scenario_filter.limit_total_scenarios=2",
        "mode=reactive",
    )
    return partial(cli, "simulate", *keys, "workers=1", "planner=idm")


def test_a_run_names_its_traffic_and_gives_its_rates(tmp_path):
    scenes = [episode([thing(-30, speed=8), thing(20, 3.5, 8), thing(60, 3.5)], speed=2.0)]
    plain, run = simulate(scenes, StraightOn, tmp_path, modes=["nonreactive", "reactive"], traffic=StraightOn)
    rates = {"planner": "StraightOn", "vehicles": 2, "collision_rate": 1.0, "off_road_rate": 0.0}
    assert (plain.traffic, plain.summary["traffic"]) == (None, None) and "traffic" not in plain.headline
    for found in (run, rescore(run)):
        assert (found.traffic, found.summary["traffic"]) == ("StraightOn", rates)
        assert "not the official reactive score" in found.headline
        assert found.scores["traffic"].to_pylist() == ["StraightOn"]
        assert found.rollout("0").traffic["collided"] == ["track0", "track1"]
    listed = json.loads((tmp_path / "summary.json").read_text())["runs"]
    assert [one["traffic"] for one in listed] == [None, rates]


def test_its_score_is_never_set_beside_the_official_one(reactive, cli):
    for folder, keys in (
        ("official", []),
        ("simple", ["traffic=simple"]),
        ("own", [f"traffic={OWN}:LaneFollower", "traffic.speed_mps=3"]),
    ):
        status, printed = reactive(*keys, f"output_dir={folder}")
        assert status == 0 and ("collided" in printed) == bool(keys), printed
    with pytest.raises(InputError, match="one is reactive with traffic=simple and the other reactive"):
        Run.open("simple").compare(Run.open("official"))
    status, printed = cli("table", "official", "simple", "own", "format=csv")
    (row,) = csv.DictReader(io.StringIO(printed))
    for name, folder in (
        ("", "official"),
        (" with traffic=simple", "simple"),
        (" with traffic=LaneFollower", "own"),
    ):
        assert float(row[f"reactive{name} score"]) == pytest.approx(100 * Run.open(folder).score)

    assert reactive(f"traffic={OWN}:LaneFollower", "traffic.speed_mps=4", "output_dir=faster")[0] == 0
    rows = list(csv.reader(io.StringIO(cli("table", "own", "faster", "format=csv")[1])))
    assert [row[1] for row in rows] == [f"traffic.{OWN}:LaneFollower.speed_mps", "3.0", "4.0"]
    assert rows[2][-1].startswith("Made with other settings, code or weights of the traffic")
    with pytest.raises(InputError, match="other settings, code or weights of the traffic"):
        Run.open("own").compare(Run.open("faster"))


def test_it_never_enters_the_devkits_result_files(reactive, town_root):
    assert reactive("planner=simple,log_future", "traffic=simple", "output_dir=out")[0] == 0
    script = [sys.executable, ROOT / "tools/run_simulation.py", "+simulation=closed_loop_reactive_agents"]
    keys = (
        f"scenario_builder.data_root={town_root}",
        "scenario_filter.limit_total_scenarios=1",
        "output_dir=out",
    )
    ran = subprocess.run(
        [*script, "scenario_filter=all_scenarios", "planner=[idm_planner,pdm_closed_planner]", *keys],
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    (aggregate,) = Path("out/aggregator_metric").iterdir()
    assert set(pq.read_table(aggregate)["planner_name"].to_pylist()) == {"IDMPlanner", "PDMClosedPlanner"}


def test_traffic_is_not_scored_on_the_logs_that_it_learnt_from(tmp_path):
    class Learnt(StraightOn):
        training_logs = ("log",)

    call = partial(
        simulate, [episode([thing(20, 3.5, 8)])], StraightOn, tmp_path, modes="reactive", traffic=Learnt
    )
    with pytest.raises(InputError, match="was trained on the logs"):
        call()
    assert call(split="all")[0].summary["training_logs"] == ["log"]


def test_traffic_that_always_fails_gets_no_rates(reactive):
    Path("broken_traffic.py").write_text(
        "class Broken:\n    def plan(self, observation):\n        return 1 / 0\n"
    )
    status, printed = reactive("traffic=broken_traffic.py:Broken", "output_dir=run")
    assert status == 1 and "drove" not in printed
    assert "the traffic's planner failed for vehicle" in Run.open("run").failures[0].reason


def test_a_folder_keeps_one_traffic_and_its_config_repeats_it(reactive, cli):
    assert reactive("traffic=simple", "traffic.max_velocity=4", "output_dir=run")[0] == 0
    for other in ([], ["traffic=simple"], ["traffic=log_future"]):
        status, printed = reactive(*other, "output_dir=run")
        assert status == 2 and "differs in its traffic" in printed
    assert cli("simulate", "config=run/config.yaml", "output_dir=again", "workers=2")[0] == 0
    assert results(Run.open("again")) == results(Run.open("run"))
    for official in ("traffic=idm", "traffic.name=idm", "traffic=[idm]"):
        assert cli("simulate", "config=run/config.yaml", official, "output_dir=official")[0] == 0
        assert Run.open("official").traffic is None

    own = f"traffic={OWN}:Coast", "output_dir=own"
    assert [reactive(*own, *more)[0] for more in ([], [], ["resume=true"])] == [0, 2, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["traffic=pdm_closd"], "traffic=pdm_closd: must be one of"),
        (["traffic=simple", "mode=nonreactive"], "traffic=simple: drives only with mode=reactive"),
        (["traffic=simple,log_future"], "traffic=simple,log_future: takes one planner"),
        (["traffic=simple", "traffic.radius=5"], "traffic.radius: no such key"),
        (["traffic=simple", "traffic.max_velocity=-1"], "traffic.max_velocity=-1"),
        (["traffic.radius=0"], "traffic.radius=0"),
        (["traffic=ml"], "traffic.checkpoint: name the checkpoint"),
        (["traffic=absent/planner.py:Mine"], "absent/planner.py"),
    ],
)
def test_a_mistake_names_the_traffic_key(reactive, keys, message):
    status, printed = reactive(*keys, "output_dir=run")
    assert status == 2 and message in printed and not Path("run/run.json").exists()


@pytest.mark.parametrize("traffic", ["ml", "policy"])
def test_a_network_drives_the_traffic(reactive, request, traffic):
    checkpoint = request.getfixturevalue("checkpoint" if traffic == "ml" else "policy")
    keys = f"traffic={traffic}", f"traffic.checkpoint={checkpoint}", "scenario_filter.limit_total_scenarios=1"
    status, printed = reactive(*keys, "output_dir=run")
    assert status == 0 and Run.open("run").summary["traffic"]["vehicles"] > 1, printed


def test_on_waymo_pdm_closed_drivers_react_to_the_ego(shared, tmp_path):
    dataset, few = Waymo(shared / "waymo/training_20s"), ScenarioFilter(limit_total_scenarios=1)
    planners = {"expert": "log_future", "crawler": partial(SimplePlanner, max_velocity=0.5)}
    runs = simulate(dataset, planners, tmp_path, modes="reactive", scenario_filter=few, traffic="pdm_closed")
    (first, _), (second, _) = (next(iter(run)) for run in runs)
    assert len(first.traffic["driven"]) > 1
    ends = [[path_of(one, name)[1][-1] for name in first.traffic["driven"]] for one in (first, second)]
    assert np.abs(np.subtract(*ends)).max() > 5
