"""The GPU recipe at a small size, with the real compiler."""

import json
import re

import pytest
import torch

from tests.cli.launchers import PLANNER, records, running, torchrun
from tests.trainer.ranks import wait_until
from tests.trainer.toys import saved

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500)]

SIZES = [
    *("model.width=16", "model.lane_width=8", "model.lane_blocks=1", "model.fusion_layers=1"),
    *("features.lane_radius_m=30", "scenario_filter.limit_total_scenarios=200"),
    *(
        "sampling.val_fraction=1",
        "trainer.batch_size=6",
        "trainer.max_batch_weight=500",
        "trainer.loader_workers=1",
    ),
    *("trainer.max_steps=40", "trainer.val_check_interval=20", "trainer.log_every_steps=1"),
    *("closed_loop.scenarios=2", "rollouts.at_steps=[20,36]", "rollouts.scenarios=2"),
    *("sampling.generated_worlds=3", "fine_tuning.rounds=0"),
]
PATIENCE_S = 1200


@pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=pytest.mark.long), pytest.param("cuda", marks=pytest.mark.cuda)]
)
def test_it_compiles_once_stops_resumes_on_two_ranks_and_drives(town_root, tmp_path, cli, device):
    """One process does the compiling, since two would each do the same."""
    if not (ranks := 2 if device == "cpu" else min(torch.cuda.device_count(), 2)):
        pytest.skip("no GPU")
    data, run = f"data.root={town_root}", tmp_path / "run"
    train = "train", "recipe=nuplan", data, *SIZES, f"trainer.accelerator={device}", f"output_dir={run}"
    variables = {"TORCH_LOGS": "recompiles", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "code")}

    def reasons_to_compile_again(log):
        return re.findall(
            r"\[__recompiles\] +- \d+/\d+: (.*?) *$", (tmp_path / log).read_text(), re.MULTILINE
        )

    with running([*PLANNER, *train, "trainer.devices=1"], tmp_path, "first", variables) as first:
        wait_until(lambda: first.poll() is not None or (run / "rollouts/step=20.npz").exists(), PATIENCE_S)
        first.terminate()
        assert first.wait(PATIENCE_S) == 130, (tmp_path / "first").read_text()
    assert "Compiling at the first step" in (tmp_path / "first").read_text()
    assert "cannot be padded" not in (tmp_path / "first").read_text()
    assert reasons_to_compile_again("first") == []
    assert 20 <= saved(run)["step"] < 40
    graphs = set(tmp_path.glob("code/fxgraph/*/*"))
    assert len(graphs) > 1

    with running(
        [*torchrun(ranks), *train, f"trainer.devices={ranks}", "trainer.accept_changed_settings=true"],
        tmp_path,
        "second",
        variables,
    ) as second:
        assert second.wait(PATIENCE_S) == 0, (tmp_path / "second").read_text()
    assert reasons_to_compile_again("second") == []
    if device == "cpu":  # each GPU has code of its own
        assert set(tmp_path.glob("code/fxgraph/*/*")) == graphs
    assert [each["step"] for each in records(run) if each.get("val/closed_loop/failed") == 0] == [20, 40]
    summary = json.loads((run / "summary.json").read_text())
    assert summary["skipped_steps"] == 0 and (run / "rollouts/step=36.npz").exists()

    checkpoint = run / "checkpoints/last.pt"
    eager = "test", f"checkpoint={checkpoint}", "data.split=val", "trainer.precision=bf16", "output_dir=eager"
    assert cli(*eager)[0] == 0
    measured = json.loads((tmp_path / "eager/summary.json").read_text())["metrics"]
    for name in ("loss", "ade"):
        assert summary["metrics"][f"val/{name}"] == pytest.approx(measured[f"test/{name}"], rel=0.02)
    few = "scenario_filter.limit_total_scenarios=2", "workers=1"
    status, printed = cli("simulate", data, "planner=hybrid", f"planner.checkpoint={checkpoint}", *few)
    assert status == 0, printed
