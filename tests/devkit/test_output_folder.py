"""The scripts replace nothing that they did not write."""

import shutil
from pathlib import Path

import pytest

from planner.cli.devkit_scripts import run_simulation, run_training

SOME = (
    "scenario_filter=all_scenarios scenario_filter.limit_total_scenarios=2 worker=sequential output_dir=old"
)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path("old").rglob("*")}


@pytest.mark.parametrize("kept", ["*", "metrics", "aggregator_metric", "runner_report.parquet"])
@pytest.mark.parametrize(
    ("script", "line"), [(run_simulation, "+simulation=open_loop_boxes"), (run_training, "py_func=train")]
)
def test_the_devkits_results_are_kept(devkit_home, shared, capsys, script, line, kept):
    Path("old").mkdir()
    for path in (shared / "golden/simulation/layout/open_loop_boxes").glob(kept):
        (shutil.copytree if path.is_dir() else shutil.copy)(path, Path("old", path.name))
    before = contents()
    assert script(f"{line} {SOME}".split()) == 2
    assert "did not write" in capsys.readouterr().err
    assert contents() == before != {}


@pytest.mark.parametrize(
    "name", ["best_model/best.ckpt", "best_model/epoch=9.ckpt", "checkpoints/epoch=9.ckpt"]
)
def test_the_devkits_checkpoints_are_kept(devkit_home, capsys, name):
    Path("old", name).parent.mkdir(parents=True)
    Path("old", name).write_text("weights")
    before = contents()
    assert run_training(f"{SOME} lightning.trainer.params.fast_dev_run=true".split()) == 2
    assert name in capsys.readouterr().err
    assert contents() == before


@pytest.mark.slow
def test_a_script_continues_in_its_own_folder_but_not_in_another_mode(devkit_home):
    line = f"{SOME} planner=[simple_planner,log_future_planner] +simulation="
    assert run_simulation(f"{line}open_loop_boxes".split()) == 0
    assert run_simulation(f"{line}open_loop_boxes".split()) == 0
    before = contents()
    assert run_simulation(f"{line}closed_loop_reactive_agents".split()) == 2
    assert contents() == before
