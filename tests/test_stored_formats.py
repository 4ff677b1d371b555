"""What earlier releases stored must keep opening. Each folder of fixtures/ was made from generated logs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import planner
from examples.own_model import Crowding
from planner.cache.shard import Shard
from planner.runs.records import RecordFile
from planner.scoring.rules import RULES
from planner.support.hashing import short_hash
from planner.trainer import TrainerConfig
from tests.learning.reinforcing import small
from tests.scene.sides import assert_left_is_left
from tests.simulation.worlds import episode, run_episodes, thing


@pytest.fixture(params=sorted((Path(__file__).parent / "fixtures").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


@pytest.fixture
def expected(stored):
    return json.loads((stored / "expected.json").read_text())


def test_a_cache_and_a_checkpoint_give_what_they_gave(stored, expected):
    cache = planner.Cache(stored / "cache")
    graph = planner.collate([cache[row] for row in range(len(cache))])
    plans = planner.load_model(stored / "train/checkpoints/last.pt")(graph).likeliest.detach()
    np.testing.assert_allclose(graph.target[:, -1], expected["targets"], atol=1e-4)
    np.testing.assert_allclose(plans[:, -1], expected["plans"], atol=1e-3)


def test_maps_have_boundaries(stored):
    ((rollout, _),) = planner.Run.open(stored / "run")
    assert_left_is_left(rollout.lane_map)


@pytest.mark.parametrize("release", ["0.1.0", "cache-2"])
def test_version_1_files_gain_what_they_lack(release):
    folder = Path(__file__).parent / "fixtures" / release
    (map_path,), (shard_path,) = folder.glob("cache/map-*"), folder.glob("cache/shard-*")
    lane_map, scene = planner.LaneMap.load(map_path), Shard(shard_path, verify=True).scene(0)
    assert_left_is_left(lane_map)
    assert set(lane_map.areas.id) == {-1} and len(scene.track_ids) == 0
    for objects in (
        scene.objects,
        RecordFile(next(folder.glob("run/rollouts/*"))).rollout(0, lambda _: lane_map).objects,
    ):
        assert len(objects.height) == len(objects.track) > 0 and np.isnan(objects.height).all()


def test_a_shard_keeps_the_track_ids_and_heights_of_each_log(town, town_cache):
    (path,) = town_cache.glob("shard-*")
    shard, logs = Shard(path), {log.name: log for log in town.logs}
    assert len(shard.origins) > 1
    for piece, scene in enumerate(map(shard.scene, range(len(shard.origins)))):
        logged = town.read(logs[scene.log_name])
        frames = shard.find_frames(piece, np.arange(len(logged)))
        kept, whole = scene.objects.take(frames[frames >= 0]), logged.objects
        assert len(np.unique(kept.track)) == len(scene.track_ids) > 0
        heights = [
            set(zip(ids[boxes.track].tolist(), boxes.height.astype(np.float32).tolist(), strict=True))
            for ids, boxes in ((scene.track_ids, kept), (logged.track_ids, whole))
        ]
        assert heights[0] <= heights[1]


def test_training_resumes(stored, caplog):
    caplog.set_level("INFO")
    settings = {"width": 4, "heads": 1, "lane_blocks": 1, "fusion_layers": 1, "modes": 2}
    further = TrainerConfig(max_steps=3, batch_size=2, resume=True)
    assert (
        planner.train(stored / "cache", stored / "train", model_settings=settings, trainer=further).steps == 3
    )
    assert "afresh" not in caplog.text and "max_steps was 2" in caplog.text


def test_a_nuplan_cache_of_the_second_release_keeps_its_samples_and_grows(town, town_cache, tmp_path):
    path = shutil.copytree(town_cache, tmp_path / "cache") / "manifest.json"
    content = json.loads(path.read_text()) | {"version": 2, "code": {"NuPlan": "that release's"}}
    del content["marks"]
    path.write_text(json.dumps(content | {"fingerprint": short_hash(*list(content.values())[3:])}))

    def build(count):
        return planner.build_cache(
            town, path.parent, scenario_filter=planner.ScenarioFilter(limit_total_scenarios=count)
        )

    assert build(120).built == 0
    assert 120 + build(130).built == len(planner.Cache(path.parent)) > 120


def test_a_run_opens_scores_again_and_reports(stored, expected):
    assert planner.Run.open(stored / "run").score == expected["score"]
    assert planner.write_report(stored / "run", stored / "before").exists()
    rescored = planner.rescore(stored / "run")
    assert rescored.score == pytest.approx(expected["score"], abs=1e-9)
    assert set(RULES) <= set(rescored.scores.column_names)
    assert planner.write_report(stored / "run", stored / "report").exists()


def without_provenance(folder, change=lambda metadata: None):
    """Makes the last checkpoint one of the first release."""
    checkpoint = torch.load(path := folder / "checkpoints/last.pt")
    del checkpoint["metadata"]["_provenance"], checkpoint["record"]
    change(checkpoint["metadata"])
    torch.save(checkpoint, path)


def fit(cache, folder, steps, **options):
    trainer = TrainerConfig(max_steps=steps, batch_size=2, resume=True)
    return planner.train(cache, folder, model_settings={"width": 8}, trainer=trainer, **options)


@pytest.mark.slow
def test_a_training_that_recorded_no_split_resumes_on_the_logs_that_it_names(town_cache, tmp_path):
    begun = fit(town_cache, tmp_path / "old", 1, split=planner.Split(seed=1))
    without_provenance(tmp_path / "old", lambda metadata: metadata["samples"].update(train="other samples"))
    others = planner.ScenarioFilter(log_names=begun.val_logs)
    with pytest.raises(planner.InputError, match="None of the logs that this training began on"):
        fit(town_cache, tmp_path / "old", 2, scenario_filter=others)
    for steps in (2, 3):
        resumed = fit(town_cache, tmp_path / "old", steps)
        assert (resumed.train_logs, resumed.val_logs) == (begun.train_logs, begun.val_logs)
    assert fit(town_cache, tmp_path / "new", 1).val_logs != begun.val_logs


@pytest.mark.slow
def test_such_a_training_with_builders_resumes_on_a_cache_that_was_built_again(town, tmp_path):
    features = planner.DefaultFeatures(extra=(Crowding(),))
    some, cache = planner.ScenarioFilter(limit_total_scenarios=20), tmp_path / "cache"
    planner.build_cache(town, cache, features=features, scenario_filter=some)
    fit(cache, tmp_path / "old", 1)
    as_first_stored = features.settings(like={"extra": [{"name": "Crowding"}]})
    assert as_first_stored != features.settings()
    without_provenance(tmp_path / "old", lambda metadata: metadata.update(features=as_first_stored))
    assert [fit(cache, tmp_path / "old", steps).steps for steps in (2, 3)] == [2, 3]
    assert planner.load_model(tmp_path / "old/checkpoints/last.pt").features.extra


def test_such_a_training_also_resumes_where_a_folder_is_only_now_known_to_be_held_out(
    town, town_root, tmp_path
):
    for log, folder in zip(town.logs, ("a", "b", "a"), strict=True):
        (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(log.path, tmp_path / "data" / folder)

    def fit_on_folders(steps):
        dataset = planner.NuPlan(tmp_path / "data", town_root / "maps")
        some = planner.ScenarioFilter(limit_total_scenarios=30)
        return fit(tmp_path / "cache", tmp_path / "run", steps, dataset=dataset, scenario_filter=some)

    begun = fit_on_folders(1)
    without_provenance(tmp_path / "run")
    for old, new in (("a", "train_boston"), ("b", "test_boston")):
        (tmp_path / "data" / old).rename(tmp_path / "data" / new)
    assert len(begun.train_logs) == 2 and fit_on_folders(2).train_logs == begun.train_logs


@pytest.mark.slow
def test_a_policy_drives_as_it_did_and_its_training_resumes(town_root, cli):
    """This also pins the meaning of each value of an observation and of an action."""
    stored = shutil.copytree(Path(__file__).parent / "fixtures/shard-2/reinforce", Path("run"))
    scene = episode([thing(85, 0.5, 5.0), thing(70, 3.5, 9.0)], at=(60.0, 0.4), light=planner.LightStatus.RED)
    (rollout,) = run_episodes([scene], lambda: planner.PolicyPlanner(stored / "checkpoints/last.pt"))
    expected = json.loads((stored / "expected.json").read_text())
    np.testing.assert_allclose(rollout.ego[-1], expected["ego"], rtol=0, atol=1e-3)
    status, printed = cli(*small(town_root, stored, *expected["keys"], "ppo.samples=1280"))
    assert status == 0 and "afresh" not in printed and "4 rounds" in printed
