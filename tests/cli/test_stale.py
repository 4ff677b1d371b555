"""Commands after the code that made their folders has been edited."""

import json
from pathlib import Path

import pytest

from planner import Cache, InputError, NuPlan, Run, ScenarioFilter, build_cache, load_model, rescore, simulate
from planner.datasets.nuplan import log as nuplan_log
from planner.scoring import comfort
from planner.trainer import load_checkpoint
from tests.own_code import own  # noqa: F401

pytestmark = pytest.mark.slow

# ruff: noqa: F811

STEP = "trainer.max_steps=1", "trainer.batch_size=4"
ONE = ScenarioFilter(limit_total_scenarios=1)


@pytest.fixture
def data(town_root):
    return lambda count: [
        f"data.root={town_root}",
        f"scenario_filter.limit_total_scenarios={count}",
        "workers=1",
    ]


@pytest.fixture
def trained(cli, data, own):
    keys = (
        "train",
        *data(30),
        f"features.extra={own / 'Near'}",
        "features.Near.radius_m=30",
        f"model={own / 'Small'}",
    )
    assert cli(*keys, *STEP, "output_dir=trained")[0] == 0
    return *keys, "output_dir=trained", "trainer.max_steps=2", "trainer.batch_size=4", "trainer.resume=true"


def test_a_run_of_ones_own_planner_continues_only_when_asked_and_unchanged(cli, data, own):
    command = "simulate", *data(1), f"planner={own / 'Cruise'}", "output_dir=r"
    assert cli(*command)[0] == 0
    status, printed = cli(*command)
    assert status == 2 and "resume=true" in printed
    own.edit("helper.py", "GAIN = 1.0", "GAIN = 2.0")
    status, printed = cli(*command, "resume=true")
    assert status == 0 and "1 are already done" in printed
    own.edit("helper.py", "SPEED = 3.0", "SPEED = 4.0")
    status, printed = cli(*command, "resume=true")
    assert status == 2 and "differs in its planner settings or code" in printed


def test_a_planner_that_scored_nothing_can_be_mended_and_run_again(cli, data, own):
    command = "simulate", *data(1), f"planner={own / 'Cruise'}", "output_dir=r"
    own.edit("helper.py", "SPEED = 3.0", "SPEED = None")
    assert cli(*command)[0] == 1
    own.edit("helper.py", "SPEED = None", "SPEED = 3.0")
    assert cli(*command)[0] == 0 and Run.open("r").summary["scored"] == 1


def test_a_run_is_not_continued_by_other_scoring_code(town, tmp_path, monkeypatch):
    for _ in range(2):
        simulate(town, "simple", tmp_path, scenario_filter=ONE)
    name, (low, high) = next(iter(comfort.COMFORT_BOUNDS.items()))
    monkeypatch.setitem(comfort.COMFORT_BOUNDS, name, (low, high + 1))
    with pytest.raises(InputError, match="scoring code"):
        simulate(town, "simple", tmp_path, scenario_filter=ONE)
    rescore(tmp_path)
    monkeypatch.undo()
    with pytest.raises(InputError, match="scoring code"):
        simulate(town, "simple", tmp_path, scenario_filter=ONE)


def test_a_model_that_fills_a_memo_as_it_is_built_is_not_taken_for_changed(cli, own, trained):
    own.edit("mine.py", "class Small(Model):", "MEMO = {}\n\nclass Small(Model):")
    own.edit("mine.py", "        self.layer =", "        MEMO['built'] = 1\n        self.layer =")
    assert cli(*trained, "output_dir=memo")[0] == 0
    own.forget()
    assert cli("test", "checkpoint=memo/checkpoints/best.pt", f"plugins={own.folder / 'mine.py'}")[0] == 0


@pytest.mark.parametrize("edit", [("SCALE = 1.0", "SCALE = 2.0"), ("value * SCALE", "value + SCALE")])
def test_a_cache_follows_its_builders_helpers_but_not_the_model_beside_it(cli, data, own, edit):
    builder = f"features.extra={own / 'Near'}"
    assert cli("cache", *data(5), builder)[0] == 0
    own.edit("mine.py", "Linear(4,", "Linear(5,")
    assert cli("cache", *data(10), builder)[0] == 0
    own.edit("helper.py", *edit)
    before = len(Cache("cache"))
    status, printed = cli("cache", *data(20), builder)
    assert (status, len(Cache("cache"))) == (2, before) and "the code of Near" in printed


@pytest.mark.parametrize(("constant", "name"), [("SCALE", "Near"), ("GAIN", "Small")])
def test_a_checkpoint_is_refused_after_its_code_changed_unless_that_is_accepted(
    cli, data, own, trained, constant, name
):
    own.edit("helper.py", f"{constant} = 1.0", f"{constant} = 2.0")
    best, plugins = "trained/checkpoints/best.pt", f"plugins={own.folder / 'mine.py'}"
    for key, command in {
        "planner.accept_changed_code": (
            "simulate",
            *data(1),
            "planner=ml",
            f"planner.checkpoint={best}",
            plugins,
        ),
        "accept_changed_code": ("test", f"checkpoint={best}", plugins),
    }.items():
        status, printed = cli(*command)
        assert status == 2 and f"the code of {name} has changed" in printed and f" {key}=true" in printed
        assert cli(*command, f"{key}=true")[0] == 0
    assert cli(*trained)[0] == 2
    assert cli(*trained, "accept_changed_code=true")[0] == (
        0 if name == "Small" else 2
    )  # the cache is of the old


def test_a_builder_comes_back_with_arguments_that_it_keeps_under_other_names(trained):
    assert load_model("trained/checkpoints/best.pt").features.extra[0].r == 30


def test_maps_indexes_and_caches_follow_the_readers_code(town_root, tmp_path, monkeypatch):
    calls = tmp_path / "calls"

    def reader(version):
        class Edited(NuPlan):
            def frames(self, log):
                (calls / f"frames-{version}").touch()
                return super().frames(log)

            def parse_map(self, log, name):
                (calls / f"map-{version}").touch()
                return super().parse_map(log, name)

        return Edited(town_root)

    calls.mkdir()
    for turn, (version, made) in enumerate([(1, 2), (1, 0), (2, 2)]):
        simulate(reader(version), "simple", tmp_path / f"run{turn}", scenario_filter=ONE)
        assert len([path.unlink() for path in calls.iterdir()]) == made
    build_cache(NuPlan(town_root), tmp_path / "cache", scenario_filter=ONE)
    monkeypatch.setattr(nuplan_log.LogFile, "mended", True, raising=False)
    with pytest.raises(InputError, match="the code that read its NuPlan logs"):
        build_cache(NuPlan(town_root), tmp_path / "cache", scenario_filter=ONE)


def test_a_builders_arrays_are_never_left_behind_by_augmentation(cli, own, trained):
    def augmentation(folder):

        return load_checkpoint(Path(folder, "checkpoints/last.pt"))["metadata"]["augmentation"]

    assert augmentation("trained")["probability"] > 0
    devkit = [*trained, "features=devkit", "cache.path=other", "output_dir=moved"]
    status, printed = cli(*devkit, "augmentation=devkit")
    assert status == 2 and "would move the ego but not the arrays of Near" in printed
    own.edit("mine.py", "/ 20]", "/ 10]")
    status, printed = cli("train", f"model={own / 'Small'}", "output_dir=edited")
    assert status == 2 and "the code of Near" in printed


def test_the_losses_in_use_are_shown_and_a_model_that_names_its_own_gets_no_others(cli, own, trained):
    assert "imitation: 1.0" in Path("trained/config.yaml").read_text()
    term = "lambda prediction, graph: prediction.likeliest.abs().mean()"
    own.edit("mine.py", "(Model):\n", f"(Model):\n    loss_weights = {{'size': ({term}, 2)}}\n")
    status, printed = cli(*trained, "loss.path=0.5", "output_dir=own")
    assert status == 0 and "Losses: size 2, path 0.5." in printed
    assert cli("train", "config=own/config.yaml", "output_dir=again")[0] == 0
    first, again = (
        json.loads(Path(name, "summary.json").read_text())["metrics"] for name in ("own", "again")
    )
    assert first == again and {name for name in first if "terms" in name} == {
        "val/terms/size",
        "val/terms/path",
    }
