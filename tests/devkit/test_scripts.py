"""Devkit command lines, run on the stand-in dataset."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from planner import Cache, Run, load_model
from planner.cli import main
from planner.cli.devkit_scripts import run_simulation, run_training
from planner.devkit.read_results import read_devkit_results

pytestmark = pytest.mark.slow

TOOLS = Path(__file__).parents[2] / "tools"
RED_LIGHT, RED_LIGHT_LOG = "ca3acaeefbed061c", "2020.01.02.21.20.00_veh-100_00000_00044"
LIMITS = "lightning.trainer.params.limit_train_batches=2 lightning.trainer.params.limit_val_batches=1"


def script(name, line):
    done = subprocess.run([sys.executable, TOOLS / name, *shlex.split(line)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def summary_in(home, experiment):
    return json.loads(only(home, f"exp/exp/{experiment}/*/summary.json").read_text())


@pytest.fixture
def listed(shared):
    tokens = [entry["token"] for entry in json.loads((shared / "standin/scenarios.json").read_text())]
    return f"scenario_filter.scenario_tokens=[{','.join(tokens)}]"


def test_caching_then_training_at_batch_16_with_empty_samples(devkit_home, shared):
    some = "scenario_filter.timestamp_threshold_s=6"
    old = Path("C", RED_LIGHT_LOG, "unknown", RED_LIGHT, "agents.gz")
    old.parent.mkdir(parents=True)
    old.write_bytes(b"the devkit's")
    line = '+training=training_vector_model py_func=cache cache.cache_path=C data_augmentation="[]"'
    script("run_training.py", f"{line} {some}")
    cached = summary_in(devkit_home, "training/vector_model")
    assert cached["failed"] == 0
    assert old.read_bytes() == b"the devkit's"

    line = (
        "+training=training_vector_model py_func=train cache.cache_path=C scenario_builder=nuplan_mini "
        f"scenario_builder.data_root={shared}/standin/logs scenario_filter.limit_total_scenarios=100000 "
        "data_loader.params.batch_size=16 data_loader.params.num_workers=8 experiment_name=baseline_lgcn"
    )
    limit = "+lightning.trainer.params.max_steps=6"
    assert run_training(shlex.split(f"{line} {some} model.feature_dim=8 {limit}")) == 0
    trained = summary_in(devkit_home, "baseline_lgcn/vector_model")
    assert (trained["cache"]["built"], trained["skipped_steps"], trained["steps"]) == (0, 0, 6)
    assert np.isfinite(trained["metrics"]["val/avg_displacement_error"])

    # The steps covered an epoch, and its incomplete last batch could not hold all of either empty kind.
    contents = Cache("C").contents
    training = contents.samples.take(np.flatnonzero(contents.in_logs(set(trained["train_logs"]))))
    batches, dropped = divmod(len(training.token), 16)
    assert batches <= trained["steps"]
    assert min((training.lane_nodes == 0).sum(), (training.agents == 0).sum()) > dropped


def test_training_for_epochs_then_resuming_and_testing(devkit_home, listed, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # 16 samples are cached sooner than workers start
    line = (
        "+training=training_vector_model py_func=train experiment_name=vector_model "
        "data_loader.params.batch_size=2 lightning.trainer.params.max_epochs=10 "
        "lightning.trainer.params.max_time=null optimizer.lr=5e-5 scenario_filter.remove_invalid_goals=true"
    )
    arguments = shlex.split(f"{line} {listed} {LIMITS} model.feature_dim=8")
    assert run_training(arguments) == 0
    assert summary_in(devkit_home, "vector_model/vector_model")["steps"] == 20
    best = only(devkit_home, "exp/exp/vector_model/vector_model/*/best_model/*.ckpt")
    torch.testing.assert_close(
        load_model(best).state_dict(), load_model(best.parents[1] / "checkpoints/best.pt").state_dict()
    )

    more = ["lightning.trainer.checkpoint.resume_training=true", "lightning.trainer.params.max_epochs=1"]
    assert run_training([*arguments, *more]) == 0
    assert summary_in(devkit_home, "vector_model/vector_model")["steps"] == 22

    Path("split.yaml").write_text(f"log_splits: {{test: [{RED_LIGHT_LOG}]}}")
    testing = ["py_func=test", f"+checkpoint={best}", "splitter=split.yaml", "output_dir=tested"]
    assert run_training([*arguments, *testing]) == 2  # the exported file knows that it learnt from this log
    unseen = summary_in(devkit_home, "vector_model/vector_model")["val_logs"]
    Path("split.yaml").write_text(f"log_splits: {{test: {unseen}}}")
    assert run_training([*arguments, *testing]) == 0
    assert json.loads(Path("tested/summary.json").read_text())["samples"] == 2


def test_training_starts_from_a_devkit_checkpoint(devkit_home, shared, listed):
    checkpoint = shared / "golden/model/small.ckpt"
    line = f"{listed} +checkpoint={checkpoint} model.l2a_dist_threshold=9 output_dir=run worker=sequential"
    assert run_training([*line.split(), "lightning.trainer.params.fast_dev_run=true"]) == 0
    before, after = load_model(checkpoint), load_model("run/checkpoints/last.pt")
    assert after.features.lane_pair_m == 9
    moved = max((a - b).abs().max() for a, b in zip(before.parameters(), after.parameters(), strict=True))
    assert 0 < moved < 1e-4  # one step of Adam


def test_reactive_idm_and_the_command_that_it_prints(devkit_home):
    line = (
        "+simulation=closed_loop_reactive_agents planner=idm_planner scenario_builder=nuplan_mini "
        "scenario_filter=all_scenarios scenario_filter.limit_total_scenarios=5 worker=sequential"
    )
    printed = shlex.split(script("run_simulation.py", line).stdout.splitlines()[0])
    output = only(devkit_home, "exp/exp/simulation/closed_loop_reactive_agents/*")
    (result,) = read_devkit_results(output)
    assert (result.planner, result.mode, result.scored) == ("IDMPlanner", "reactive", 5)
    assert printed[0] == "planner"
    assert main([*printed[1:], "output_dir=again"]) == 0
    assert Run.open("again").score == pytest.approx(result.score)


def test_a_devkit_checkpoint_with_an_equals_sign_in_its_name(devkit_home, shared):
    shutil.copy(shared / "golden/model/small.ckpt", "epoch=9.ckpt")
    line = (
        "+simulation=open_loop_boxes planner=ml_planner model=vector_model "
        "'planner.ml_planner.model_config=${model}' planner.ml_planner.checkpoint_path=epoch=9.ckpt"
    )
    narrowed = (
        f"scenario_filter=all_scenarios scenario_filter.scenario_tokens=[{RED_LIGHT}] model.feature_dim=32"
    )
    assert run_simulation(shlex.split(f"{line} {narrowed}")) == 0
    metric = "planner_expert_average_l2_error_within_bound"
    (row,) = pq.read_table(only(devkit_home, f"exp/exp/*/*/*/metrics/{metric}.parquet")).to_pylist()
    golden = json.loads((shared / "golden/simulation/ml/open_loop/statistics.json").read_text())
    name = "avg_planner_expert_ADE_over_all_horizons"
    assert row["planner_name"] == "MLPlanner"
    assert row[f"{name}_stat_value"] == pytest.approx(golden[RED_LIGHT][metric][name], abs=1e-3)


def test_a_benchmark_list_from_a_package_reports_what_is_missing(devkit_home, shared, capsys):
    folder = Path("garage/config/common/scenario_filter")
    folder.mkdir(parents=True)
    Path("garage/__init__.py").write_text("raise SystemExit('imported')")
    (folder / "val14_split.yaml").write_text(
        "_target_: nuplan.planning.scenario_builder.scenario_filter.ScenarioFilter\n"
        f"scenario_tokens: [{RED_LIGHT}, 1e00123456789012, 0012345678901234]\n"
        "log_names: ${splitter.log_splits.val}\n"
    )
    line = (
        "+simulation=closed_loop_nonreactive_agents planner=[simple_planner,log_future_planner] "
        "scenario_filter=val14_split hydra.searchpath=[pkg://garage.config.common,pkg://absent.config]"
    )
    assert run_simulation([*line.split(), "output_dir=alone"]) == 0
    assert "token list alone selects" in capsys.readouterr().err
    summary = Run.open("alone/simple/nonreactive").summary
    assert sorted(summary["missing_tokens"]) == ["0012345678901234", "1e00123456789012"]
    assert summary["partial"]
    assert {result.planner for result in read_devkit_results("alone")} == {
        "SimplePlanner",
        "LogFuturePlanner",
    }

    old = shared / "golden/simulation/layout/closed_loop_nonreactive_agents"
    assert main(["report", str(old), "alone", "output_dir=report"]) == 0
    page = Path("report/index.html").read_text()
    assert all(name in page for name in ("IDMPlanner", "log_future", "1e00123456789012"))

    (folder.parent / "splitter").mkdir()
    (folder.parent / "splitter/nuplan.yaml").write_text(f"log_splits: {{val: [{RED_LIGHT_LOG}, elsewhere]}}")
    assert run_simulation([*line.split(), "output_dir=split"]) == 0
    assert Run.open("split/simple/nonreactive").summary["missing_logs"] == ["elsewhere"]


def test_a_benchmark_list_by_path_finds_the_val_folder(devkit_home, shared):
    for log in (shared / "standin/logs").glob("*.db"):
        folder = Path("dataset/nuplan-v1.1/splits", "val" if log.stem == RED_LIGHT_LOG else "train_boston")
        folder.mkdir(exist_ok=True)
        (folder / log.name).symlink_to(log)
    Path("val.yaml").write_text("log_names: ${splitter.log_splits.val}\nlimit_total_scenarios: 2")
    line = "+simulation=open_loop_boxes scenario_builder=nuplan scenario_filter=val.yaml worker=sequential"
    assert run_simulation([*line.split(), "output_dir=run"]) == 0
    assert Run.open("run").scores["log_name"].to_pylist() == [RED_LIGHT_LOG] * 2


def test_the_docs_planner_drives(devkit_home, shared):
    page = (TOOLS.parent / "docs/planners.md").read_text()
    Path("ported_planner.py").write_text(page.partition("```python")[2].partition("```")[0])
    line = f"planner=ported_planner.py:Cruise planner.speed_mps=8 scenario_filter.scenario_tokens={RED_LIGHT}"
    assert main(["simulate", f"data.root={shared}/standin/logs", "output_dir=run", *line.split()]) == 0
    assert Run.open("run").rollout(RED_LIGHT).ego[-1, 3] == pytest.approx(8, abs=0.1)
