"""The planner's time for a call, on a clock that only the planner moves."""

import json
import shutil
from pathlib import Path

import pytest
from rich.console import Console

from planner import InputError, Run, ScenarioFilter, rescore, simulate, write_report
from planner.planners.simple import SimplePlanner
from planner.report.terminal_tables import score_table


class Timed:
    """A batch takes 6 s at first, 200 ms at every tenth step, 800 ms at step 7, and otherwise 3 ms."""

    now_s = 0.0

    def plan_batch(self, observations):
        step = observations[0].step
        Timed.now_s += {0: 6, 7: 0.8}.get(step, 0.003 if step % 10 else 0.2)
        return [SimplePlanner().plan(observation) for observation in observations]


def shown(run, folder):
    console = Console(width=300, record=True)
    console.print(score_table(run))
    return console.export_text(), write_report(run, folder).read_text()


@pytest.mark.slow
def test_a_batch_shares_its_time_and_first_calls_are_kept_apart(town, tmp_path, monkeypatch):
    monkeypatch.setattr("planner.evaluation.run_planner.perf_counter", lambda: Timed.now_s)
    (run,) = simulate(town, Timed, tmp_path / "run", scenario_filter=ScenarioFilter(limit_total_scenarios=2))
    expected = {"median": 0.0015, "p95": 0.1, "max": 0.4, "first_call_max": 3}
    assert run.summary["planner_time_s"] == pytest.approx(expected)
    for text in shown(run, tmp_path / "report"):
        assert "median 1.5 ms, 95th percentile 100 ms, maximum 400 ms" in text and "up to 3,000 ms" in text


@pytest.fixture
def older(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/0.1.0/run", tmp_path / "run")


def test_an_older_run_shows_no_time_until_it_is_scored_again(older, tmp_path):
    assert Run.open(older).summary["planner_time_s"] is None
    assert not any("Planner time" in text for text in shown(Run.open(older), tmp_path / "report"))
    run = rescore(older)
    assert run.summary["planner_time_s"]["max"] == max(one.planner_time_s[1:].max() for one, _ in run) > 0


def test_damaged_times_are_named(older):
    summary = json.loads((older / "summary.json").read_text())
    (older / "summary.json").write_text(json.dumps(summary | {"planner_time_s": {"median": "short"}}))
    with pytest.raises(InputError, match=r"summary\.json: damaged; its `planner_time_s`"):
        score_table(Run.open(older))
