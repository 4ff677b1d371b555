"""A map that does not fit its logs is refused, and a scenario that nobody could drive is not selected."""

import json
import shutil
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pytest

import planner
from planner import (
    InputError,
    Lane,
    NuPlan,
    ObjectKind,
    Recording,
    ScenarioFilter,
    TrackDataset,
    build_lane_map,
)
from planner.datasets.selection.select import Needs, select

pytestmark = pytest.mark.usefixtures("home")


class Streets(TrackDataset):
    """In a log, a car drives east along `y` from x = 0. A map lists each lane's two ends and its successors."""

    pattern = "drive*.json"

    def parse_log(self, log):
        time_s, y = np.arange(200) / 10, json.loads(log.path.read_text())
        speed_mps = 8 + zlib.crc32(log.name.encode()) % 1000 / 1e4  # so that no log is a copy of another
        position = np.column_stack([speed_mps * time_s, np.full(200, y)])
        return Recording.from_rows(
            time_s=time_s,
            track=[0] * 200,
            kind=ObjectKind.VEHICLE,
            position=position,
            heading=np.zeros(200),
            size=(4.5, 1.9),
            map_name=None if log.name.endswith("own") else log.path.parent.name,
        )

    def map_file(self, log, name):
        return log.path.with_name("map.json")

    def parse_map(self, log, name):
        lanes = enumerate(json.loads(self.map_file(log, name).read_text()))
        return build_lane_map(name, [Lane(index, ends, successors=links) for index, (*ends, links) in lanes])


def road(y=0.0, linked=True):
    return [
        [(x, y), (x + 50, y), [index + 1] * (linked and x < 200)]
        for index, x in enumerate(range(-50, 250, 50))
    ]


def site(folder, lanes, ys=(0, 0, 0), suffix=""):
    folder.mkdir(exist_ok=True)
    (folder / "map.json").write_text(json.dumps(lanes))
    for index, y in enumerate(ys):
        (folder / f"drive-{folder.name}-{index}{suffix}.json").write_text(str(y))
    return Streets(folder)


@pytest.mark.parametrize("suffix", ["", "-own"])
@pytest.mark.parametrize(
    ("lanes", "cause"),
    [
        ([], "it has no lanes"),
        (road(y=6), "off its lanes"),
        (road()[:2], "off its lanes"),
        ([[end, start, []] for start, end, _ in road()], "do not run their way"),
        ([[(250, 0), (-50, 0), []], [(-50, 3.6), (250, 3.6), []]], "do not run their way"),
        (road(linked=False), "lack the successors"),
    ],
)
def test_a_map_that_the_drives_do_not_fit_is_refused_with_the_cause(tmp_path, lanes, cause, suffix):
    dataset = site(tmp_path / "north", lanes, suffix=suffix)
    for use in (
        lambda: planner.build_cache(dataset, tmp_path / "cache"),
        lambda: planner.simulate(dataset, "idm", tmp_path / "run"),
        lambda: planner.load_episodes(dataset, split="all"),
    ):
        with pytest.raises(InputError, match=rf"north/map\.json: .* 3 of the 3 drives .*{cause}"):
            use()
    assert len(select(site(tmp_path / "north", road(), suffix=suffix), needs=Needs.simulation())) == 3


def test_only_the_logs_of_that_map_fail(tmp_path):
    site(tmp_path / "north", road())
    site(tmp_path / "south", road(y=50))
    selection = select(Streets(tmp_path), needs=Needs.simulation())
    assert {one.log.path.parent.name for one in selection} == {"north"}
    assert sorted(selection.failures) == [f"drive-south-{index}" for index in range(3)]


@pytest.mark.parametrize("suffix", ["", "-own"])
def test_an_ego_that_starts_off_the_road_is_counted_and_gives_way_under_a_limit(tmp_path, caplog, suffix):
    dataset = site(tmp_path / "north", road(), [40, 1.15, 1.05, 0, 0, 0], suffix)  # off it from 1.1 m
    (run,) = planner.simulate(dataset, "log_future", tmp_path / "run")
    assert run.summary["scenarios"] == 4 and min(run.scores["drivable_area_compliance"].to_pylist()) == 1
    assert "2 whose ego starts off the mapped road" in caplog.text
    assert list(run.summary["undrivable"].values()) == ["starts off the mapped road"] * 2
    assert run.summary["map_files"] == ({} if suffix else {"north": [str(tmp_path / "north/map.json")]})
    listed = ScenarioFilter(scenario_tokens=(*run.summary["undrivable"], run.scores["scenario"][0].as_py()))
    assert planner.simulate(dataset, "simple", tmp_path / "listed", scenario_filter=listed)[0].summary[
        "partial"
    ]
    env = planner.DrivingEnv(dataset, 12, split="all", seed=0)
    assert {env.scenarios[row].token for row in env.reset()[1]["scenario"]} == set(
        run.scores["scenario"].to_pylist()
    )
    for seed in range(5):
        wanted = ScenarioFilter(limit_total_scenarios=3, shuffle=True)
        chosen = [
            one.log.name.split("-")[2] for one in select(dataset, wanted, Needs.simulation(), seed=seed)
        ]
        assert len(set(chosen) - {"0", "1"}) == len(chosen) == 3
    assert len(select(dataset)) == 6 * 200  # their samples still train


def test_an_ego_without_a_route_is_not_selected(tmp_path):
    dataset = site(tmp_path / "north", [*road(), [(250, 40), (-50, 40), []]], [0, 0, 40])
    selection = select(dataset, needs=Needs.simulation())
    assert len(selection) == 2 and list(selection.undrivable.values()) == ["has no route"]
    with pytest.raises(InputError, match="1 whose ego has no route"):
        select(dataset, ScenarioFilter(scenario_tokens=tuple(selection.undrivable)), Needs.simulation())


def test_the_verdicts_are_stored(tmp_path):
    site(tmp_path / "north", road(), [0, 0, 40])
    first = select(Streets(tmp_path), needs=Needs.simulation())
    again = select(dataset := Streets(tmp_path), needs=Needs.simulation())
    assert again.undrivable == first.undrivable != {} and not {"_kept_log", "_kept_maps"} & set(vars(dataset))


def test_the_maps_beside_each_log_come_before_the_variable(town_root, shared, monkeypatch):
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(shared / "standin/maps"))
    assert NuPlan(town_root).map_index.is_relative_to(town_root)
    both = NuPlan([town_root, shared / "standin"])
    for log in both.logs:
        beside = town_root if log.path.is_relative_to(town_root) else shared / "standin"
        assert both.map_file(log, both.frames(log).map_name).is_relative_to(beside)


def test_nuplan_logs_are_refused_on_another_places_map_or_another_version(town_root, shared, tmp_path):
    with pytest.raises(InputError, match=r"map\.gpkg: .* does not fit the logs"):
        select(NuPlan(town_root, shared / "standin/maps"))
    for path in shutil.copytree(town_root, tmp_path / "town").rglob("*.db"):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE scene SET roadblock_ids = '987654 987655'")
    with pytest.raises(InputError, match="lacks the blocks of their routes"):
        select(NuPlan(tmp_path / "town"))


def test_sound_logs_are_not_refused_even_one_at_a_time(shared):
    datasets = (
        NuPlan(shared / "standin"),
        planner.Waymo(shared / "waymo"),
        planner.Argoverse(shared / "argoverse"),
    )
    for dataset in datasets:
        for log in dataset.logs:
            assert not select(dataset, ScenarioFilter(log_names=(log.name,))).failures
