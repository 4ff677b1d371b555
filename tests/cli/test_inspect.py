import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image, ImageColor

from planner import Cache, ScenarioFilter, build_cache, load_model, simulate
from planner.devkit.features import DevkitFeatures
from planner.report.palette import RUNS
from planner.report.sample import draw_sample


@pytest.fixture
def inspect(cli, tmp_path):
    """Returns the exit status, what was printed, and what summary.json says was found."""

    def run(*arguments):
        status, printed = cli("inspect", *arguments, "output_dir=seen")
        assert status != 2, printed
        return status, printed, json.loads((tmp_path / "seen/summary.json").read_text())["found"]

    return run


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def pixels_of(path, color):
    """Where a picture shows a colour, right of and above its centre, leaving out the key."""
    image = np.asarray(Image.open(path).convert("RGB"))
    rows, columns = (image[:-70] == ImageColor.getrgb(color)).all(axis=2).nonzero()
    return np.column_stack([columns - image.shape[1] / 2, image.shape[0] / 2 - rows])


def test_a_dataset_by_path_or_by_key(inspect, town_root):
    status, printed, (found,) = inspect(town_root)
    frames = 0
    for path in town_root.glob("logs/*.db"):
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as log:
            frames += log.execute("SELECT COUNT(*) FROM lidar_pc").fetchone()[0]
    assert (status, found["logs"], found["frames"], len(found["maps"])) == (0, 3, frames, 1)
    assert sum(found["scenario_types"].values()) == found["scenarios"] > 0
    assert f"{frames:,}" in printed
    assert inspect(f"data.root={town_root}")[2] == [found]


def test_an_unreadable_log_is_named(inspect, town_root, tmp_path):
    cut = next(shutil.copytree(town_root, tmp_path / "town").glob("logs/*.db"))
    halve(cut)
    status, printed, (found,) = inspect("town")
    assert (status, found["logs"], cut.name in printed) == (1, 2, True)


def test_argoverse_is_recognised(inspect, shared):
    assert inspect(shared / "argoverse")[2][0]["kind"] == "Argoverse dataset"


def test_a_cache_whole_and_damaged(inspect, town_cache, tmp_path):
    status, _, (found,) = inspect(town_cache)
    assert (status, found["samples"], found["logs"], found["features"]["name"]) == (0, 120, 3, "default")
    files = list(shutil.copytree(town_cache, tmp_path / "cache").glob("*.npz"))
    for file in files:
        halve(file)
    status, printed, _ = inspect("cache")
    assert status == 1
    assert all(file.name in printed for file in files)


def test_a_checkpoint_and_its_training(inspect, checkpoint):
    _, _, (saved, training) = inspect(checkpoint, checkpoint.parent.parent)
    assert saved["parameters"] == sum(parameter.numel() for parameter in load_model(checkpoint).parameters())
    assert (saved["step"], saved["model"]["width"], training["steps"]) == (2, 16, 2)
    assert training["metrics"]["val/ade"] == saved["metrics"]["val/ade"]
    assert checkpoint.name in training["checkpoints"]


def test_runs_finished_and_not(inspect, town, tmp_path):
    one = ScenarioFilter(limit_total_scenarios=1)
    done, killed = simulate(town, ["log_future", "simple"], tmp_path / "runs", scenario_filter=one)
    (killed.path / "summary.json").unlink()
    status, printed, found = inspect("runs")
    assert (status, found[0]["summary"]["score"]) == (1, done.score)
    assert "covers 1 of 1" in printed
    assert "unfinished" in printed


def test_devkit_results_and_checkpoint(inspect, shared):
    results = shared / "golden/simulation/layout/closed_loop_nonreactive_agents"
    _, _, (scores, saved) = inspect(results, shared / "golden/model/small.ckpt")
    assert (scores["mode"], saved["model"]["name"]) == ("nonreactive", "lanegcn_devkit")


@pytest.mark.slow
def test_a_sample_is_drawn_by_index_or_token(inspect, town_cache, tmp_path):
    token = Cache(town_cache).name(7).rpartition("/")[2]
    inspect(town_cache, "sample=7")
    path = tmp_path / f"seen/sample-{token}.png"
    by_index = path.read_bytes()
    path.unlink()
    inspect(town_cache, f"sample={token.upper()}")
    assert path.read_bytes() == by_index


@pytest.mark.parametrize("features", [None, DevkitFeatures()], ids=["default", "devkit"])
def test_a_picture_is_in_the_egos_frame_and_heeds_masks(town, tmp_path, features):
    build_cache(town, tmp_path, features=features, scenario_filter=ScenarioFilter(limit_total_scenarios=1))
    cache, path = Cache(tmp_path), tmp_path / "sample.png"
    sample = cache[0]
    sample["target"] = np.linspace([1, 1, 0], [20, 20, 0], 16)[None]
    draw_sample(cache.features, sample, "a $\\name$", path)
    right, up = pixels_of(path, RUNS[1]).mean(axis=0)
    assert right == pytest.approx(up, abs=3)
    assert up > 30
    empty = {name: sample[name][:0] for name in sample if name.startswith("lane_")}
    draw_sample(cache.features, sample | empty | {"target_valid": np.zeros((1, 16), bool)}, "", path)
    assert len(pixels_of(path, RUNS[1])) == 0
    assert len(pixels_of(path, RUNS[0])) > 100


def test_looking_writes_nothing(cli, town_cache, tmp_path):
    assert cli("inspect", town_cache)[0] == 0
    assert list(tmp_path.iterdir()) == []


def test_anything_else_is_refused_with_its_cause(cli, town_cache, tmp_path):
    for name in ("notes.txt", "model.pt", "log.db", "table.parquet"):
        (tmp_path / name).write_text("hello")
    (tmp_path / "empty").mkdir()
    for arguments, cause in (
        ([], "Name what to inspect"),
        (["nowhere"], "nowhere: no such file"),
        (["notes.txt"], "notes.txt: not a cache"),
        (["empty"], "empty: not a cache"),
        (["model.pt"], "model.pt: damaged"),
        (["log.db", "data.maps=none"], "log.db"),
        (["table.parquet"], "table.parquet: not a readable"),
        (["empty", "sample=0"], "needs the path of one cache"),
        *(([town_cache, f"sample={bad}"], "from 0 to 119") for bad in ("120", "-1", "x", "f" * 16)),
    ):
        status, printed = cli("inspect", *arguments)
        assert (status, cause in printed) == (2, True), printed


def test_the_policy_that_ships_goes_by_its_name_and_another_missing_path_is_refused(cli):
    status, printed = cli("inspect", "shipped")
    assert status == 0 and "world-1000-00000" in printed, printed
    status, printed = cli("inspect", "sipped")
    assert status == 2 and "sipped: no such file or folder" in printed, printed
