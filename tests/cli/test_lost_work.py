"""No command deletes or replaces what it did not write, or what it cannot prove damaged."""

import errno
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from planner import Cache, DefaultFeatures, FeatureBuilder, InputError, ScenarioFilter, build_cache, simulate
from tests.cli.test_folders import TRAIN, files

TWO = "scenario_filter.limit_total_scenarios=2", "workers=1"


@pytest.fixture
def full(cli, town_root):
    assert cli("cache", f"data.root={town_root}", "scenario_filter.limit_total_scenarios=60")[0] == 0
    return files("cache")


def fail_once(monkeypatch, pattern):
    mapped, failed = pa.memory_map, []

    def flaky(path):
        if Path(path).match(pattern) and not failed:
            failed.append(path)
            raise OSError(errno.EIO, "failed")
        return mapped(path)

    monkeypatch.setattr(pa, "memory_map", flaky)


@pytest.mark.parametrize("pattern", ["shard-*", "map-*"])
def test_a_passing_read_error_deletes_nothing(cli, town_root, full, monkeypatch, pattern):
    fail_once(monkeypatch, pattern)
    status, printed = cli("cache", f"data.root={town_root}", *TWO)
    assert (status, files("cache")) == (2, full) and "cannot be read (Input/output error)" in printed


def test_a_passing_read_error_sets_no_rollouts_aside(town, tmp_path, monkeypatch):
    one = ScenarioFilter(limit_total_scenarios=1)
    simulate(town, "simple", tmp_path, scenario_filter=one)
    before = files(tmp_path)
    fail_once(monkeypatch, "rollouts/*")
    with pytest.raises(InputError, match="cannot be read"):
        simulate(town, "simple", tmp_path, scenario_filter=one)
    assert files(tmp_path) == before


def test_a_lost_map_costs_no_sample(cli, town_root, full):
    next(Path("cache").glob("map-*")).unlink()
    assert cli("cache", f"data.root={town_root}", *TWO)[0] == 0
    assert len(Cache("cache")) >= 60


def test_a_namesake_from_another_root_does_not_replace_a_logs_samples(cli, town, town_root, full):
    Path("other").mkdir()
    shutil.copy(town.logs[1].path, f"other/{town.logs[0].name}.db")
    status, printed = cli("cache", "data.root=other", f"data.maps={town_root / 'maps'}", *TWO)
    assert (status, files("cache")) == (2, full) and "holds another log of this name" in printed


def test_samples_without_maps_do_not_replace_or_join_those_with(cli, town_root, full, checkpoint):
    for command in (["cache"], ["test", f"checkpoint={checkpoint}"], ["train", *TRAIN]):
        status, printed = cli(*command, f"data.root={town_root}", "data.maps=none", *TWO)
        assert (status, files("cache")) == (2, full) and "was built with maps" in printed
    assert cli("cache", f"data.root={town_root}", "data.maps=none", "cache.path=blank", *TWO)[0] == 0
    assert cli("cache", f"data.root={town_root}", "cache.path=blank", *TWO)[0] == 2


def test_closed_loop_is_refused_without_maps(cli, town_root):
    data = f"data.root={town_root}", "data.maps=none", "scenario_filter.limit_total_scenarios=20", "workers=1"
    for command in (["simulate", "planner=log_future"], ["train", *TRAIN, "closed_loop.scenarios=1"]):
        status, printed = cli(*command, *data)
        assert status == 2 and "closed loop needs maps" in printed
    assert cli("simulate", "planner=log_future", "mode=open_loop", *data, TWO[0])[0] == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "seed: 1  # mine\n"),
        ("config.yaml", "output_dir: out\nseed: 1\nworkers: 1\n# mine\n"),
        ("summary.json", '{"paper": 1}'),
        ("failures.json", '["mine"]'),
    ],
)
def test_the_users_own_files_in_output_dir_are_kept(cli, town_root, checkpoint, name, text):
    Path("out").mkdir()
    Path("out", name).write_text(text)
    for command in (
        ["cache"],
        ["train", *TRAIN],
        ["test", f"checkpoint={checkpoint}"],
        ["simulate", "planner=simple"],
    ):
        status, printed = cli(*command, f"data.root={town_root}", *TWO, "output_dir=out")
        assert (status, files("out")) == (2, {Path("out", name): text.encode()}) and name in printed


class Broken(FeatureBuilder):
    def build(self, history, lane_map):
        raise KeyError("lane")


def test_a_cache_that_fails_wholly_does_not_refuse_the_next(town, tmp_path):
    few = ScenarioFilter(limit_total_scenarios=3)
    with pytest.raises(InputError, match="Nothing could be cached"):
        build_cache(town, tmp_path, features=DefaultFeatures(extra=(Broken(),)), scenario_filter=few)
    assert build_cache(town, tmp_path, scenario_filter=few).cached == 3
