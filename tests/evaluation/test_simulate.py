"""Whole runs on the generated stand-in logs: their results, and how the work is shared out."""

import json
import logging
import subprocess
import sys
import weakref
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from rich.console import Console

from planner.datasets.argoverse import Argoverse
from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.filter import ScenarioFilter
from planner.evaluation.simulate import simulate
from planner.planners.simple import SimplePlanner
from planner.report.terminal_tables import score_table
from planner.runs.rescore import rescore
from planner.runs.run import Run
from planner.scoring.rollout import MODES
from planner.scoring.score import score_rollout
from planner.support.errors import InputError
from planner.support.workers import Workers
from tests.evaluation.helpers import Batched, Checkpointed, Faulty, Standin, results, totals
from tests.scoring.devkit_runs import assert_equals_devkit, assert_same_scores


@pytest.fixture(scope="module")
def standin(shared):
    return Standin(shared)


def printed(runs):
    console = Console(width=300, record=True)
    console.print(score_table(runs))
    return console.export_text()


@pytest.mark.slow
@pytest.mark.parametrize("planner", ["log_future", "simple", "idm", "pdm_closed"])
def test_saved_results_equal_the_devkits(shared, standin, tmp_path, planner):
    golden = shared / "golden/simulation"
    recorded = json.loads((golden / "scores.json").read_text())
    for run in standin.simulate(planner, tmp_path, 16, modes=MODES):
        assert (run.path, run.failures) == (tmp_path / planner / run.mode, [])
        rows = [row for row in recorded["rows"] if (row["planner"], row["mode"]) == (planner, run.mode)]
        statistics = json.loads((golden / planner / run.mode / "statistics.json").read_text())
        assert len(rows) == 16
        for row in (row for row in rows if "error" not in row):
            arrays = np.load(golden / planner / run.mode / f"{row['scenario']}.npz")
            assert_same_scores(run.result(row["scenario"]), row)
            # Statistics are in metres and jerks, so they are as close as the paths: compare on the devkit's.
            on_its_path = score_rollout(replace(run.rollout(row["scenario"]), ego=arrays["ego"]))
            assert_equals_devkit(on_its_path, row, statistics[row["scenario"]], arrays)
        if len(statistics) == 16:
            assert run.score == pytest.approx(recorded["final"][f"{planner}/{run.mode}"], abs=1e-6)


@pytest.mark.slow
def test_several_runs_read_each_log_once_and_equal_single_runs(standin, tmp_path, monkeypatch):
    reads, read = [], standin.dataset.read
    monkeypatch.setattr(standin.dataset, "read", lambda log, *more: reads.append(log) or read(log, *more))
    runs = standin.simulate(["simple", "log_future"], tmp_path / "all", modes=["open_loop", "reactive"])
    assert len(reads) == len(set(reads)) == len(set(runs[0].scores["log_name"].to_pylist()))
    (alone,) = standin.simulate(SimplePlanner, tmp_path / "one", modes="reactive")
    assert (alone.path, results(alone), totals(alone)) == (
        tmp_path / "one",
        results(runs[1]),
        totals(runs[1]),
    )
    listed = json.loads((tmp_path / "all/summary.json").read_text())["runs"]
    assert {entry["path"]: entry["score"] for entry in listed} == {
        f"{r.planner}/{r.mode}": r.score for r in runs
    }
    assert len(Run.open_all(tmp_path / "all")) == 4
    assert runs[3].compare(runs[1]).mean == pytest.approx(runs[3].score - runs[1].score)
    assert "In 2 of the scenarios: cars removed at the start" in printed(
        standin.simulate("simple", tmp_path / "x", 16, modes="reactive")
    )


@pytest.mark.slow
def test_results_do_not_depend_on_workers_order_or_batch_mates(standin, tmp_path, caplog):
    def run(name, tokens, **settings):
        (journal := tmp_path / f"{name}-journal").mkdir()
        (made,) = standin.simulate(
            partial(Batched, journal), tmp_path / name, tokens, modes="reactive", split="all", **settings
        )
        return made, [path.read_text().split() for path in journal.iterdir()]

    together, (journal,) = run("together", standin.tokens)
    assert journal == ["built", "16"]  # a batch spans logs
    apart, journals = run("apart", standin.tokens[::-1], workers=Workers(2), lockstep=3)
    assert [journal.count("built") for journal in journals] == [1, 1, 1]
    assert max(int(line) for journal in journals for line in journal[1:]) == 3
    assert (results(apart), totals(apart)) == (results(together), totals(together))
    for rollout, _ in apart:
        np.testing.assert_array_equal(rollout.ego, together.rollout(rollout.scenario).ego)
    assert together.summary["training_logs"] == [Batched.training_logs[0]]
    assert "trained on" in caplog.text
    assert "trained on" in printed(together)


@pytest.mark.slow
@pytest.mark.parametrize("planner", ["log_future", "simple", "idm", "pdm_closed"])
def test_built_in_planners_drive_alike_alone_and_in_step(standin, tmp_path, planner):
    (together,) = standin.simulate(planner, tmp_path / "together", 6, modes="reactive")
    (apart,) = standin.simulate(planner, tmp_path / "apart", 6, modes="reactive", lockstep=1)
    assert (together.summary["scored"], results(together)) == (6, results(apart))
    for rollout, _ in apart:
        np.testing.assert_array_equal(rollout.ego, together.rollout(rollout.scenario).ego)


@pytest.mark.parametrize(("lockstep", "together"), [(1, 1), (2, 2), (64, 4)])
def test_a_built_in_planner_drives_up_to_four_in_step(standin, tmp_path, monkeypatch, lockstep, together):
    steps, plan = [], SimplePlanner.plan
    monkeypatch.setattr(SimplePlanner, "plan", lambda self, seen: steps.append(seen.step) or plan(self, seen))
    standin.simulate("simple", tmp_path, 6, lockstep=lockstep)
    assert steps[: 2 * together] == [0] * together + [1] * together


@pytest.mark.parametrize("is_subclass", [True, False])
def test_a_users_planner_drives_one_scenario_after_another(standin, tmp_path, monkeypatch, is_subclass):
    steps, plan, only = [], SimplePlanner.plan, SimplePlanner()
    monkeypatch.setattr(SimplePlanner, "plan", lambda self, seen: steps.append(seen.step) or plan(self, seen))
    factory = type("Mine", (SimplePlanner,), {}) if is_subclass else lambda: only
    standin.simulate({"mine": factory}, tmp_path, 3)
    assert steps.count(0) == 3
    assert all(step in (0, before + 1) for before, step in pairwise(steps))


@pytest.mark.slow
def test_one_log_spreads_over_the_workers(standin, tmp_path):
    wanted = ScenarioFilter(log_names=[standin.dataset.logs[1].name], limit_total_scenarios=8)
    simulate(
        standin.dataset,
        partial(Batched, tmp_path),
        tmp_path / "run",
        scenario_filter=wanted,
        workers=Workers(2),
    )
    journals = sorted(path.read_text().split() for path in tmp_path.glob("[0-9]*"))
    assert journals == [["built"], ["built", "4"], ["built", "4"]]


def test_a_long_run_holds_only_a_batch_of_rollouts(standin, tmp_path):
    alive = weakref.WeakSet()

    def held(rollout):
        alive.add(rollout)
        return len(alive)

    wanted = ScenarioFilter(limit_total_scenarios=40)
    (run,) = simulate(
        standin.dataset, "log_future", tmp_path, scenario_filter=wanted, metrics=held, lockstep=4
    )
    assert (run.summary["scored"], max(run.scores["held"].to_pylist())) == (40, 4)


def test_real_logs_without_maps(shared, tmp_path):
    dataset = NuPlan(shared / "nuplan-real/logs", "none", trim_scenes=0)
    wanted = ScenarioFilter(limit_total_scenarios=6)
    (replayed,) = simulate(dataset, "log_future", tmp_path, modes="open_loop", scenario_filter=wanted)
    assert (replayed.summary["scored"], replayed.score) == (6, pytest.approx(1))


def test_argoverse_scenarios_that_end_with_their_logs(shared, tmp_path):
    runs = simulate(Argoverse(shared / "argoverse/forecasting"), "log_future", tmp_path, modes=MODES)
    assert [run.summary["scored"] for run in runs] == [6, 6, 6]
    assert runs[0].score == pytest.approx(1)
    replayed = runs[1].summary["metrics"]
    assert (replayed["drivable_area_compliance"], replayed["driving_direction_compliance"]) == (1, 1)
    assert [results(run) for run in runs] == [results(rescore(run)) for run in runs]


@pytest.mark.slow
@pytest.mark.xdist_group("ray")
def test_ray_gives_the_same_results(standin, tmp_path):
    pytest.importorskip("ray")
    planner = partial(Batched, tmp_path)
    (on_ray,) = standin.simulate(
        planner, tmp_path / "ray", split="all", workers=Workers(1, "ray"), lockstep=2
    )
    journals = [path.read_text().split() for path in tmp_path.glob("[0-9]*")]
    assert [journal.count("built") for journal in journals] == [1, 1]
    assert results(on_ray) == results(standin.simulate(planner, tmp_path / "here", split="all")[0])


def test_two_of_ten_scenarios_fail(standin, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    bad = standin.tokens[3:5]
    (run,) = standin.simulate(partial(Faulty, {standin.start_us(token): "raise" for token in bad}), tmp_path)
    summary, scores = run.summary, run.scores["score"].drop_null().to_pylist()
    assert "Simulating 10 scenarios" in caplog.text
    assert (summary["scenarios"], summary["scored"], summary["failed"], len(scores)) == (10, 8, 2, 8)
    assert (summary["score"], summary["score_failures_as_zero"]) == pytest.approx(
        (sum(scores) / 8, sum(scores) / 10)
    )
    failures = json.loads((tmp_path / "failures.json").read_text())
    assert sorted(failure["scenario"] for failure in failures) == sorted(bad)
    assert failures[0]["reason"].startswith("RuntimeError: no [bold]plan (helpers.py, line")
    assert run.has_failures
    assert all("8 of 10" in text for text in (printed(run), repr(run), printed([run, run]).splitlines()[-2]))
    assert "no [bold]plan" in printed(run)
    with pytest.raises(InputError, match="failed, so it has no score: RuntimeError"):
        run.result(bad[0])


def test_when_all_fail_there_is_no_score(standin, tmp_path):
    (run,) = standin.simulate(partial(SimplePlanner, horizon_seconds=3), tmp_path, 2, modes="open_loop")
    assert (run.score, run.summary["score_failures_as_zero"]) == (None, 0)
    assert "open loop scores it up to" in run.failures[0].reason
    assert "No score: it covers 0 of 2" in printed(run)


@pytest.mark.slow
def test_a_dead_or_hung_worker_costs_only_the_culprit(standin, tmp_path):
    killed, asleep, retrying, stuck = (standin.tokens[index] for index in (0, 1, 2, 5))
    faults = {
        standin.start_us(killed): "kill",
        standin.start_us(asleep): "sleep",
        standin.start_us(retrying): "retry",
        standin.start_us(stuck): "stick",
    }
    (run,) = standin.simulate(partial(Faulty, faults), tmp_path, 8, workers=Workers(2), time_limit_s=1)
    reasons = {failure.scenario: failure.reason for failure in run.failures}
    assert (reasons.keys(), run.summary["scored"]) == ({killed, asleep, retrying, stuck}, 4)
    assert "limit of 1 s" in reasons[asleep]
    assert all("the worker died" in reasons[token] for token in (killed, retrying, stuck))


def test_missing_tokens_make_the_score_partial(standin, tmp_path):
    absent = [f"{number:016x}" for number in range(1, 8)]
    (run,) = standin.simulate("simple", tmp_path, standin.tokens[:3] + absent)
    assert (run.summary["partial"], sorted(run.summary["missing_tokens"])) == (True, absent)
    assert "partial" in run.headline
    assert all(token in printed(run) for token in absent)


@pytest.mark.parametrize(
    ("planners", "settings", "message"),
    [
        (partial(Checkpointed, "absent.pt"), {}, r"planner=Checkpointed: cannot be built .*absent\.pt"),
        ("simpel", {}, "Did you mean simple"),
        (SimplePlanner(), {}, "not an instance"),
        (["simple", SimplePlanner], {}, "two are called simple"),
        ({"a/b": "simple", "a_b": "simple"}, {}, "too alike"),
        ([], {}, "none was given"),
        ("simple", {"modes": "reactve"}, "Did you mean reactive"),
        ("simple", {"controller": "pid"}, "controller"),
        ("simple", {"lockstep": 0}, "lockstep=0"),
        ("simple", {"time_limit_s": -1}, "time_limit_s=-1"),
        ("simple", {"metrics": {"score": len}}, "already have a column score"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(standin, tmp_path, planners, settings, message):
    with pytest.raises(InputError, match=message):
        standin.simulate(planners, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_rule_based_run_imports_no_heavy_library(shared, standin, tmp_path):
    standin.simulate("simple", tmp_path / "first", 1)  # parses the map, which does need shapely
    code = (
        "import sys, pathlib; from tests.evaluation.helpers import Standin\n"
        "Standin(pathlib.Path(sys.argv[1])).simulate('simple', sys.argv[2], 1)\n"
        "print(*{'torch', 'shapely', 'pandas', 'scipy.signal'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, shared, tmp_path / "second"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == ""
