"""From logs to scores, through the command line, on real and stand-in data."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

TINY = ["model.width=16", "model.lane_blocks=1", "model.fusion_layers=1", "trainer.batch_size=16"]
QUICK = [*TINY, "trainer.max_steps=3", "trainer.limit_val_batches=2"]


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def cache_and_train(cli, *data):
    status, printed = cli("cache", *data, "output_dir=cached", "workers=1")
    assert status == 0, printed
    assert summary("cached")["requested"] == summary("cached")["cached"] > 0 == summary("cached")["failed"]
    Path("cache").rename("moved")
    status, printed = cli("train", "cache.path=moved", "output_dir=trained", *QUICK)
    assert status == 0, printed
    assert summary("trained")["steps"] == 3
    assert summary("trained")["samples_per_s"] > 0 < summary("trained")["loader_wait"] < 1
    return summary("cached")


def simulate(cli, *keys):
    model = ["planner=ml", "planner.checkpoint=trained/checkpoints/best.pt", "data.split=all"]
    status, printed = cli("simulate", *model, "output_dir=scored", "workers=1", *keys)
    assert status == 0, printed
    result = summary("scored")
    assert result["failed"] == 0 <= result["score"] <= 1
    assert pq.read_table("scored/scores.parquet").num_rows == result["scenarios"]
    assert f"Simulating {result['scenarios']} scenarios" in printed
    assert "trained on" in printed
    return result["scenarios"]


@pytest.mark.slow
def test_real_nuplan_logs_without_maps(cli, shared):
    logs = shared / "nuplan-real/logs"
    data = [f"data.root={logs}", "data.maps=none", "data.trim_scenes=0", "data.splitter=draw"]
    cached = cache_and_train(cli, *data)
    assert (cached["cached"], cached["skipped"]) == (1380 + 1220 + 1280 - 600, 600)
    assert cached["empty_lanes"] == cached["cached"] > cached["empty_agents"] > 500
    for log in sorted(logs.glob("*.db")):
        keys = [
            f"scenario_filter.log_names=[{log.stem}]",
            "scenario_filter.limit_total_scenarios=5",
            "mode=open_loop",
            "data.split=all",
        ]
        status, printed = cli(
            "simulate",
            *data,
            *keys,
            "planner=ml",
            "planner.checkpoint=trained/checkpoints/last.pt",
            f"output_dir={log.stem}",
            "workers=1",
        )
        assert status == 0, printed
        assert (summary(log.stem)["scenarios"], summary(log.stem)["failed"]) == (5, 0)


@pytest.mark.slow
def test_argoverse(cli, shared):
    data = ["data=argoverse", f"data.root={shared / 'argoverse/forecasting'}"]
    assert cache_and_train(cli, *data)["cached"] == 4 * (110 - 20) + 2 * (50 - 20)
    assert simulate(cli, *data) == 6


@pytest.mark.slow
def test_standin(cli, shared):
    data = [f"data.root={shared / 'standin/logs'}", f"data.maps={shared / 'standin/maps'}"]
    cached = cache_and_train(cli, *data)
    assert cached["cached"] == 4013
    assert min(cached["empty_agents"], cached["empty_lanes"]) > 0
    assert any("route has gaps" in note for notes in cached["repairs"].values() for note in notes)
    assert simulate(cli, *data, f"scenario_filter.file={shared / 'standin/scenarios.json'}") == 16


@pytest.mark.slow
def test_training_leaves_all_its_files_and_its_config_repeats_it(cli, town_root):
    keys = [
        f"data.root={town_root}",
        "scenario_filter.limit_total_scenarios=60",
        "closed_loop.scenarios=1",
        "workers=1",
    ]
    ranked = ["trainer.monitor=val/closed_loop/score", "trainer.monitor_mode=max", "sampling.balance=0.5"]
    assert cli("train", *keys, *ranked, *QUICK, "output_dir=first")[0] == 0
    assert {"val/ade", "val/fde", "val/ahe", "val/fhe", "val/miss_rate", "val/closed_loop/score"} <= set(
        summary("first")["metrics"]
    )
    assert Path("first/metrics.jsonl").exists() and any(Path("first").rglob("events.out.tfevents*"))
    assert cli("train", "config=first/config.yaml", "output_dir=second")[0] == 0
    first, second = (
        torch.load(f"{run}/checkpoints/best.pt", weights_only=True) for run in ("first", "second")
    )
    torch.testing.assert_close(first["model"], second["model"], rtol=0, atol=0)

    assert cli("test", "checkpoint=first/checkpoints/last.pt", "data.split=val", "output_dir=tested")[0] == 0
    assert summary("tested")["metrics"]["test/ade"] == pytest.approx(
        summary("first")["metrics"]["val/ade"], rel=1e-5
    )


@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(cli, town_cache):
    keys = [
        f"cache.path={town_cache}",
        *TINY,
        "trainer.batch_size=4",
        "trainer.resume=true",
        "trainer.limit_val_batches=1",
    ]
    assert cli("train", *keys, "trainer.max_steps=12", "output_dir=unbroken")[0] == 0
    assert cli("train", *keys, "trainer.max_steps=7", "output_dir=resumed")[0] == 0
    assert (
        cli("train", *keys, "trainer.max_steps=12", "trainer.loader_workers=1", "output_dir=resumed")[0] == 0
    )
    unbroken, resumed = (
        torch.load(f"{run}/checkpoints/last.pt", weights_only=True) for run in ("unbroken", "resumed")
    )
    torch.testing.assert_close(resumed["model"], unbroken["model"], rtol=0, atol=0)


def test_a_single_log_is_split_by_time(cli, town):
    status, printed = cli(
        "train", f"data.root={town.logs[0].path}", "scenario_filter.limit_total_scenarios=20", *QUICK
    )
    assert status == 0
    assert re.search(r"Training on \d+ samples and validating on 4, split by .*time", printed)
    assert "kept between the two" in printed


@pytest.mark.slow
@pytest.mark.long
def test_two_ray_workers_report_what_one_process_computes_from_their_checkpoint(cli, town_cache):
    pytest.importorskip("ray")
    keys = [f"cache.path={town_cache}", *TINY, "trainer.max_steps=3", "trainer.devices=2", "executor=ray"]
    status, printed = cli("train", *keys, "output_dir=ray")
    assert status == 0, printed
    assert (
        cli(
            "test",
            "checkpoint=ray/checkpoints/last.pt",
            f"cache.path={town_cache}",
            "data.split=val",
            "output_dir=alone",
        )[0]
        == 0
    )
    alone = {name.replace("test/", "val/"): value for name, value in summary("alone")["metrics"].items()}
    assert summary("ray")["metrics"] == pytest.approx(alone, rel=1e-4)


def test_a_truncated_log_costs_only_itself(cli, town_root):
    shutil.copytree(town_root, "town")
    cut, *_ = sorted(Path("town/logs").iterdir())
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    status, printed = cli(
        "cache", "data.root=town", "output_dir=out", "scenario_filter.limit_total_scenarios=40"
    )
    assert status == 1
    assert f"{cut.name}: truncated" in printed
    assert [failure["log_name"] for failure in json.loads(Path("out/failures.json").read_text())] == [
        cut.stem
    ]
    assert [summary("out")[key] for key in ("requested", "cached", "failed")] == [41, 40, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cache", "data.root: name the folder"),
        ("cache data.root=absent", "no such path"),
        ("cache data=kitti data.root={town}", "data=kitti: must be one of"),
        ("cache data.root={town} data.mapz=none", "Did you mean data.maps?"),
        (
            "cache data.root={town} scenario_filter.scenario_types=[flying]",
            "scenario_filter.scenario_types leaves no",
        ),
        (
            "cache data.root={town} cache.path={cache} features.max_agents=3",
            "features.max_agents is 32 there and 3 here",
        ),
        ("train cache.path=absent", "holds no cache"),
        ("train cache.path={cache} features.history_s=1", "features.history_s is 2.0 there and 1.0 here"),
        ("train cache.path={cache} model.widht=8", "Did you mean model.width?"),
        ("train cache.path={cache} loss.forcast=0", "Did you mean forecast?"),
        ("train cache.path={cache} augmentation.across=1", "Did you mean augmentation.across_m?"),
        ("train cache.path={cache} closed_loop.scenarios=2", "needs data.root"),
        ("train cache.path={cache} scenario_filter.map_names=[x]", "needs the logs"),
        ("simulate data.root={town}", "planner: choose one of"),
        ("simulate data.root={town} planner=pdm", "planner=pdm: must be one of"),
        ("simulate data.root={town} planner=idm planner.headway=1", "Did you mean planner.headway_time?"),
        ("simulate data.root={town} planner=ml", "planner.checkpoint: name the checkpoint"),
        ("simulate data.root={town} planner=ml planner.checkpoint=absent.pt", "absent.pt"),
        (
            "simulate data.root={town} planner=idm scenario_filter.scenario_tokens=[0123456789abcdef]",
            "scenario_tokens names no",
        ),
        ("simulat", "Did you mean simulate?"),
    ],
)
def test_bad_input_gets_one_message_and_status_2_and_leaves_nothing(
    cli, town_root, town_cache, arguments, message
):
    status, printed = cli(*arguments.format(town=town_root, cache=town_cache).split(), "output_dir=out")
    assert status == 2
    assert message in printed.splitlines()[-1]
    assert list(Path().iterdir()) == []


def test_weights_that_do_not_fit_are_one_message_before_any_scenario(cli, town_root, checkpoint):
    stored = torch.load(checkpoint, weights_only=True)
    stored["metadata"]["model"]["settings"]["width"] = 32
    torch.save(stored, "epoch=9-step=80.ckpt")
    status, printed = cli(
        "simulate", f"data.root={town_root}", "planner=ml", "planner.checkpoint=epoch=9-step=80.ckpt"
    )
    assert status == 2
    (line,) = printed.splitlines()
    assert "epoch=9-step=80.ckpt" in line and "actor_encoder" in line


def test_missing_tokens_are_named_and_the_score_is_partial(cli, town, town_root):
    from planner.datasets.selection.select import Needs, select

    present = [scenario.token for scenario in select(town, needs=Needs.simulation())][:3]
    absent = [f"{index:016x}" for index in range(7)]
    Path("tokens.txt").write_text("\n".join(present + absent))
    status, printed = cli(
        "simulate",
        f"data.root={town_root}",
        "planner=simple",
        "scenario_filter.file=tokens.txt",
        "output_dir=out",
        "workers=1",
    )
    assert status == 0
    assert all(token in printed for token in absent) and "partial" in printed
    assert (summary("out")["scenarios"], summary("out")["partial"]) == (3, True)
