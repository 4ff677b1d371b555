import json
import os
from collections import OrderedDict

import numpy as np
import pytest
import torch

from planner import InputError, MLPlanner, NuPlan, Plan, ScenarioFilter, Workers, load_model, simulate
from planner.cli import main
from planner.devkit.checkpoint import devkit_weights
from planner.scoring.rules import RULES


@pytest.fixture
def checkpoint(shared):
    return shared / "golden/model/small.ckpt"


@pytest.fixture
def weights(shared):
    arrays = np.load(shared / "golden/model/small-weights.npz")
    return OrderedDict((f"model.{name}", torch.from_numpy(arrays[name])) for name in arrays)


def test_a_checkpoint_imports_and_exports_under_the_devkits_names(checkpoint, weights, tmp_path, capsys):
    assert (
        main(["export", f"checkpoint={checkpoint}", f"to={tmp_path}/ours.pt", "features.lane_pair_m=12"]) == 0
    )
    assert load_model(tmp_path / "ours.pt").features.lane_pair_m == 12
    assert main(["export", f"checkpoint={tmp_path}/ours.pt", f"to={tmp_path}/epoch=1.ckpt"]) == 0
    assert "give it model.l2a_dist_threshold=12.0." in capsys.readouterr().err
    assert load_model(tmp_path / "epoch=1.ckpt").features.lane_pair_m == 12
    exported = torch.load(tmp_path / "epoch=1.ckpt", weights_only=True)["state_dict"]
    torch.testing.assert_close(exported, dict(weights), rtol=0, atol=0)
    assert main(["export", f"checkpoint={checkpoint}", f"to={tmp_path}/ours.pt"]) == 2


class Sparing(MLPlanner):
    """Plans only at the steps that are scored or compared. In open loop the others change nothing."""

    def plan_batch(self, observations):
        if observations[0].step % 10 == 0 or observations[0].step == 1:
            return super().plan_batch(observations)
        return [Plan.from_poses(np.tile(seen.ego[:3], (2, 1)), seen.time_us, 8.0) for seen in observations]


@pytest.mark.slow
def test_its_plans_and_statistics_equal_the_devkits(shared, checkpoint, tmp_path):
    folder = shared / "golden/simulation/ml/open_loop"
    statistics = json.loads((folder / "statistics.json").read_text())
    (run,) = simulate(
        NuPlan(shared / "standin/logs", shared / "standin/maps"),
        {"ml": lambda: Sparing(checkpoint, "cpu")},
        tmp_path,
        modes="open_loop",
        scenario_filter=ScenarioFilter(scenario_tokens=list(statistics)),
        workers=Workers(1),
    )
    assert run.summary["scored"] == 16
    rows = json.loads((shared / "golden/simulation/scores.json").read_text())["rows"]
    scores = {
        row["scenario"]: row["metrics"] | {"score": row["score"]} for row in rows if row["planner"] == "ml"
    }
    for rollout, result in run:
        ours = {name: metric.score for name, metric in result.metrics.items() if name not in RULES}
        assert ours | {"score": result.score} == pytest.approx(scores[rollout.scenario], rel=0, abs=1e-6)
        golden = np.load(folder / f"{rollout.scenario}.npz")
        for step, time_us, plan in zip(
            golden["plan_step"], golden["plan_time_us"], golden["plan"], strict=True
        ):
            np.testing.assert_array_equal(rollout.plans.at(step)[0], time_us)
            np.testing.assert_allclose(rollout.plans.at(step)[1], plan, rtol=0, atol=1e-3)
        for name, expected in statistics[rollout.scenario].items():
            assert result.metrics[name].statistics == pytest.approx(expected, abs=1e-3)


def test_a_pickle_that_would_run_a_command_runs_nothing(weights, tmp_path):
    marker = tmp_path / "ran"

    class Command:
        def __reduce__(self):
            return os.system, (f"touch {marker}",)

    torch.save(
        {"hyper_parameters": {"a": Command(), Command(): {Command()}}, "state_dict": weights},
        tmp_path / "a.ckpt",
    )
    imported = devkit_weights(load_model(tmp_path / "a.ckpt"))
    assert torch.equal(imported["_mlp.4.bias"], weights["model._mlp.4.bias"])
    for content in (Command(), {"state_dict": Command()}, {"state_dict": weights | {"model.x": Command()}}):
        for as_zip in (True, False):
            torch.save(content, tmp_path / "b.ckpt", _use_new_zipfile_serialization=as_zip)
            with pytest.raises(InputError, match=r"b\.ckpt"):
                load_model(tmp_path / "b.ckpt")
    assert not marker.exists()
    torch.load(tmp_path / "a.ckpt", weights_only=False)
    assert marker.exists()


def test_other_models_and_damaged_files_are_named(checkpoint, weights, tmp_path):
    path = tmp_path / "a.ckpt"
    torch.save({"state_dict": {"model._model.conv1.weight": torch.ones(2)}}, path)
    with pytest.raises(InputError, match="not of nuplan-devkit's vector model"):
        load_model(path)
    del weights["model._mlp.0.bias"]
    torch.save({"state_dict": weights}, path)
    with pytest.raises(InputError, match=r"_mlp\.0\.bias is missing"):
        load_model(path)
    data = bytearray(checkpoint.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 300] = bytes(300)
    for damaged in (data, data[:1000]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load_model(path)


@pytest.mark.parametrize("as_zip", [True, False])
def test_no_damaged_byte_gives_a_traceback(tmp_path, as_zip):
    path = tmp_path / "a.ckpt"
    torch.save({"state_dict": {"model.a": torch.ones(2)}}, path, _use_new_zipfile_serialization=as_zip)
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        with pytest.raises(InputError, match=r"a\.ckpt"):
            load_model(path)


def test_what_a_checkpoint_does_not_store_can_be_set(checkpoint):
    assert MLPlanner(checkpoint, features={"lane_radius_m": "80"}).features.lane_radius_m == 80
    with pytest.raises(InputError, match="do not fit"):
        MLPlanner(checkpoint, features={"future_poses": 8})


def test_settings_come_from_the_folder_of_the_devkits_training(checkpoint, tmp_path):
    for folder in ("best_model", "code/hydra"):
        (tmp_path / folder).mkdir(parents=True)
    (moved := tmp_path / "best_model/epoch=9.ckpt").write_bytes(checkpoint.read_bytes())
    (tmp_path / "code/hydra/config.yaml").write_text(
        "model:\n  vector_map_feature_radius: 70\n  past_trajectory_sampling: {time_horizon: 2.0}\n"
    )
    features = load_model(moved).features
    assert (features.lane_radius_m, features.history_s, features.lane_pair_m) == (70, 2, 30)
    assert MLPlanner(moved, features={"lane_radius_m": 80}).features.lane_radius_m == 80
