"""A batch that is encoded in one kernel is the one that its samples give one by one."""

import pickle
import shutil
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import planner
from examples.own_model import Crowding
from planner import Cache, DefaultFeatures, Mirror, Perturbation, PolylineFeatures, ScenarioFilter, Waymo
from planner.cache import fill, locator
from planner.features.augmentation import Chain
from planner.features.draws import first_draws
from planner.learning.dagger.stored import VERSION, Round, States
from planner.learning.generated_worlds import GeneratedWorlds
from planner.learning.mixed_samples import MixedSamples
from planner.learning.samples import CachedSamples
from planner.models.packed import PackedGraph, pack
from planner.support.arrays import flatten, save_arrays
from planner.support.fingerprint import fingerprint, methods_behind
from planner.trainer.distributed import ProcessGroup
from planner.trainer.loading import to_device
from tests.datasets.made_up_waymo import drive, lane, track, write_shard
from tests.trainer.meta import META, Crossings

CPU = torch.device("cpu")
FEATURES = {
    "default": DefaultFeatures(max_agents=6),
    "polylines": PolylineFeatures(future_poses=16, map_radius_m=40, max_agents=6, max_static=2),
}
AUGMENTATIONS = (
    None,
    Perturbation(along_m=6.0),
    Mirror(),
    Chain([Mirror(), Perturbation()]),
    Chain([Perturbation(), Mirror(), Mirror()]),
)
SEEDS = st.integers(0, 2**63 - 1)
seeded = settings(max_examples=25, deadline=None, derandomize=True)


@pytest.fixture(scope="module")
def cache_of(town, tmp_path_factory):
    """Two datasets in several shards: the town, with a map in a file, and short logs with maps of their own."""
    records = [
        drive(
            f"{n}",
            20.0 * n,
            30,
            tracks=[
                track(k, (5 * k, 20 * n + 3, 0), (n, 0, 0), 30, valid=lambda step: step % 7) for k in range(n)
            ],
            features=[lane(5, (0, 20 * n + 3 + n, 0), (40, 20 * n + 3, 0))],
        )
        for n in range(4)
    ]
    waymo = Waymo(write_shard(tmp_path_factory.mktemp("waymo") / "a.tfrecord", records))

    @cache
    def build(name):
        path, some = tmp_path_factory.mktemp(name), ScenarioFilter(limit_total_scenarios=40)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fill, "_LOGS_A_SHARD", 1)
            for dataset in (town, waymo):
                planner.build_cache(dataset, path, features=FEATURES[name], scenario_filter=some)
        built = Cache(path)
        assert len(built.contents.shard_names) > 2
        return built

    return build


def all_of(cached, *arguments, **options):
    return CachedSamples(cached, np.arange(len(cached)), *arguments, **options)


def assert_as_one_by_one(samples, indices, seeds):
    indices, seeds = np.array(indices), np.array(seeds)
    packed = samples.batch(indices, seeds)
    assert isinstance(packed, PackedGraph)
    graph = to_device(pickle.loads(pickle.dumps(packed)), CPU)
    names, each = zip(*map(samples.named_sample, samples.rows[indices].tolist(), seeds.tolist()), strict=True)
    assert graph.pop("names").tolist() == list(names)
    expected = planner.collate(each, samples.cache.features)
    torch.testing.assert_close(graph.to_dict(), expected.to_dict(), rtol=0, atol=0)
    assert all(tensor.is_contiguous() for tensor in graph.to_dict().values())
    return graph


@pytest.mark.parametrize("name", FEATURES)
@seeded
@given(
    st.sampled_from(AUGMENTATIONS), st.lists(st.tuples(st.integers(0, 10**6), SEEDS), min_size=1, max_size=12)
)
def test_any_samples_in_any_order(cache_of, name, augmentation, draws):
    cached, (indices, seeds) = cache_of(name), np.array(draws).T
    assert_as_one_by_one(all_of(cached, augmentation), indices % len(cached), seeds)


@pytest.mark.parametrize("name", FEATURES)
def test_every_sample_after_pickling_and_with_maps_that_are_not_prepared(cache_of, name, monkeypatch):
    monkeypatch.setattr(locator, "_SHARED_MAPS", 0)
    samples = pickle.loads(pickle.dumps(all_of(cache_of(name), AUGMENTATIONS[3])))
    assert_as_one_by_one(samples, samples.rows[:1], [5])
    graph = assert_as_one_by_one(samples, samples.rows, samples.rows)
    assert not graph.target_valid.all() and not graph.actor_history_valid.all()


@pytest.mark.parametrize("name", FEATURES)
def test_with_no_map_and_no_agent(town_root, tmp_path, name):
    features = replace(FEATURES[name], agent_radius_m=0.01, history_s=0.0)
    some = ScenarioFilter(limit_total_scenarios=3)
    planner.build_cache(planner.NuPlan(town_root, "none"), tmp_path, features=features, scenario_filter=some)
    graph = assert_as_one_by_one(all_of(Cache(tmp_path), Perturbation()), range(3), range(3))
    assert graph.actor_kind.numel() == 3 and not graph.get("lane_flags", graph.get("map_flags")).any()


@pytest.mark.parametrize("folder", sorted(Path(__file__).parents[1].glob("fixtures/*/cache")))
def test_the_caches_of_earlier_releases(folder, tmp_path):
    samples = all_of(Cache(shutil.copytree(folder, tmp_path / "cache")), AUGMENTATIONS[3])
    assert_as_one_by_one(samples, samples.rows, samples.rows)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a fingerprint is of one Python's bytecode")
def test_a_released_cache_can_be_filled_further():
    """It records these, and takes no more samples once the code behind them has changed."""
    kinds = DefaultFeatures, PolylineFeatures, planner.DevkitFeatures
    codes = [fingerprint(methods_behind(kind, "object_rows", "count_each", "build_extra")) for kind in kinds]
    assert codes == ["a99a2a5ce85896ea", "e1025c833ab9240b", "4cdc61453788701c"]


def test_more_nodes_and_relations_than_the_narrow_types_hold(town, tmp_path):
    some = ScenarioFilter(limit_total_scenarios=2)
    for features, key, most in (
        (DefaultFeatures(lane_node_m=0.01, lane_scales=(1,), lane_radius_m=100), "lane_to_lane", 2**16),
        (DefaultFeatures(lane_scales=tuple(range(1, 130)), lane_radius_m=20), "lane_relation", 2**8),
    ):
        planner.build_cache(town, tmp_path / key, features=features, scenario_filter=some)
        graph = assert_as_one_by_one(all_of(Cache(tmp_path / key)), range(2), range(2))
        assert graph[key].max() > most and (key != "lane_to_lane" or graph.lane_ptr[1] > 2**15)


def stored_round(cached, path, rows):
    """States beside the logged ones, with the training's cache for the round's."""
    drives, frames, poses = [], [], []
    for row in rows:
        shard, piece, place = cached.contents.place(row)
        drives.append([*shard.origins[piece][:2], 1])
        frames.append(int(shard.samples.frame[place]))
        pose = shard.scene(piece).ego[shard.find_frames(piece, np.array(frames[-1:]))[0], :3]
        poses.append(pose + np.arange(1, 18)[:, None] * (0.9, 0.7, 0.02))
    motion = np.random.default_rng(0).normal((4, 0, 0), (3, 2, 0.2), (len(rows), 3)).astype(np.float32)
    states = States(np.array(frames, np.int32), motion, np.array(poses))
    shutil.copytree(cached.path, path.with_name("cache"), dirs_exist_ok=True)
    save_arrays(path, flatten(states, "states"), {"version": VERSION, "drives": drives})
    return Round(path, cached)


@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("augmentation", [None, AUGMENTATIONS[3]])
def test_reached_states_among_the_samples(cache_of, tmp_path, name, augmentation):
    cached = cache_of(name)
    rounds = [stored_round(cached, tmp_path / f"{n}.npz", range(n, len(cached), 5)) for n in range(2)]
    samples = MixedSamples(cached, np.arange(len(cached)), augmentation, rounds=rounds, reached_share=0.4)
    seeds = np.random.default_rng(0).integers(2**63 - 1, size=len(cached))
    samples._before_workers()
    assert_as_one_by_one(samples, samples.rows, seeds)
    assert_as_one_by_one(replace(samples, rounds=()), samples.rows, seeds)
    sources = {one.partition(" in ")[2] for one in samples.batch(samples.rows, seeds).names}
    assert sources == {"", "0.npz", "1.npz"}


@pytest.mark.parametrize("name", FEATURES)
def test_generated_samples_take_their_share_and_are_varied_like_the_others(cache_of, name):
    logged = all_of(cached := cache_of(name), AUGMENTATIONS[3])
    sampling = planner.Sampling(generated_share=0.25, generated_worlds=2)
    worlds = GeneratedWorlds.beside(cached, sampling, ProcessGroup(CPU), planner.Workers(1))
    samples = MixedSamples(**vars(logged), generated=worlds.varied_like(logged), generated_share=0.25)
    seeds, rows = np.random.default_rng(0).integers(2**63 - 1, size=400), np.arange(400) % len(cached)
    samples._before_workers()
    assert_as_one_by_one(samples, rows[:40], seeds[:40])
    graph = samples.batch(rows, seeds).to(CPU)
    is_generated = np.char.startswith(graph.names, "world-")
    assert is_generated.mean() == pytest.approx(0.25, abs=0.06) and len(set(graph.names[is_generated])) > 70
    plain = replace(samples, augmentation=None, generated=worlds.samples).batch(rows, seeds).to(CPU)
    assert not torch.equal(graph.target[is_generated], plain.target[is_generated])


def test_loss_weights_and_datasets_follow_their_samples(cache_of):
    rows = np.arange(len(cached := cache_of("default")))
    graph = all_of(cached, loss_weights=rows / 2, datasets=rows % 2).batch(np.array([3, 0]), rows[:2]).to(CPU)
    torch.testing.assert_close(
        (graph.loss_weight, graph.dataset), (torch.tensor([1.5, 0]), torch.tensor([1, 0]))
    )


class Shifted(Perturbation):
    def vary(self, moment, random):
        moment.scene.ego[moment.future[moment.future >= 0], 0] += 100
        return moment


@dataclass(frozen=True, kw_only=True)
class Wider(Perturbation):
    across_m: float = 3.0


def test_a_subclass_that_only_changes_settings_is_still_encoded_in_one_kernel(cache_of):
    assert_as_one_by_one(all_of(cache_of("default"), Wider()), range(8), range(8))


@dataclass(frozen=True, kw_only=True)
class WithOne(DefaultFeatures):
    def encode(self, moment):
        return super().encode(moment) | {"one": np.ones(1)}


def test_a_users_own_code_still_runs(cache_of, town, tmp_path):
    two, some = np.arange(2), ScenarioFilter(limit_total_scenarios=2)
    plain = all_of(cache_of("default")).batch(two + 40, two).to(CPU)
    for own in (Shifted(), Chain([Mirror(probability=0.0), Shifted()])):
        assert (all_of(cache_of("default"), own).batch(two + 40, two).target - plain.target).abs().max() > 50
    for features in (WithOne(), DefaultFeatures(extra=(Crowding(),))):
        planner.build_cache(town, tmp_path / features.name, features=features, scenario_filter=some)
        assert set(all_of(Cache(tmp_path / features.name)).batch(two, two).keys()) > set(plain.keys())


def test_no_python_call_is_made_for_a_sample(cache_of):
    samples, calls = all_of(cache_of("default"), Perturbation()), []
    for copies in (1, 1, 8):
        indices, count = np.tile(samples.rows, copies), [0]
        sys.setprofile(lambda *_, count=count: count.append(0))
        samples.batch(indices, indices)
        sys.setprofile(None)
        calls.append(len(count))
    assert calls[2] < calls[1] + len(samples)


def test_widening_makes_few_operator_calls_and_reads_nothing_back(cache_of):
    samples = all_of(cache_of("default"), Perturbation())
    packed = samples.batch(samples.rows, samples.rows)
    with Crossings() as crossings:
        graph = to_device(packed, META)
    assert crossings.read_back == [] and graph.lane_to_lane.is_meta
    with torch.profiler.profile() as profile:
        to_device(packed, CPU)
    assert 26 < sum(event.cpu_parent is None for event in profile.events()) <= 40


@seeded
@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-40_000, 40_000)), min_size=1))
def test_any_integers_survive_packing(lists):
    arrays = {f"a{place}": np.array(values, np.int64) for place, values in enumerate(lists)}
    graph = pack(arrays | {"first": np.arange(2, dtype=np.int32)}, np.array([])).to(CPU)
    assert [graph[key].tolist() for key in arrays] == lists


@seeded
@given(st.lists(SEEDS | st.integers(0, 2**33), min_size=1))
def test_draws_are_numpys(seeds):
    expected = [np.random.default_rng(seed).random(6) for seed in seeds]
    np.testing.assert_array_equal(first_draws(np.array(seeds, np.uint64), 6), expected)
