"""`data=generated`: worlds that are made as they are read."""

import json
from itertools import combinations

import numpy as np
import pytest

from planner import (
    Generated,
    InputError,
    LightStatus,
    ObjectKind,
    Run,
    ScenarioFilter,
    load_episodes,
    score_rollout,
)
from planner.datasets.fit import drive_fault, start_fault
from planner.datasets.generated.sites import SITES
from planner.datasets.generated.timetable import TICK_S
from planner.datasets.generated.traffic import populate
from planner.datasets.selection.select import Needs, select
from planner.planners.log_future import LogFuturePlanner
from planner.scene.boxes import box_at, boxes_touch
from planner.scoring.rules import RED_LIGHT, STOP_SIGN
from tests.simulation.worlds import run_episodes


@pytest.fixture(scope="module")
def episodes():
    return load_episodes(Generated(), ScenarioFilter(num_scenarios_per_type=7), split="all")


def test_a_world_follows_from_its_seed_and_number_alone():
    few, many, other = Generated(worlds=3), Generated(worlds=30), Generated(seed=1, worlds=3)
    many.read(many.logs[7])
    scene, same, another = (dataset.read(dataset.logs[2]) for dataset in (few, many, other))
    np.testing.assert_array_equal(scene.ego, same.ego)
    np.testing.assert_array_equal(scene.objects.position, same.objects.position)
    assert scene.log_name != another.log_name and not np.array_equal(scene.ego, another.ego)
    assert few.layout.items() <= many.layout.items() and set(many.layout.values()) == {"train", "val", "test"}


def test_the_scenarios_of_one_file_keep_their_order_when_the_index_is_read_back():
    fresh, stored = (
        [one.log.name for one in select(Generated(7, 400), None, Needs.simulation())] for _ in range(2)
    )
    assert fresh == stored == sorted(fresh)


def test_every_world_has_one_scenario_that_fits_its_map(episodes):
    assert len({one.scenario.log for one in episodes}) == len(episodes) == 7 * len(SITES)
    for one in episodes:
        assert one.steps == 150 and not one.lane_map.repairs
        assert not start_fault(one.lane_map, one.scene, one.start)
        # A car that overtakes may be in the oncoming lane for most of its log.
        assert not drive_fault(one.lane_map, one.scene, True) or one.scenario.type.endswith("street")


def test_the_worlds_have_every_kind_of_site_user_and_blemish(episodes):
    assert {one.scenario.type for one in episodes} == set(SITES)
    objects = [one.scene.objects for one in episodes]
    kinds = ObjectKind.VEHICLE, ObjectKind.PEDESTRIAN, ObjectKind.BICYCLE, ObjectKind.TRAFFIC_CONE
    assert set(np.concatenate([one.kind for one in objects])) == {*kinds, ObjectKind.GENERIC_OBJECT}
    assert max(one.size[:, 0].max(initial=0) for one in objects) > 10
    assert set(np.concatenate([one.scene.lights.status for one in episodes])) == set(LightStatus)
    assert {np.isnan(one.lane_map.lanes.speed_limit_mps).all() for one in episodes} == {True, False}
    assert {np.ptp(one.size[one.track == 0, 0]) > 0 for one in objects if len(one.track)} == {True, False}


def test_the_logged_driver_is_worth_imitating(episodes):
    scores = [score_rollout(rollout) for rollout in run_episodes(episodes, LogFuturePlanner)]
    assert np.mean([one.score for one in scores]) > 0.88
    for rule in (RED_LIGHT, STOP_SIGN):
        assert {one.metrics[rule].score for one in scores} == {None, 1.0}


@pytest.mark.parametrize("site", SITES)
def test_no_driver_meets_another_road_user(site):
    rng, pairs = np.random.default_rng(0), 0
    for traffic in filter(None, (populate(SITES[site].lay_out(rng), rng) for _ in range(3))):
        for tick in range(0, len(traffic.movers[0].arcs_m), round(1 / TICK_S)):
            boxes = []
            for body, trip, arcs_m in traffic.movers:
                if not np.isnan(arcs_m[tick]):
                    center, way = trip.centers[round(arcs_m[tick])], trip.direction[round(arcs_m[tick])]
                    boxes.append((body.kind, box_at(center.real, center.imag, np.angle(way), *body[1:])))
            for (kind, box), (other_kind, other) in combinations(boxes, 2):
                assert kind == other_kind == ObjectKind.PEDESTRIAN or not boxes_touch(box, other)
                pairs += 1
    assert pairs > 1000


@pytest.mark.parametrize("settings", [{"seed": -1}, {"worlds": 0}, {"worlds": 10**9}], ids=str)
def test_bad_settings_name_their_key(settings):
    with pytest.raises(InputError, match=f"data.{next(iter(settings))}"):
        Generated(**settings)


@pytest.mark.slow
def test_every_command_takes_it_without_a_root(cli, tmp_path):
    data = "data=generated", "data.worlds=10"
    model = "model.width=16", "trainer.max_steps=2", "trainer.batch_size=8", "workers=1"
    assert cli("inspect", *data)[0] == 0
    status, printed = cli("train", *data, *model, "output_dir=trained")
    assert status == 0, printed
    driver = "planner=ml", "planner.checkpoint=trained/checkpoints/last.pt"
    status, printed = cli("simulate", *data, *driver, "workers=2", "output_dir=driven")
    assert status == 0, printed
    assert set(Run.open("driven").scores["log_name"].to_pylist()) <= {"world-0-00008", "world-0-00009"}
    assert cli("report", "driven", "output_dir=report")[0] == 0
    assert json.loads((tmp_path / "driven/summary.json").read_text())["scored"]
    assert "data.root" in cli("inspect", *data, "data.root=somewhere")[1]


def test_a_crosswalk_may_lie_on_a_one_way_street_that_has_no_light():
    dataset = Generated(1000, 4312)
    assert len(dataset.read(dataset.logs[-1]).lights.status)
