import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from planner.devkit.read_results import devkit_results_beside, read_devkit_results
from planner.scoring.weights import metric_weights
from planner.support.errors import InputError


def test_a_real_result_folder_opens(shared):
    (result,) = read_devkit_results(shared / "nuplan-real/results/one-scenario")
    assert (result.planner, result.mode, result.score, result.scored) == (
        "ImitationPlanner",
        "nonreactive",
        0,
        1,
    )
    (row,) = result.scores.to_pylist()
    assert (row["scenario"], row["driving_direction_compliance"], row["error"]) == (
        "8de10fd86b825304",
        0.5,
        None,
    )


def test_joined_final_scores_stay_apart(shared):
    path = shared / "nuplan-real/results/final-scores.parquet"
    results = read_devkit_results(path)
    assert sorted(result.score for result in results) == sorted(pq.read_table(path)["score"].to_pylist())
    first = results[0]
    assert (first.planner, first.mode) == ("ImitationPlanner best_1_1.2 test14-random", "open_loop")
    assert (first.scored, len(first.scores)) == (261, 0)


def test_a_folder_of_several_runs_opens(shared):
    results = read_devkit_results(shared / "golden/simulation/layout")
    assert [(result.mode, len(result.scores)) for result in results] == [("nonreactive", 4), ("open_loop", 4)]
    with pytest.raises(InputError, match="holds no aggregator_metric"):
        read_devkit_results(shared / "standin")


def test_runs_at_different_depths_are_all_found(shared, tmp_path):
    layout = shared / "golden/simulation/layout"
    for name, place in (("open_loop_boxes", "a"), ("closed_loop_nonreactive_agents", "b/val14/first")):
        shutil.copytree(layout / name / "aggregator_metric", tmp_path / place / "aggregator_metric")
    assert [result.mode for result in read_devkit_results(tmp_path)] == ["open_loop", "nonreactive"]


def test_failures_come_from_the_runner_report(shared, tmp_path):
    folder = shutil.copytree(
        shared / "nuplan-real/results/one-scenario", tmp_path / "run", copy_function=shutil.copyfile
    )
    failure = {
        "succeeded": False,
        "scenario_name": "a" * 16,
        "log_name": "z",
        "planner_name": "ImitationPlanner",
    }
    report = pa.Table.from_pylist([failure | {"error_message": "Traceback\nKeyError: 1\n"}])
    pq.write_table(report, folder / "runner_report.parquet")
    (result,) = read_devkit_results(folder)
    assert result.scores["error"].to_pylist() == [None, "KeyError: 1"]
    assert result.scored == 1


def test_other_files_are_refused_by_name(shared, tmp_path):
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    for path in (tmp_path / "cut.parquet", shared / "nuplan-real/results/one-scenario/runner_report.parquet"):
        with pytest.raises(InputError, match=path.name):
            read_devkit_results(path)


@pytest.mark.parametrize("command", ["inspect", "report"])
def test_old_results_are_shown_beside_runs_of_ours_and_their_copies_are_not(shared, cli, command):
    layout = shared / "golden/simulation/layout"
    shutil.copytree(layout / "closed_loop_nonreactive_agents", "exp/old")
    shutil.copytree(Path(__file__).parents[1] / "fixtures/0.1.0/run", "exp/new")
    shutil.copytree(layout / "open_loop_boxes/aggregator_metric", "exp/new/aggregator_metric")
    status, printed = cli(command, "exp", "output_dir=out")
    shown = printed if command == "inspect" else Path("out/index.html").read_text()
    assert status == 0 and "IDMPlanner" in shown
    assert len(devkit_results_beside(Path("exp"), [Path("exp/new")])) == len(read_devkit_results("exp/old"))


@pytest.fixture
def unaggregated(shared, tmp_path):
    """The devkit's output for four scenarios, less its aggregator's file."""
    source = shared / "golden/simulation/layout/closed_loop_nonreactive_agents"
    ignore = shutil.ignore_patterns("aggregator_metric")
    return shutil.copytree(source, tmp_path / source.name, ignore=ignore, copy_function=shutil.copyfile)


def test_metrics_alone_give_the_scores_that_the_devkit_aggregated(shared, unaggregated):
    (theirs,) = read_devkit_results(shared / "golden/simulation/layout" / unaggregated.name)
    (unaggregated / "runner_report.parquet").unlink()
    (result,) = read_devkit_results(unaggregated)
    assert result.scores["score"].to_pylist() == pytest.approx(theirs.scores["score"].to_pylist())
    assert (result.score, result.scored) == (pytest.approx(theirs.score), 4)
    assert result.metrics == pytest.approx(theirs.metrics)


@pytest.mark.parametrize("command", ["inspect", "report"])
def test_some_metrics_are_shown_without_a_score(unaggregated, cli, command):
    (unaggregated / "metrics/speed_limit_compliance.parquet").unlink()
    (result,) = read_devkit_results(unaggregated)
    assert (result.score, result.lacking) == (None, ("speed_limit_compliance",))
    assert result.metrics["drivable_area_compliance"] is not None
    status, printed = cli(command, unaggregated, "output_dir=out")
    assert status == 0
    assert "want of" in (printed if command == "inspect" else Path("out/index.html").read_text())


@pytest.mark.parametrize("command", ["inspect", "report"])
def test_a_run_in_which_all_failed_shows_its_failures(cli, command):
    Path("run/code/hydra").mkdir(parents=True)
    Path("run/code/hydra/overrides.yaml").write_text("- +simulation=closed_loop_reactive_agents")
    failure = {
        "succeeded": False,
        "log_name": "z",
        "planner_name": "Old",
        "error_message": "KeyError: no plan",
    }
    rows = [failure | {"scenario_name": digit * 16} for digit in "ab"]
    pq.write_table(pa.Table.from_pylist(rows), "run/runner_report.parquet")
    (result,) = read_devkit_results("run")
    assert (result.mode, result.score, len(result.scores)) == ("reactive", None, 2)
    status, printed = cli(command, "run", "output_dir=out")
    assert status == 0
    assert "KeyError: no plan" in (printed if command == "inspect" else Path("out/index.html").read_text())


def test_results_are_found_at_any_depth_and_inside_each_other(shared, cli):
    layout = shared / "golden/simulation/layout"
    shutil.copytree(layout / "open_loop_boxes", "exp/old")
    shutil.copytree(layout / "closed_loop_nonreactive_agents", "exp/old/a/b/c/d/e")
    shutil.copytree(Path(__file__).parents[1] / "fixtures/0.1.0/run", "exp/old/1/2/3/4/new")
    status, printed = cli("inspect", "exp")
    assert (status, printed.count(": results of nuplan-devkit"), printed.count("new: run")) == (0, 2, 1)


def aggregate(minute, tokens, score=0.0, **metrics):
    """Writes an aggregator's file of an open-loop run."""
    names = {"planner_name": "Old", "num_scenarios": None, "scenario_type": "turn", "log_name": "log"}
    rows = [names | {"scenario": token} for token in tokens]
    total = {"scenario": "final_score", "scenario_type": "final_score", "log_name": None}
    rows.append(names | total | {"num_scenarios": len(tokens)})
    path = Path(f"run/aggregator_metric/open_loop_boxes_weighted_average_metrics_{minute}.parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist([row | metrics | {"score": score} for row in rows]), path)
    return path


@pytest.mark.parametrize("official", [{}, {"planner_miss_rate_within_bound": 1.0}])
def test_a_result_without_the_official_metrics_has_its_own_and_no_score(cli, official):
    aggregate(0, "ab", gap=0.25, ego_jerk=None, **official)
    (result,) = read_devkit_results("run")
    assert (result.score, result.metrics["gap"]) == (None, 0.25) and "ego_jerk" not in result.metrics
    status, printed = cli("table", "run", "metrics=score,gap")
    assert status == 0 and re.search(r"\| +none ‡ \| +0.25 ‡ \|", printed) and "Failed" not in printed
    assert cli("report", "run", "output_dir=out")[0] == 0
    assert all(words in Path("out/index.html").read_text() for words in ("No score", "gap 0.25"))


def test_a_file_is_left_out_only_if_its_scenarios_were_aggregated_again(cli):
    files = [aggregate(minute, tokens, gap=1.0) for minute, tokens in enumerate(("a", "b", "bc"))]
    names = {"log_name": "log", "planner_name": "Old"}
    runs = [names | {"scenario_name": token, "succeeded": token != "d"} for token in "bcd"]
    pq.write_table(pa.Table.from_pylist(runs), "run/runner_report.parquet")
    found = {result.path: result.scores["scenario"].to_pylist() for result in read_devkit_results("run")}
    assert found == {files[0]: ["a"], files[2]: ["b", "c", "d"]}
    status, printed = cli("table", "run")
    assert status == 0 and f"Left out 1, as their scenarios were aggregated again: {files[1]}" in printed


@pytest.mark.parametrize(("score", "is_marked"), [(1.0, False), (0.9, True)])
def test_a_score_by_other_weights_is_marked(cli, score, is_marked):
    aggregate(0, "ab", score, **dict.fromkeys(metric_weights("open_loop"), 1.0))
    assert ("other metrics or weights" in cli("table", "run")[1]) == is_marked
