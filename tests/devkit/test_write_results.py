from datetime import datetime

import numpy as np
import pyarrow.parquet as pq
import pytest

from planner import NuPlan, ScenarioFilter, simulate
from planner.cli.devkit_scripts import run_simulation
from planner.devkit.read_results import read_devkit_results
from planner.devkit.write_results import write_devkit_results

TIMINGS = ("start_time", "end_time", "duration", "compute_trajectory_runtimes")


def tables_in(folder):
    """By path, without the time in the aggregator's file name."""
    paths = [*folder.glob("*metric*/*.parquet"), folder / "runner_report.parquet"]
    return {str(path.relative_to(folder)).split("_20")[0]: pq.read_table(path) for path in paths}


@pytest.mark.parametrize("mode", ["open_loop_boxes", "closed_loop_nonreactive_agents"])
def test_result_files_equal_the_devkits(devkit_home, shared, mode):
    golden = tables_in(shared / "golden/simulation/layout" / mode)
    tokens = ",".join(golden["runner_report.parquet"]["scenario_name"].to_pylist())
    line = f"+simulation={mode} planner=idm_planner scenario_filter=all_scenarios worker=sequential output_dir=run"
    assert run_simulation([*line.split(), f"scenario_filter.scenario_tokens=[{tokens}]"]) == 0
    ours = tables_in(devkit_home / "run")
    assert ours.keys() == golden.keys()
    for name, theirs in golden.items():
        assert ours[name].schema.equals(theirs.schema), name
        key = "scenario" if name.startswith("aggregator") else "scenario_name"
        for row, expected in zip(*(t.sort_by(key).to_pylist() for t in (ours[name], theirs)), strict=True):
            for column, value in expected.items():
                if column.startswith(TIMINGS):
                    assert row[column] > 0
                elif isinstance(value, float) or (column == "time_series_values" and value):
                    np.testing.assert_allclose(
                        row[column], value, rtol=0, atol=1e-6, err_msg=f"{name} {column}"
                    )
                else:
                    assert row[column] == value, (name, column)


def test_a_failed_scenario_is_in_the_report_and_not_in_the_score(shared, tmp_path):
    class Failing:
        def plan(self, observation):
            raise RuntimeError("no plan")

    runs = simulate(
        NuPlan(shared / "standin/logs", shared / "standin/maps"),
        {"simple": Failing},
        tmp_path,
        scenario_filter=ScenarioFilter(scenario_tokens=["ca3acaeefbed061c"]),
    )
    write_devkit_results(runs, tmp_path, datetime.now())
    (row,) = pq.read_table(tmp_path / "runner_report.parquet").to_pylist()
    assert not row["succeeded"]
    assert "no plan" in row["error_message"]
    assert not (tmp_path / "aggregator_metric").exists()


@pytest.mark.slow
def test_the_statistics_of_a_collision_have_the_real_files_labels(devkit_home, shared):
    line = "+simulation=closed_loop_nonreactive_agents scenario_filter=all_scenarios worker=sequential output_dir=run"
    assert run_simulation([*line.split(), "scenario_filter.num_scenarios_per_type=1"]) == 0
    ours, compared = tables_in(devkit_home / "run"), set()
    for name, real in tables_in(shared / "nuplan-real/results/one-scenario").items():
        for column in set(real.column_names) & set(ours[name].column_names):
            if column.endswith(("_stat_type", "_stat_unit")):
                assert set(ours[name][column].to_pylist()) - {None} == set(real[column].to_pylist()), column
                compared.add(column)
    assert "max_collision_energy_with_vehicles_stat_unit" in compared
    assert read_devkit_results("run")[0].planner == "SimplePlanner"
