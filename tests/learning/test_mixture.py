import json
from pathlib import Path

import numpy as np
import pytest

import planner
from planner import DataSource, InputError, ScenarioFilter, Split, Waymo
from planner.cache.folder import CacheFolder
from planner.learning.sampling import Sampling
from planner.learning.training_data import requests_for, samples_of, select_all, split_all
from planner.trainer import TrainerConfig
from planner.trainer.sampling import draw_epoch
from tests.datasets.made_up_sites import write_site
from tests.datasets.made_up_waymo import drive, edge, write_drives, write_shard
from tests.datasets.recordings import write_interaction
from tests.datasets.test_own_logs import Slowed

FEW = ScenarioFilter(limit_total_scenarios=60)
TINY = {
    "model_settings": {"width": 8},
    "trainer": TrainerConfig(max_steps=2, batch_size=4),
    "scenario_filter": FEW,
}


@pytest.fixture(scope="module")
def waymo(tmp_path_factory):
    root = tmp_path_factory.mktemp("waymo")
    write_drives(root / "training", 3)
    write_drives(root / "validation", 1)
    return Waymo(root)


def samples(datasets, path, sampling=None):
    requests, sampling = requests_for(datasets, path, FEW, Split(), 0), sampling or Sampling()
    selected = select_all(requests, None, planner.Workers())
    return samples_of(
        next(iter(selected.values())).cache, split_all(requests, selected, sampling, (), ()), sampling
    )


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(balance=1)])
def test_a_dataset_is_drawn_by_its_weight_whatever_its_size(town, waymo, tmp_path, sampling):
    many = DataSource(town, scenario_filter=ScenarioFilter(limit_total_scenarios=600))
    train, val = samples({"town": many, "waymo": DataSource(waymo, weight=3)}, tmp_path, sampling)
    is_waymo = train.cache.contents.in_logs(set(waymo.layout))
    drawn = np.concatenate([draw_epoch(len(train), 0, epoch, True, train.weights)[0] for epoch in range(20)])
    assert is_waymo[train.rows].mean() < 0.2 and is_waymo[train.rows[drawn]].mean() == pytest.approx(
        0.75, abs=0.02
    )
    assert (is_waymo[val.rows] == val.datasets).all()


def test_each_dataset_is_validated_as_it_would_be_alone(town, waymo, tmp_path):
    datasets = {"town": DataSource(town, split=Split(seed=1)), "roads": DataSource(waymo, weight=0)}
    result = planner.train(tmp_path / "cache", tmp_path / "train", dataset=datasets, **TINY)
    assert not set(result.train_logs) & set(waymo.layout) and result.cache.cached == 120
    errors = {}
    for name, source in datasets.items():
        held_out = Split("val", seed=1 if name == "town" else None)
        kind, last = type(source.dataset), result.checkpoint.with_name("last.pt")
        errors[name] = planner.evaluate(
            last, tmp_path / "cache", tmp_path / name, dataset=kind, split=held_out
        ).metrics["test/ade"]
        assert result.metrics[f"val/{name}/ade"] == pytest.approx(errors[name], rel=1e-4)
    assert min(errors.values()) < result.metrics["val/ade"] < max(errors.values())


@pytest.mark.parametrize("has_other_map", [False, True])
def test_a_drive_that_one_dataset_holds_out_is_not_trained_on_in_another(waymo, tmp_path, has_other_map):
    more = [edge(50, (0, -90, 0), (9, -90, 0))] * has_other_map
    windows = [drive(f"window-{n}", 20.0 * n + len("training"), 91, 30, features=more) for n in (2, 3)]
    other = Waymo(write_shard(tmp_path / "validation/a.tfrecord", windows))
    train, val = samples({"b": DataSource(other, weight=0), "a": waymo}, tmp_path / "cache")
    assert (train.logs, val.logs) == (["training-0", "training-1"], ["validation-0", "window-2", "window-3"])


def test_a_group_that_one_dataset_trains_on_is_not_validated_on_in_another(waymo, tmp_path):
    later = [drive(f"window-{n}", 20.0 * n + len("training"), 60, 200) for n in (2, 3)]  # on the same map
    other = Waymo(write_shard(tmp_path / "validation/a.tfrecord", later))
    train, val = samples({"b": DataSource(other, weight=0), "a": waymo}, tmp_path / "cache")
    assert len(train.logs) == 3 and val.logs == ["validation-0", "window-3"]


def test_one_reader_serves_twice_with_other_settings_and_from_the_cache_alone(tmp_path):
    north, south = (write_site(tmp_path / name) for name in ("north", "south"))
    datasets = {"a": Slowed(north), "b": Slowed(south, 2)}
    first = samples(datasets, tmp_path / "cache")
    alone = samples(dict.fromkeys(datasets, Slowed), tmp_path / "cache")
    for one, other in zip(first, alone, strict=True):
        assert one.rows.tolist() == other.rows.tolist() and len({name[6] for name in one.logs}) == 2
    with pytest.raises(InputError, match=r"data\.b: .*other settings"):
        samples(datasets | {"b": Slowed(south, 3)}, tmp_path / "cache")
    with pytest.raises(InputError, match="both have logs called drive_north_0"):
        samples(datasets | {"b": Slowed(write_site(tmp_path / "more/north"))}, tmp_path / "unbuilt")
    assert not (tmp_path / "unbuilt").exists()


@pytest.mark.slow
def test_one_command_trains_on_three_datasets_and_its_config_resumes_it(town_root, waymo, tmp_path, cli):
    roots = {"interaction": write_interaction(tmp_path / "i"), "waymo": waymo.roots[0], "nuplan": town_root}
    keys = ["data=interaction,waymo,nuplan", *(f"data.{name}.root={root}" for name, root in roots.items())]
    keys += [
        "scenario_filter.limit_total_scenarios=40",
        "data.waymo.scenario_filter.limit_total_scenarios=20",
    ]
    keys += ["data.waymo.weight=2", "workers=1"]
    assert cli("cache", *keys, "cache.overwrite=true", "output_dir=cached")[0] == 0
    assert json.loads(Path("cached/summary.json").read_text())["cached"] == len(planner.Cache("cache")) == 100
    keys += [
        "model.width=8",
        "trainer.batch_size=4",
        "closed_loop.scenarios=1",
        "rollouts.at_steps=1",
        "rollouts.scenarios=3",
    ]
    status, printed = cli("train", *keys, "trainer.max_steps=2", "trainer.devices=2", "output_dir=out")
    assert status == 0, printed
    metrics = json.loads(Path("out/summary.json").read_text())["metrics"]
    scores = [metrics[f"val/{name}/closed_loop/score"] for name in roots]
    assert all(metrics[f"val/{name}/ade"] > 0 for name in roots)
    assert metrics["val/closed_loop/score"] == pytest.approx(np.mean(scores))
    assert len(set(CacheFolder(Path("out/rollouts/cache")).read_manifest().datasets.values())) == 3
    again = (
        "train",
        "config=out/config.yaml",
        "trainer.resume=true",
        "trainer.max_steps=3",
        "trainer.devices=1",
        "trainer.accept_changed_settings=true",
    )
    status, printed = cli(*again, "data.waymo.weight=1")
    assert status == 2 and "datasets" in printed
    assert cli(*again)[0] == 0
    assert (
        cli("train", "data=waymo,nuplan", "model.width=8", "trainer.max_steps=1", "trainer.batch_size=2")[0]
        == 0
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("train data=waymo,nuplan data.wamyo.root=x", "Did you mean waymo?"),
        ("train data=waymo,nuplan data.waymo.root=x", "data.waymo: data.root="),
        ("train data=waymo,nuplan data.waymo.weight=-1", "data.waymo.weight"),
        ("train data=waymo,nuplan data.weight=0", "no dataset has a weight"),
        ("train data=waymo,waymo", "data.NAME.name=KIND"),
        (
            "train data=a,b data.a.name=waymo data.b.name=waymo data.root={root}",
            "data.a and data.b: both select",
        ),
        ("cache data=waymo,nuplan data.waymo.root={root}", "data.nuplan.root"),
        ("simulate data=waymo,nuplan planner=idm", "only cache and train take several"),
    ],
)
def test_a_mistake_among_several_datasets_is_explained(waymo, cli, keys, message):
    status, printed = cli(*keys.format(root=waymo.roots[0]).split(), "workers=1")
    assert status == 2 and message in " ".join(printed.split())
