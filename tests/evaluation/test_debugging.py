"""From a failure to its cause, and to the next run."""

import json
import subprocess
import sys
from functools import partial
from itertools import count
from pathlib import Path

import pytest

from planner import InputError, Plan, Run, ScenarioFilter, rescore, simulate
from planner.planners.idm import IDMPlanner
from tests import thinking
from tests.simulation.worlds import episode
from tests.thinking import Thinker

THINKER = f"planner={thinking.__file__}:Thinker"


@pytest.mark.parametrize("mode", ["open_loop", "reactive"])
@pytest.mark.parametrize("step", [0, 40])
def test_a_failure_keeps_its_traceback_its_step_and_its_rollout(tmp_path, mode, step):
    (run,) = simulate([episode()], partial(Thinker, step), tmp_path, modes=mode)
    for opened in (run, rescore(run)):
        (failure,) = opened.failures
        assert failure.step == step
        assert all(words in failure.traceback for words in ("in plan", "in give_up", "FileNotFoundError"))
        rollout = opened.rollout("0")
        assert len(rollout) == step + 1 and len(rollout.lane_map.lanes.id)
        assert rollout.drawings.values()["worry"][step] == step / 10
        assert (opened.score, list(opened)) == (None, [])
    with pytest.raises(InputError, match="failed"):
        run.result("0")


def test_a_bad_plan_is_kept_too_and_a_retry_that_works_clears_it(tmp_path):
    class Flaky:
        def plan(self, observation):
            is_bad = observation.step == 3 and not (tmp_path / "mended").exists()
            return Plan([observation.time_us], [[0, 0, 0]]) if is_bad else Thinker().plan(observation)

    (run,) = simulate([episode()], Flaky, tmp_path / "run")
    assert run.failures[0].step == 3 and len(run.rollout("0")) == 4
    (tmp_path / "mended").touch()
    (run,) = simulate([episode()], Flaky, tmp_path / "run", resume=True)
    assert (run.failures, len(run.rollout("0")), list(tmp_path.glob("run/failed/*"))) == ([], 60, [])


@pytest.mark.slow
def test_debug_drives_one_scenario_here_and_its_error_reaches_pdb(cli, town_root):
    few = f"data.root={town_root}", "scenario_filter.limit_total_scenarios=2", "workers=1"
    status, printed = cli("simulate", THINKER, "planner.fails_at=40", *few, "output_dir=run")
    assert status == 1 and "debug=TOKEN" in printed
    token = json.loads(Path("run/failures.json").read_text())[1]["scenario"]
    before = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    again = "simulate", "config=run/config.yaml", f"debug={token}"

    status, printed = cli(*again, "planner.fails_at=-1", "time_limit_s=1e-9")
    assert status == 0 and "Thinker, nonreactive: score" in printed
    assert cli(*again[:2], "debug=0123456789abcdef")[0] == 2
    with pytest.raises(TypeError, match="seed"):
        Path("bad.py").write_text("class Bad:\n    def __init__(self):\n        raise TypeError('seed')")
        cli(*again, "planner=bad.py:Bad")
    session = subprocess.run(
        [sys.executable, "-m", "pdb", "-m", "planner", *again],
        input="continue\np step + 1000\n!import os; os._exit(0)\n",
        capture_output=True,
        text=True,
    )
    assert "give_up()" in session.stdout and "1040" in session.stdout, session.stderr
    assert {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")} == before


@pytest.mark.slow
def test_a_runs_failures_are_the_next_runs_filter(cli, town, town_root):
    turns = count()

    class Partly(IDMPlanner):
        def plan(self, observation):
            assert observation.step or next(turns) % 3
            return super().plan(observation)

    (run,) = simulate(town, Partly, "run", scenario_filter=ScenarioFilter(limit_total_scenarios=8))
    rows = run.scores.to_pylist()
    best = max(row["score"] or 0 for row in rows)
    failed = {row["scenario"] for row in rows if row["error"]}
    low = {row["scenario"] for row in rows if row["score"] != best}
    assert set() < failed < low < {row["scenario"] for row in rows}
    for place, (keys, expected) in enumerate(
        [(["file=run/failures.json"], failed), (["file=run", f"score_below={best}"], low)]
    ):
        keys = [f"scenario_filter.{key}" for key in keys]
        assert (
            cli("simulate", "planner=simple", f"data.root={town_root}", *keys, f"output_dir={place}")[0] == 0
        )
        assert set(Run.open(str(place)).scores["scenario"].to_pylist()) == expected
    status, printed = cli(
        "simulate", "planner=simple", f"data.root={town_root}", "scenario_filter.score_below=1"
    )
    assert status == 2 and "scenario_filter.file" in printed
