import os
import random
import shutil
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest

from planner import (
    Cache,
    DefaultFeatures,
    FeatureBuilder,
    InputError,
    NuPlan,
    PolylineFeatures,
    ScenarioFilter,
    Simulation,
    build_cache,
    load_episodes,
)
from planner.cache.folder import CacheFolder
from planner.datasets.selection.tokens import token_text
from planner.simulation import Plan
from tests.features.handmade import assert_same_sample

FEW = ScenarioFilter(limit_total_scenarios=30)


def files_of(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if file.is_file()}


def edit(log, statement):
    with closing(sqlite3.connect(log)) as database, database:
        database.execute(statement)


@pytest.fixture
def own_town(town_root, tmp_path):
    return shutil.copytree(town_root, tmp_path / "town")


@dataclass
class Speeds(FeatureBuilder):
    scale: float = 1.0
    fail_above: float = np.inf

    def build(self, history, lane_map):
        if history.ego[-1, 3] > self.fail_above:
            raise RuntimeError("too fast")
        return {
            "speeds": history.ego[None, :, 3] * self.scale,
            "kinds": history.objects.take(np.array([len(history) - 1])).kind,
        }


def test_cached_samples_equal_those_built_from_the_whole_log(town, town_cache):
    cache, scenes = Cache(town_cache), {log.name: (log, town.read(log)) for log in town.logs}
    assert len(cache) == 120
    for row in range(len(cache)):
        log, scene = scenes[cache.name(row).split("/")[0]]
        built = cache.features.build(
            scene, town.lane_map(log, scene.map_name), int(cache.contents.samples.frame[row])
        )
        assert_same_sample(cache[row], built)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["open_loop", "nonreactive"])
def test_simulation_at_a_logged_state_gives_the_cached_features(town, tmp_path, mode):
    """The logs' timestamps jitter, so two seconds of rows are not exactly two seconds."""
    features = DefaultFeatures(extra=(Speeds(),))
    build_cache(town, tmp_path, features=features)
    cache = Cache(tmp_path)
    row_at = {int(time_us): row for row, time_us in enumerate(cache.contents.samples.time_us)}
    simulation = Simulation(load_episodes(town, ScenarioFilter(limit_total_scenarios=4)), mode)
    observations, compared = simulation.reset(), 0
    for _ in range(60 if mode == "open_loop" else 1):  # in closed loop only the start is a logged state
        for observation in [seen for seen in observations if seen.time_us in row_at]:
            history, cached = observation.history, cache[row_at[observation.time_us]]
            live = features.build(history, observation.lane_map, len(history) - 1)
            assert not live["target_valid"].any()
            inputs = [key for key in live if "future" not in key and "target" not in key]
            assert_same_sample({key: live[key] for key in inputs}, {key: cached[key] for key in inputs})
            compared += 1
        observations = simulation.step(
            [Plan.from_poses([seen.ego[:3]] * 2, seen.time_us, 9.0) for seen in observations]
        )
    assert compared >= 3


def test_a_log_with_the_ego_alone_is_cached_whole(own_town, tmp_path):
    log = min((own_town / "logs").iterdir())
    edit(log, "DELETE FROM lidar_box")
    result = build_cache(NuPlan(log, maps="none"), tmp_path / "cache")
    assert result.requested == result.cached == result.empty_agents == result.empty_lanes > 500
    assert len(Cache(tmp_path / "cache")) == result.cached


def test_adding_scenarios_builds_only_the_new_ones(town, tmp_path):
    assert build_cache(town, tmp_path, scenario_filter=FEW).built == 30
    before, first = files_of(tmp_path), Cache(tmp_path)
    assert build_cache(town, tmp_path, scenario_filter=FEW).built == 0
    assert files_of(tmp_path) == before
    everything = build_cache(town, tmp_path)
    assert everything.built == everything.cached - 30
    assert all(
        files_of(tmp_path)[name] == content for name, content in before.items() if name != "manifest.json"
    )
    grown = Cache(tmp_path)
    assert len({grown.name(row) for row in range(len(grown))}) == len(grown) == everything.cached
    assert_same_sample(grown[grown.contents.same_samples(first.contents, np.array([7]))[0]], first[7])


def test_a_sample_whose_inputs_fail_is_absent_and_named(town, tmp_path):
    result = build_cache(
        town, tmp_path, features=DefaultFeatures(extra=(Speeds(fail_above=6.0),)), scenario_filter=FEW
    )
    assert result.failed > 0 < result.cached
    assert result.requested == 30
    assert {failure.reason for failure in result.failures} == {"RuntimeError: too fast"}
    cache = Cache(tmp_path)
    assert not {failure.token for failure in result.failures} & set(
        map(token_text, cache.contents.samples.token)
    )
    for row in range(result.cached):
        assert cache[row]["extra.speeds"][0, -1] == cache[row]["ego_motion"][0, 0] <= 6


@pytest.mark.parametrize(
    ("features", "named"),
    [
        (DefaultFeatures(lane_radius_m=30.0), "features.lane_radius_m"),
        (DefaultFeatures(extra=(Speeds(2.0),)), "features.extra"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_lost(town, tmp_path, features, named):
    build_cache(town, tmp_path, features=DefaultFeatures(extra=(Speeds(),)), scenario_filter=FEW)
    (tmp_path / "notes.txt").write_text("mine")
    before = files_of(tmp_path)
    with pytest.raises(InputError, match=f"{named}.*cache.overwrite=true"):
        build_cache(town, tmp_path, features=features, scenario_filter=FEW)
    assert files_of(tmp_path) == before
    assert build_cache(town, tmp_path, features=features, scenario_filter=FEW, overwrite=True).built == 30
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_changed_log_or_map_is_cached_anew_but_a_moved_one_is_not(own_town, tmp_path, caplog):
    whole = build_cache(NuPlan(own_town), tmp_path / "cache")
    elsewhere = own_town.rename(tmp_path / "elsewhere")
    assert build_cache(NuPlan(elsewhere), tmp_path / "cache").built == 0

    log = min((elsewhere / "logs").iterdir())
    edit(log, "DELETE FROM lidar_box")
    again = build_cache(NuPlan(elsewhere), tmp_path / "cache")
    assert log.stem in caplog.text
    assert 0 < again.built < whole.cached == len(Cache(tmp_path / "cache"))
    assert again.empty_agents >= again.built > whole.empty_agents

    edit(next(elsewhere.rglob("map.gpkg")), "UPDATE lanes_polygons SET speed_limit_mps = 3")
    assert build_cache(NuPlan(elsewhere), tmp_path / "cache").built == whole.cached
    assert 3 in Cache(tmp_path / "cache")[0]["lane_speed_limit"]
    assert len(list((tmp_path / "cache").glob("map-*"))) == 1


@pytest.mark.parametrize("kind", ["shard", "map"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "removed"])
def test_damage_is_detected_named_and_rebuilt(town, tmp_path, caplog, kind, damage):
    build_cache(town, tmp_path, scenario_filter=FEW)
    before, file = files_of(tmp_path), next(tmp_path.glob(f"{kind}-*"))
    assert len(Cache(tmp_path)) == 30
    content = bytearray(file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 300] = os.urandom(300)
    file.unlink()
    if damage != "removed":
        file.write_bytes(content if damage == "flipped" else before[file.name][:-1000])
    with pytest.raises(InputError, match=f"{file.name}.*planner cache"):
        Cache(tmp_path)
    assert build_cache(town, tmp_path, scenario_filter=FEW).cached == 30
    assert file.name in caplog.text
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("kind", ["shard", "map"])
def test_a_file_whose_list_of_members_is_damaged_is_refused_and_rebuilt(town, tmp_path, kind):
    options = {"features": DefaultFeatures(extra=(Speeds(),)), "scenario_filter": FEW}
    build_cache(town, tmp_path, **options)
    before, file = files_of(tmp_path), next(tmp_path.glob(f"{kind}-*"))
    with zipfile.ZipFile(file) as archive:
        members = archive.namelist()
    for member in members:
        content = bytearray(before[file.name])
        content[content.rindex(member.encode())] ^= 1
        file.write_bytes(content)
        with pytest.raises(InputError, match=f"{file.name}: damaged"):
            Cache(tmp_path)
    assert build_cache(town, tmp_path, **options).built == (30 if kind == "shard" else 0)
    assert files_of(tmp_path) == before


def test_a_log_that_moves_to_another_split_takes_its_samples_along(own_town, tmp_path):
    log = next(own_town.rglob("*.db"))
    for side in ("train", "val"):
        (own_town / side).mkdir()
        log = log.rename(own_town / side / log.name)
        build_cache(NuPlan(own_town), tmp_path / "cache", scenario_filter=FEW, split=side)
        assert Cache(tmp_path / "cache").contents.log_splits[log.stem] == side


def test_a_map_that_can_no_longer_be_read_costs_no_cached_sample(own_town, tmp_path):
    build_cache(NuPlan(own_town), tmp_path / "cache", scenario_filter=FEW)
    before, source = files_of(tmp_path / "cache"), next(own_town.rglob("map.gpkg"))
    source.write_bytes(source.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"map\.gpkg: truncated"):
        build_cache(NuPlan(own_town), tmp_path / "cache", scenario_filter=FEW)
    assert files_of(tmp_path / "cache") == before


def test_overwrite_replaces_an_edited_manifest_that_has_no_shards(town, town_cache, tmp_path):
    edited = (town_cache / "manifest.json").read_text().replace("80.0", "81.0")
    (tmp_path / "manifest.json").write_text(edited)
    with pytest.raises(InputError, match=r"edited.*cache\.overwrite=true"):
        build_cache(town, tmp_path, scenario_filter=FEW)
    assert build_cache(town, tmp_path, scenario_filter=FEW, overwrite=True).built == 30


def test_a_fuzzed_manifest_is_refused_by_name_or_reads_the_same(town_cache, tmp_path):
    cache, draw = shutil.copytree(town_cache, tmp_path / "cache"), random.Random(0)
    original = (cache / "manifest.json").read_bytes()
    for _ in range(150):
        at = draw.randrange(len(original))
        (cache / "manifest.json").write_bytes(
            original[:at] + draw.choice([b"", b"0", b"[", b'"', b"\xff"]) + original[at + 1 :]
        )
        try:
            opened = Cache(cache)
        except InputError as error:
            assert "manifest.json" in str(error)
        else:
            assert (len(opened), opened.features) == (120, DefaultFeatures())


def test_another_programs_manifest_is_never_overwritten(town, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "web app"}')
    for overwrite in (False, True):
        with pytest.raises(InputError, match="not the manifest of a cache"):
            build_cache(town, tmp_path, scenario_filter=FEW, overwrite=overwrite)
    assert (tmp_path / "manifest.json").read_text() == '{"name": "web app"}'


@pytest.mark.parametrize(
    "features",
    [DefaultFeatures(), DefaultFeatures(lane_radius_m=7.0, max_agents=3), PolylineFeatures(map_radius_m=30)],
)
def test_the_stored_counts_are_those_of_the_loaded_samples(town, tmp_path, features):
    build_cache(town, tmp_path, features=features, scenario_filter=ScenarioFilter(limit_total_scenarios=400))
    cache = Cache(tmp_path)
    stored = np.column_stack([cache.contents.samples.agents, cache.contents.samples.lane_nodes])
    samples, lanes = (
        (cache[row] for row in range(len(cache))),
        "map_id" if features.name == "polylines" else "lane_flags",
    )
    np.testing.assert_array_equal(stored, [(len(one["actor_kind"]) - 1, len(one[lanes])) for one in samples])


def test_files_are_read_through_only_when_they_are_not_known_to_be_sound(town, tmp_path):
    build_cache(town, tmp_path / "built", scenario_filter=FEW)
    shutil.copytree(tmp_path / "built", tmp_path / "copied")

    def unchecked(folder):
        with CacheFolder(folder).verifying() as is_new:
            return [file.name for file in folder.glob("*.npz") if is_new(file.name)]

    assert not unchecked(tmp_path / "built")
    assert unchecked(tmp_path / "copied")
