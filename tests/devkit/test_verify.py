"""`planner verify` on result folders that nuplan-devkit wrote."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from planner import Run
from planner.cli.devkit_scripts import run_simulation

pytestmark = pytest.mark.slow

IDM = "nuplan.planning.simulation.planner.idm_planner.IDMPlanner"


@pytest.fixture
def results(shared, tmp_path):
    folder = tmp_path / "closed_loop_nonreactive_agents"
    shutil.copytree(shared / "golden/simulation/layout" / folder.name, folder, copy_function=shutil.copyfile)
    for path in (folder, *folder.glob("*/")):
        path.chmod(0o755)
    return folder


@pytest.fixture
def verify(cli, shared):
    def run(results, *keys):
        shutil.rmtree("out", ignore_errors=True)
        status, printed = cli(
            "verify", results, f"data.root={shared}/standin", "workers=1", "output_dir=out", *keys
        )
        summary = Path("out/summary.json")
        return status, printed, summary.exists() and json.loads(summary.read_text())["results"]

    return run


def edit(results, change):
    (path,) = results.glob("aggregator_metric/*")
    rows = pq.read_table(path).to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows), path)
    return rows


def record(results, **config):
    (results / "code/hydra").mkdir(parents=True, exist_ok=True)
    (results / "code/hydra/config.yaml").write_text(
        yaml.safe_dump({"planner": {"mine": {"_target_": IDM}}} | config)
    )


def test_the_devkits_results_are_found_again(verify, cli, shared):
    status, printed, found = verify(shared / "golden/simulation/layout")
    assert status == 0 and printed.count("4 of 4 scenarios agree") == 2
    assert [one["mode"] for one in found] == ["nonreactive", "open_loop"]
    assert all(set(one["compared"].values()) == {4} and not one["differences"] for one in found)
    assert cli("report", "out")[0] == 0


def test_a_planted_difference_is_found(verify, results):
    def plant(rows):
        rows[2]["ego_progress_along_expert_route"] -= 1e-5

    row = edit(results, plant)[2]
    status, printed, (found,) = verify(results)
    (difference,) = found["differences"]
    assert (difference["scenario"], difference["metric"]) == (
        row["scenario"],
        "ego_progress_along_expert_route",
    )
    assert status == 1 and row["scenario"] in printed and "3 of 4 scenarios agree" in printed


def test_a_sample_and_scenarios_that_the_data_lacks(verify, results):
    assert verify(results, "scenario_filter.limit_total_scenarios=2")[2][0]["compared"]["score"] == 2
    edit(results, lambda rows: rows[0].update(scenario="0123456789abcdef"))
    status, printed, (found,) = verify(results)
    assert (status, found["compared"]["score"], found["unchecked"]) == (
        1,
        3,
        ["scenarios that the data lacks: 1"],
    )
    assert "0123456789abcdef" in printed


def test_a_metric_that_the_devkit_left_out_is_not_said_to_agree(verify, results):
    edit(results, lambda rows: rows[0].update(drivable_area_compliance=None))
    status, printed, (found,) = verify(results)
    assert (
        status == 1
        and "Not checked" in printed
        and found["unchecked"][0].endswith(": score, drivable_area_compliance")
    )


def test_a_folder_of_several_planners(verify, results):
    edit(results, lambda rows: rows.extend([row | {"planner_name": "Mine"} for row in rows]))
    few = "scenario_filter.limit_total_scenarios=1"
    status, printed, found = verify(results, few)
    assert (status, len(found)) == (1, 1) and "Not checked: Mine is not a built-in planner" in printed
    _, _, found = verify(results, few, "planner=simple")
    assert {one["planner"]: Run.open(one["run"]).planner for one in found} == {
        "IDMPlanner": "idm",
        "Mine": "simple",
    }


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (
            {"planner": {"mine": {"_target_": IDM, "target_velocity": 4}}},
            ("planner", "idm", "target_velocity"),
            4,
        ),
        ({"ego_controller": {"_target_": "x.PerfectTrackingController"}}, ("controller",), "perfect"),
        (
            {
                "ego_controller": {
                    "_target_": "x.TwoStageController",
                    "tracker": {"_target_": "x.LQRTracker", "q_longitudinal": [1.0], "tracking_horizon": 10},
                    "motion_model": {"vehicle": "${scenario_builder.vehicle_parameters}"},
                }
            },
            ("lqr", "q_longitudinal"),
            1,
        ),
    ],
)
def test_the_recorded_settings_are_used(verify, results, config, key, value):
    record(results, **config)
    verify(results)
    used = yaml.safe_load(Path("out/0/nonreactive/config.yaml").read_text())
    for part in key:
        used = used[part]
    assert used == value


def test_no_code_runs_unless_it_is_named(verify, results):
    Path("verified_planner.py").write_text(
        "from planner.planners.idm import IDMPlanner as Base\nclass IDMPlanner(Base): ..."
    )
    record(results, planner={"mine": {"_target_": "verified_planner.IDMPlanner"}})
    status, printed, _ = verify(results)
    assert status == 2 and f"planner={results}/code/hydra/config.yaml" in printed and not Path("out").exists()
    assert verify(results, f"planner={results}/code/hydra/config.yaml")[0] == 0


def test_what_cannot_be_repeated_is_refused(verify, results, devkit_home):
    record(
        results, ego_controller={"_target_": "x.TwoStageController", "tracker": {"_target_": "x.ILQRTracker"}}
    )
    assert "there is no ILQRTracker here" in verify(results)[1]
    line = "+simulation=open_loop_boxes scenario_filter=all_scenarios scenario_filter.limit_total_scenarios=1"
    assert run_simulation([*line.split(), "worker=sequential", "output_dir=ours"]) == 0
    assert "not by nuplan-devkit" in verify("ours")[1]
