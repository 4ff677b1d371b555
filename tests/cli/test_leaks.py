"""No default trains on a held-out log, or scores a model on a log that it learnt from."""

import json
import shutil
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from planner import (
    Cache,
    InputError,
    Interaction,
    NuPlan,
    Plan,
    PolicyPlanner,
    Run,
    ScenarioFilter,
    Simulation,
    TownConfig,
    generate_town,
    load_episodes,
    load_model,
    simulate,
)
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.tokens import token_text
from planner.learning import imitation as training, training_data
from planner.planners.simple import SimplePlanner
from planner.trainer import load_checkpoint

pytestmark = pytest.mark.slow

QUICK = (
    "model.width=8",
    "model.lane_blocks=1",
    "model.fusion_layers=1",
    "trainer.max_steps=1",
    "trainer.batch_size=4",
)
SOME = "scenario_filter.limit_total_scenarios=30", "workers=1"


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.fixture
def train(cli):
    def run(folder, *keys):
        status, printed = cli("train", *QUICK, f"output_dir={folder}", *keys)
        assert status == 0, printed
        return summary(folder)["train_logs"], summary(folder)["val_logs"]

    return run


@pytest.fixture
def names(town):
    return [log.name for log in town.logs]


@pytest.fixture
def laid_out(town, town_root, tmp_path):
    """The town's three logs in train/, val/ and test/."""
    shutil.copytree(town_root / "maps", tmp_path / "data/maps")
    for log, side in zip(town.logs, ("train", "val", "test"), strict=True):
        (tmp_path / "data" / side).mkdir()
        shutil.copy(log.path, tmp_path / "data" / side)
    return tmp_path / "data"


def test_a_test_adds_nothing_to_the_next_training(cli, train, town_root):
    generate_town("heldout", TownConfig(logs=1, duration_s=40, grid_size=3, seed=1))
    assert cli("cache", f"data.root={town_root}", *SOME)[0] == 0
    first = train("first")
    for root in ("heldout", town_root):
        assert cli("test", "checkpoint=first/checkpoints/best.pt", f"data.root={root}", *SOME)[0] == 0
    assert train("second") == train("first", "trainer.resume=true", "trainer.max_steps=2") == first
    one, other = (load_checkpoint(f"{name}/checkpoints/last.pt")["metadata"] for name in ("first", "second"))
    assert one["samples"] == other["samples"]


def test_the_sides_of_a_splitter_stay_with_the_cache_even_for_logs_that_come_later(
    cli, train, town_root, names
):
    Path("s.yaml").write_text(
        json.dumps({"log_splits": {"train": names[:1], "val": names[1:2], "test": names[2:]}})
    )
    two = f"scenario_filter.log_names={','.join(names[:2])}"
    assert cli("cache", f"data.root={town_root}", "data.splitter=s.yaml", two, *SOME)[0] == 0
    assert train("a") == train("b", f"data.root={town_root}", *SOME) == train("c") == (names[:1], names[1:2])
    Path("t.yaml").write_text(json.dumps({"log_splits": {"train": names[1:], "val": names[:1]}}))
    assert train("other", f"data.root={town_root}", "data.splitter=t.yaml", *SOME) == (names[1:], names[:1])
    status, printed = cli("cache", f"data.root={town_root}", "data.splitter=t.yaml", *SOME)
    assert status == 2 and "an earlier splitter" in printed
    assert train("d") == (names[:1], names[1:2])
    assert cli("cache", f"data.root={town_root}", "cache.overwrite=true", *SOME)[0] == 0
    assert train("e") == (names[:1], names[1:2])


def test_a_checkpoint_inside_ones_own_planner_is_not_scored_on_its_training_logs(town, checkpoint, tmp_path):
    class Mine(SimplePlanner):
        def __init__(self):
            super().__init__()
            self.parts = {"network": load_model(checkpoint)}

    (run,) = simulate(town, Mine, tmp_path, scenario_filter=ScenarioFilter(limit_total_scenarios=6))
    learnt = load_checkpoint(checkpoint)["metadata"]["training_logs"]
    assert not set(run.scores["log_name"].to_pylist()) & set(learnt) and run.summary["drawn_split"]


def test_held_out_logs_are_trained_on_only_when_named(cli, train, laid_out, names):
    assert train("all", f"data.root={laid_out}", *SOME) == (names[:1], names[1:2])
    for side, name in (("val", names[1]), ("test", names[2])):
        only = (
            f"data.root={laid_out / side}",
            f"cache.path={side}",
            "workers=1",
            "trainer.limit_val_batches=1",
        )
        status, printed = cli("train", *QUICK, *only)
        assert status == 2 and "Every selected log is held out" in printed
        assert train(f"{side}1", *only, f"data.split={side}")[0] == [name]
        assert train(f"{side}2", *only, f"scenario_filter.log_names={name}")[0] == [name]


def test_the_split_has_a_seed_of_its_own(train, town_cache):
    by_seed = [train(f"a{seed}", f"cache.path={town_cache}", f"seed={seed}") for seed in range(4)]
    by_split_seed = [
        train(f"b{seed}", f"cache.path={town_cache}", f"data.split_seed={seed}") for seed in range(4)
    ]
    assert by_seed == [by_split_seed[0]] * 4 != by_split_seed


def test_training_logs_are_left_out_for_every_planner_and_scores_tell_of_a_drawn_split(cli, train, town_root):
    learnt, others = train("t", f"data.root={town_root}", *SOME)
    best, data = "t/checkpoints/best.pt", (f"data.root={town_root}", "workers=1")
    drive = "simulate", *data, "planner=simple,ml", f"planner.checkpoint={best}"
    status, printed = cli(*drive, "scenario_filter.limit_total_scenarios=2", "output_dir=s")
    assert status == 0 and f"Leaving out {len(learnt)} logs" in printed and "A draw chose" in printed
    for run in Run.open_all("s"):
        assert run.summary["scored"] == 2 and set(run.scores["log_name"].to_pylist()) <= set(others)
        assert run.summary["drawn_split"] == (run.planner == "ml")

    assert cli("test", f"checkpoint={best}", "output_dir=fair")[0] == 0
    assert cli("test", f"checkpoint={best}", "data.split=all", "output_dir=all")[0] == 0
    assert [summary(name)["training_logs"] for name in ("fair", "all")] == [[], learnt]
    assert summary("fair")["drawn_split"]

    contents = Cache("cache").contents
    cached = tuple(map(token_text, contents.samples.token[contents.in_logs(set(learnt))]))
    token = select(NuPlan(town_root), ScenarioFilter(scenario_tokens=cached), Needs.simulation())[0].token
    for command in (drive, ("test", f"checkpoint={best}"), ("test", f"checkpoint={best}", *data)):
        status, printed = cli(*command, f"scenario_filter.scenario_tokens={token}", "output_dir=named")
        assert status == 2 and "lists tokens of logs that the model was trained on" in printed


def test_a_split_by_layout_is_not_called_drawn(cli, train, laid_out):
    train("t", f"data.root={laid_out}", *SOME)
    assert cli("test", "checkpoint=t/checkpoints/best.pt", "output_dir=out")[0] == 0
    assert summary("out")["drawn_split"] is False


def test_logs_that_the_starting_model_learnt_from_do_not_validate(cli, train, town_cache, names):
    cache = f"cache.path={town_cache}"
    Path("s.yaml").write_text(
        json.dumps({"log_splits": {"train": train("a", cache)[1], "val": train("b", cache)[0]}})
    )
    learnt, _ = train("first", cache, "data.splitter=s.yaml")
    _, val = train("second", cache, "start_from=first/checkpoints/best.pt")
    assert val and not set(val) & set(learnt)


def test_in_a_single_log_no_frame_is_on_both_sides(train, town, monkeypatch):
    rows, samples = [], training_data.CachedSamples
    monkeypatch.setattr(
        training_data,
        "CachedSamples",
        lambda *given, **more: rows.append(given[1]) or samples(*given, **more),
    )
    train("t", f"data.root={town.logs[0].path}", *SOME)
    learnt, held = (Cache("cache").contents.samples.time_us[side] for side in rows)
    assert len(held) == 6 and learnt.max() + 8e6 < held.min() - 2e6


def test_episodes_are_of_training_logs_unless_others_are_asked_for(laid_out, names):
    def logs(split=None, **wanted):
        some = ScenarioFilter(limit_total_scenarios=12, **wanted)
        return sorted(
            {episode.scenario.log.name for episode in load_episodes(NuPlan(laid_out), some, split=split)}
        )

    assert (logs(), logs("val"), logs("all"), logs(log_names=names[2:])) == (
        names[:1],
        names[1:2],
        names,
        names[2:],
    )


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_an_observation_names_no_track_before_it_appears_and_its_key_leads_nowhere(town, mode):

    simulation = Simulation(load_episodes(town, ScenarioFilter(limit_total_scenarios=1)), mode)
    (seen,) = simulation.reset()
    assert vars(seen.key) == {}
    logged, counts = simulation.episodes[0].scene, []
    while seen:
        past = logged.take(np.flatnonzero(logged.time_us <= seen.time_us))
        assert set(seen.history.track_ids) == set(logged.track_ids[past.objects.track])
        counts.append(len(seen.history.track_ids[: seen.objects.track.max() + 1]))
        seen = next(iter(simulation.step([Plan.from_poses([seen.ego[:3]] * 2, seen.time_us, 9.0)])), None)
    assert counts[0] < len(logged.track_ids)


def test_of_two_datasets_in_a_cache_only_the_one_asked_for_is_used(cli, train, shared, town_root, names):
    assert cli("cache", f"data.root={town_root}", *SOME)[0] == 0
    assert cli("cache", "data=argoverse", f"data.root={shared / 'argoverse'}", *SOME)[0] == 0
    status, printed = cli("train", *QUICK)
    assert status == 2 and "several datasets (Argoverse, NuPlan)" in printed
    assert sorted(chain(*train("ours", "data=nuplan"))) == names
    assert not set(chain(*train("theirs", "data=argoverse"))) & set(names)
    with pytest.raises(InputError, match="no sample of Interaction"):
        training.train("cache", "none", dataset=Interaction)


def test_exports_and_renamed_logs_forget_no_training_log(cli, laid_out, names, shared):
    devkit = "features=devkit", "model=lanegcn_devkit", "model.width=8", *QUICK[3:]
    few = "scenario_filter.limit_total_scenarios=6", "workers=1"
    assert cli("train", f"data.root={laid_out}", *devkit, *few, "output_dir=t")[0] == 0
    assert cli("export", "checkpoint=t/checkpoints/last.pt", "to=m.ckpt")[0] == 0
    assert cli("export", "checkpoint=m.ckpt", "to=m.pt")[0] == 0
    assert load_checkpoint("m.pt")["metadata"]["training_logs"] == names[:1]
    data = f"data.root={next(laid_out.glob('train/*')).rename(laid_out / 'renamed.db')}", *few
    for path in ("t/checkpoints/last.pt", "m.ckpt", "m.pt"):
        for command in (
            ("test", f"checkpoint={path}"),
            ("simulate", "planner=ml", f"planner.checkpoint={path}"),
        ):
            status, printed = cli(*command, *data, "output_dir=refused")
            assert status == 2 and "trained on every selected log (renamed)" in printed
    assert cli("test", "checkpoint=m.ckpt", *data, "data.split=all", "output_dir=asked")[0] == 0
    assert summary("asked")["training_logs"] == ["renamed"]

    theirs = shared / "golden/model/small.ckpt"
    one = data[0], "scenario_filter.limit_total_scenarios=1", "workers=1"
    drive = "simulate", "planner=ml", f"planner.checkpoint={theirs}", "mode=open_loop"
    for command in (("test", f"checkpoint={theirs}", "cache.path=theirs"), drive):
        status, printed = cli(*command, *one, f"output_dir={command[0]}")
        assert status == 0 and "training logs are not known" in " ".join(printed.split())


def test_a_policy_is_not_scored_on_episodes_of_its_renamed_logs(policy, town_root, tmp_path):
    name = load_checkpoint(policy)["metadata"]["training_logs"][0]
    dataset = NuPlan(shutil.copy(town_root / f"logs/{name}.db", tmp_path / "x.db"), town_root / "maps")
    episodes = load_episodes(dataset, ScenarioFilter(limit_total_scenarios=1), split="all")
    with pytest.raises(InputError, match=r"trained on the logs of some episodes \(x\)"):
        simulate(episodes, {"policy": lambda: PolicyPlanner(policy)}, tmp_path / "run")
