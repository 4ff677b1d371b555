"""A run's folder: continuing it, moving it, scoring it again, and finding it damaged."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.filter import ScenarioFilter
from planner.evaluation.simulate import simulate
from planner.planners.simple import SimplePlanner
from planner.runs.rescore import rescore
from planner.runs.run import Run
from planner.scoring.rollout import MODES
from planner.simulation import Traffic
from planner.support.errors import InputError
from planner.support.locks import claim_output_dir
from tests.evaluation.helpers import Checkpointed, Faulty, Standin, results, totals


@pytest.fixture(scope="module")
def standin(shared):
    return Standin(shared)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_killed_run_continues_where_it_stopped(shared, standin, tmp_path):
    folder, start_us = tmp_path / "run", max(map(standin.start_us, standin.tokens[:10]))
    code = (
        "from functools import partial; from tests.evaluation.helpers import *\n"
        f"planner = partial(Faulty, {{{start_us}: 'kill'}}, {str(tmp_path)!r})\n"
        f"Standin(Path({str(shared)!r})).simulate(planner, {str(folder)!r}, lockstep=3)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert not Run.open(folder).finished
    with pytest.raises(InputError, match="unfinished"):
        rescore(folder)
    saved = {path: path.stat().st_ino for path in folder.glob("rollouts/*")}
    (tmp_path / "spare").touch()
    planner = partial(Faulty, {start_us: "kill"}, str(tmp_path))
    (continued,) = standin.simulate(planner, folder, resume=True)
    assert (len(saved), len(list(folder.glob("rollouts/*")))) == (3, 4)
    assert saved == {path: path.stat().st_ino for path in saved}
    (unbroken,) = standin.simulate(planner, tmp_path / "unbroken")
    assert (results(continued), totals(continued)) == (results(unbroken), totals(unbroken))


def test_running_again_retries_what_failed_and_what_is_damaged(standin, tmp_path):
    planner = partial(Faulty, {standin.start_us(standin.tokens[0]): "raise"}, tmp_path)
    (run,) = standin.simulate(planner, tmp_path / "run", 4, lockstep=2)
    assert run.summary["failed"] == 1
    damaged = run.path / "rollouts" / run.scores["file"].drop_null()[0].as_py()
    content = bytearray(damaged.read_bytes())
    content[len(content) // 2] ^= 1
    damaged.write_bytes(content)
    with pytest.raises(InputError, match=f"{damaged.name}: damaged"):
        list(run)
    (tmp_path / "spare").touch()
    (run,) = standin.simulate(planner, tmp_path / "run", 4, resume=True)
    assert (len(list(run)), run.failures) == (4, [])


def test_another_run_is_refused_and_nothing_is_touched(standin, tmp_path):
    checkpoint, folder = tmp_path / "epoch=9.pt", tmp_path / "run"
    checkpoint.write_text("5")
    same = {
        "planners": {"mine": partial(Checkpointed, checkpoint)},
        "tokens": 2,
        "modes": "reactive",
        "resume": True,
    }
    standin.simulate(folder=folder, **same)
    before = contents(folder)
    for change, message in [
        ({"tokens": 3}, "differs in its scenarios"),
        ({"modes": "nonreactive"}, "differs in its mode"),
        ({"modes": MODES}, "holds other results"),
        ({"planners": {"mine": SimplePlanner}}, "differs in its planner settings"),
        ({"controller": "perfect"}, "differs in its controller"),
        ({"traffic": Traffic(radius=50)}, "differs in its traffic"),
        ({"metrics": [len]}, "differs in its metrics"),
    ]:
        with pytest.raises(InputError, match=message):
            standin.simulate(folder=folder, **same | change)
    with claim_output_dir(folder), pytest.raises(InputError, match="in use by another command"):
        standin.simulate(folder=folder, **same)
    moved = shutil.copy(checkpoint, tmp_path / "moved.pt")
    checkpoint.write_text("6")
    with pytest.raises(InputError, match="differs in its planner settings"):
        standin.simulate(folder=folder, **same)
    standin.simulate(folder=folder, **same | {"planners": {"mine": partial(Checkpointed, moved)}})
    assert contents(folder) == before


@pytest.mark.parametrize("modes", ["reactive", MODES])
@pytest.mark.parametrize("name", ["summary.json", "metrics.jsonl"])
def test_another_commands_results_are_not_overwritten(standin, tmp_path, name, modes):
    (tmp_path / name).write_text('{"steps": 7}')
    with pytest.raises(InputError, match="holds other results"):
        standin.simulate("simple", tmp_path, 1, modes=modes)
    assert (tmp_path / name).read_text() == '{"steps": 7}'


def test_hostile_names_stay_inside_and_changed_logs_are_noticed(shared, standin, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    path = shutil.copyfile(standin.dataset.logs[0].path, logs / "<b> é.db")
    (logs / "cut.db").write_bytes(path.read_bytes()[:5000])

    def run_after(statement):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(statement)
        wanted = ScenarioFilter(scenario_types=["../../up"], limit_total_scenarios=1)
        planners = {"../../out": "simple", "..": "log_future"}
        return simulate(
            NuPlan(logs, shared / "standin/maps"), planners, tmp_path / "a/b", scenario_filter=wanted
        )

    run, _ = run_after("UPDATE scenario_tag SET type = '../../up'")
    assert (run.planner, list(run.summary["scenario_types"])) == ("../../out", ["../../up"])
    assert run.scores["log_name"].to_pylist() == ["<b> é"]
    assert (list(run.summary["failed_logs"]), run.summary["partial"], run.has_failures) == (
        ["cut"],
        True,
        True,
    )
    assert all(
        file.is_relative_to(logs) or file.is_relative_to(tmp_path / "a/b") for file in contents(tmp_path)
    )
    with pytest.raises(InputError, match="differs in its logs"):
        run_after("UPDATE lidar_box SET x = x + 1")


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_moved_run_is_scored_again_from_its_own_files(standin, tmp_path, mode):
    live = {}

    def keep(rollout):
        live[rollout.scenario] = rollout
        return 1

    (run,) = standin.simulate("simple", tmp_path / "run", 16, modes=mode, metrics=keep)
    expected, before = results(run), {rollout.scenario: result for rollout, result in run}
    again = rescore(run.path.rename(tmp_path / "moved"), metrics={"end": lambda r: {"vx": r.ego[-1, 3]}})
    assert results(again) == [row | {"end/vx": live[row["scenario"]].ego[-1, 3]} for row in expected]
    for rollout, result in again:
        original = live[rollout.scenario]
        for name, metric in before[rollout.scenario].metrics.items():
            np.testing.assert_equal(vars(result.metrics[name]), vars(metric))
        for name in ("time_us", "ego", "lights", "expert", "route", "goal", "vehicle", "notes"):
            np.testing.assert_equal(getattr(rollout, name), getattr(original, name))
        np.testing.assert_equal(rollout.objects[2:], original.objects[2:])
        np.testing.assert_equal(*(r.track_ids[r.objects.track] for r in (rollout, original)))
        np.testing.assert_equal(rollout.plans[:2], original.plans[:2])
        np.testing.assert_allclose(rollout.plans.states, original.plans.states, 0, 1e-4)


def test_a_run_holds_only_its_piece_of_the_map(standin, tmp_path):
    (run,) = standin.simulate("simple", tmp_path, 1)
    piece = run.rollout(standin.tokens[0]).lane_map
    assert (
        0 < len(piece.lanes.id) < len(standin.dataset.lane_map(standin.dataset.logs[0], piece.name).lanes.id)
    )


@pytest.mark.slow
@pytest.mark.parametrize("content", [None, b"", b"[]", b'{"version": 1}', "half"])
@pytest.mark.parametrize("pattern", ["run.json", "summary.json", "scores.parquet", "rollouts/*", "maps/*"])
def test_a_damaged_file_is_named(standin, tmp_path, pattern, content):
    standin.simulate("simple", tmp_path, 1)
    (path,) = tmp_path.glob(pattern)
    whole = path.read_bytes()
    path.unlink()
    if content is not None:
        path.write_bytes(whole[: len(whole) // 2] if content == "half" else content)
    with pytest.raises(InputError, match=f"{path.name}|unfinished"):
        rescore(tmp_path)


def test_a_newer_format_and_a_folder_of_several_runs_say_what_to_do(standin, tmp_path):
    run, _ = standin.simulate(["simple", "log_future"], tmp_path, 1)
    with pytest.raises(InputError, match=r"holds several runs; name one of .*log_future/nonreactive"):
        Run.open(tmp_path)
    manifest = run.path / "run.json"
    manifest.write_text(manifest.read_text().replace('"version": 1', '"version": 99'))
    with pytest.raises(InputError, match="upgrade planner"):
        Run.open(run.path)
