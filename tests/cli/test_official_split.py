"""nuPlan's logs take its official split, wherever they lie. Here that is a made-up one."""

import json
import shutil
from pathlib import Path

import pytest

from planner import InputError, NuPlan, Run, ScenarioFilter, Split, load_model
from planner.datasets.selection.select import select
from planner.datasets.selection.splits import draw, logs_of
from planner.trainer import load_checkpoint
from tests.cli.test_leaks import QUICK, SOME
from tests.learning.reinforcing import small
from tests.mirror import log_name, write_log

NAMES = [log_name(number) for number in range(5)]
DRAWN_VAL = sorted(draw(NAMES, 0))
VAL, TEST, *_ = DRAWN_TRAIN = sorted(set(NAMES) - set(DRAWN_VAL))  # so a draw leaks both
TRAIN = sorted(set(NAMES) - {VAL, TEST})


@pytest.fixture(scope="module")
def root(town, town_root, tmp_path_factory):
    root = tmp_path_factory.mktemp("dataset")
    shutil.copytree(town_root / "maps", root / "maps")
    for number, name in enumerate(NAMES):
        write_log(town.logs[0].path, root / f"nuplan-v1.1/trainval/{name}.db", number)
    return root


@pytest.fixture(autouse=True)
def official(mirror):
    mirror.make_up_split(train=[*TRAIN, log_name(99)], val=[VAL], test=[TEST])


def selected(root, split=None, **keys):
    selection = select(NuPlan(root, maps="none"), ScenarioFilter(**keys), split=split, hashed=False)
    return sorted({drive.entry.log.name for drive, _ in selection.by_drive()})


def trained(cli, folder, *keys):
    status, printed = cli("train", *QUICK, f"output_dir={folder}", *keys)
    assert status == 0, printed
    return json.loads(Path(folder, "summary.json").read_text())


@pytest.mark.parametrize(
    "folder", ["trainval", "splits/mini", "Mini/boston", "linked", "my_logs", "train", "train_mine"]
)
def test_the_folders_take_the_official_split(root, tmp_path, folder):
    logs = tmp_path / "data" / folder
    if folder == "linked":
        logs.parent.mkdir()
        logs.symlink_to(root / "nuplan-v1.1/trainval")
    else:
        shutil.copytree(root / "nuplan-v1.1/trainval", logs)
    assert [selected(logs, side) for side in ("train", "val", "test")] == [TRAIN, [VAL], [TEST]]
    assert selected(logs, Split("train", seed=3)) == TRAIN
    assert selected(logs, log_names=["${splitter.log_splits.val}"]) == [VAL]


def moved(root, data, **folders):
    for folder, names in folders.items():
        (data / folder).mkdir()
        for name in names:
            shutil.copy(root / f"nuplan-v1.1/trainval/{name}.db", data / folder)
    return data


def test_nuplans_own_folders_need_no_file(root, mirror, tmp_path):
    data = moved(root, tmp_path, train_boston=TRAIN[:1], train_vegas_1=TRAIN[1:], val=[VAL], test=[TEST])
    assert [selected(data, side) for side in ("train", "val", "test")] == [TRAIN, [VAL], [TEST]]
    assert not mirror.asked


def test_a_renamed_folder_beside_nuplans_own_does_not_leak(root, tmp_path):
    data = moved(root, tmp_path, train_boston=TRAIN, more=[VAL, TEST])
    assert [selected(data, side) for side in ("train", "val", "test")] == [TRAIN, [VAL], [TEST]]


def test_a_users_folders_hold_logs_out_but_train_on_no_official_val_log(root, tmp_path):
    data = moved(root, tmp_path, train=[VAL, *TRAIN[1:]], val=TRAIN[:1])
    assert selected(data, "train") == TRAIN[1:]
    assert selected(data, Split("train", "draw")) == sorted([VAL, *TRAIN[1:]])


def test_other_logs_beside_them_are_drawn_and_a_renamed_copy_does_not_leak(root, town, tmp_path):
    logs = shutil.copytree(root / "nuplan-v1.1/trainval", tmp_path / "trainval")
    shutil.copy(logs / f"{VAL}.db", logs / "0-copy.db")
    own = [
        write_log(town.logs[0].path, logs / f"{name}.db", 7 + len(name)).stem for name in ("a", log_name(7))
    ]
    assert selected(logs, "train") == sorted([*TRAIN, *set(own) - draw(own, 0, least=0, spare=0)])


def test_without_the_split_only_what_needs_it_is_refused(root, town_root, mirror, tmp_path):
    mirror.stop()
    with pytest.raises(InputError, match=r"Save that file as .*downloads/nuplan.yaml.*data.splitter=draw"):
        selected(root, "train")
    with pytest.raises(InputError, match=r"data\.splitter=draw"):
        selected(moved(root, tmp_path, renamed=NAMES) / "renamed", "train")
    assert selected(root) == NAMES
    assert selected(root, Split("val", "draw")) == DRAWN_VAL
    (tmp_path / "own.yaml").write_text(f"log_splits: {{val: [{TEST}]}}")
    assert selected(root, Split("val", tmp_path / "own.yaml")) == [TEST]
    generated = NuPlan(shutil.copytree(town_root / "logs", tmp_path / "mini"), maps="none")
    assert logs_of(Split("val"), generated.layout) == draw(generated.layout, 0)


@pytest.mark.slow
def test_a_training_holds_the_official_logs_out_also_from_its_cache_alone(cli, root, mirror, tmp_path):
    summary = trained(cli, "first", f"data.root={root}", *SOME)
    assert (summary["train_logs"], summary["val_logs"]) == (TRAIN, [VAL])
    assert not load_model("first/checkpoints/last.pt").drawn_split
    mirror.stop()
    shutil.rmtree(tmp_path / "home/downloads")
    assert trained(cli, "alone")["train_logs"] == TRAIN
    more = trained(cli, "first", f"data.root={root}", *SOME, "trainer.resume=true", "trainer.max_steps=2")
    assert (more["steps"], more["train_logs"]) == (2, TRAIN)
    status, printed = cli("train", *QUICK, f"data.root={root}", "cache.path=new", *SOME)
    assert status == 2 and "data.splitter=draw" in printed
    assert (
        trained(cli, "drawn", f"data.root={root}", "data.splitter=draw", *SOME)["train_logs"] == DRAWN_TRAIN
    )


@pytest.fixture
def as_released(monkeypatch):
    """While it lasts, no folder takes the official split."""
    with monkeypatch.context() as patch:
        patch.delattr(NuPlan, "layout")
        yield patch


@pytest.mark.slow
def test_a_training_that_began_on_a_draw_resumes_and_is_scored(cli, root, mirror, as_released):
    data = f"data.root={root}", *SOME
    assert trained(cli, "old", *data)["train_logs"] == DRAWN_TRAIN
    as_released.undo()

    def resume(steps):
        summary = trained(cli, "old", *data, "trainer.resume=true", f"trainer.max_steps={steps}")
        assert (summary["steps"], summary["train_logs"]) == (steps, DRAWN_TRAIN)

    resume(2)
    assert cli("test", "checkpoint=old/checkpoints/last.pt", *data)[0] == 0
    drive = (
        "planner=ml",
        "planner.checkpoint=old/checkpoints/last.pt",
        "scenario_filter.limit_total_scenarios=1",
    )
    assert cli("simulate", *data, *drive, "mode=open_loop", "output_dir=scored")[0] == 0
    assert set(Run.open("scored").scores["log_name"].to_pylist()) <= set(DRAWN_VAL)
    assert not mirror.asked
    assert trained(cli, "new", *data)["train_logs"] == TRAIN  # the cache's draw gives way
    assert trained(cli, "alone")["train_logs"] == TRAIN
    resume(3)


@pytest.mark.slow
def test_so_does_a_policy(cli, root, as_released):
    def learnt(folder, *keys):
        status, printed = cli(*small(root, folder, "closed_loop.scenarios=0", "ppo.horizon=50", *keys))
        assert status == 0, printed
        return load_checkpoint(Path(folder, "checkpoints/last.pt"))["metadata"]["training_logs"]

    before = learnt("old")
    assert {VAL, TEST} & set(before)
    as_released.undo()
    more = "trainer.resume=true", "ppo.samples=2000"
    assert learnt("old", *more) == before
    assert set(learnt("new")) == set(learnt("new", *more)) <= set(TRAIN)
