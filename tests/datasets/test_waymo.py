import gzip
import json
from collections import Counter

import numpy as np
import pytest
import yaml

import planner
from planner import AreaKind, InputError, LightStatus, ObjectKind, Split, StopLineType, Waymo
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.splits import sides_of
from planner.datasets.waymo import _scenario, listing
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LAST_DRIVABLE_KIND
from planner.scoring.lanes import in_area
from planner.scoring.progress import Course
from planner.support.workers import Workers
from planner.trainer import TrainerConfig
from tests.datasets.made_up_waymo import (
    PEDESTRIAN,
    double,
    drive,
    edge,
    framed,
    lane,
    nested,
    number,
    point,
    scenario,
    street,
    track,
    write_drives,
    write_shard,
)
from tests.files import opened

SHARD = "training.tfrecord-00000-of-01000"
TINY = {
    "model_settings": {"width": 8},
    "trainer": TrainerConfig(max_steps=1, batch_size=2, limit_val_batches=1),
}


@pytest.fixture(scope="module")
def real(shared):
    expected = {entry["id"]: entry for entry in json.loads((shared / "waymo/expected.json").read_text())}
    dataset = Waymo(shared / "waymo", egos="all")
    assert sorted(log.name for log in dataset.logs) == sorted(expected)
    return dataset, [(log, expected[log.name]) for log in dataset.logs]


def read_one(tmp_path, record, **options):
    dataset = Waymo(write_shard(tmp_path / SHARD, [record]), **options)
    scene = dataset.read(dataset.logs[0])
    return dataset, scene, dataset.lane_map(dataset.logs[0], scene.map_name)


def is_road(lane_map, *points):
    return in_area(lane_map, np.array(points, float), 0, LAST_DRIVABLE_KIND).tolist()


def test_tracks_are_what_waymos_own_classes_read(real):
    dataset, logs = real
    kinds = {
        "vehicle": ObjectKind.VEHICLE,
        "pedestrian": ObjectKind.PEDESTRIAN,
        "cyclist": ObjectKind.BICYCLE,
    }
    for log, expected in logs:
        recording, scene = dataset.parse_log(log), dataset.read(log)
        objects = recording.objects
        assert (len(recording.time_us), len(objects.track)) == (expected["steps"], expected["valid_states"])
        assert recording.track_ids[0] == str(expected["sdc_track_id"])
        assert len(recording.track_ids) == sum(expected["tracks_by_type"].values())
        types = {str(one.id): one.type for one in _scenario(log).message.tracks}  # some have no valid state
        for code, (name, kind) in enumerate(kinds.items(), 1):
            assert list(types.values()).count(code) == expected["tracks_by_type"][name]
            assert {types[one] for one in recording.track_ids[objects.track[objects.kind == kind]]} <= {code}
        lasting = [ego.motion for ego in recording.egos.values() if len(ego.frames) >= 173]
        moving = sum(np.hypot(*(motion[-1] - motion[0])[:2]) >= 10 for motion in lasting)
        assert moving == expected["long_moving_vehicle_tracks"]
        centers = moved_ahead(scene.ego, scene.vehicle.rear_axle_to_center_m)
        for frame, state in ((0, expected["sdc_first_valid_state"]), (-1, expected["sdc_last_valid_state"])):
            assert scene.time_us[frame] == round(state["timestamp_seconds"] * 1e6)
            np.testing.assert_allclose(
                centers[frame, :2], [state["center_x"], state["center_y"]], rtol=0, atol=1e-9
            )
            assert np.exp(1j * scene.ego[frame, 2]) == pytest.approx(np.exp(1j * state["heading"]))
            assert recording.egos[0].motion[frame, 3:].tolist() == [state["velocity_x"], state["velocity_y"]]
            assert scene.vehicle[:2] == (state["length"], state["width"])
        assert np.abs(objects.heading).max() <= np.pi


def test_maps_and_lights_are_what_waymos_own_classes_read(real):
    dataset, logs = real
    statuses = {"RED": "14", "YELLOW": "258", "GREEN": "36", "UNKNOWN": "07"}
    for log, expected in logs:
        record, lane_map = _scenario(log), dataset.lane_map(log, log.name)
        for kind in ("lane", "road_edge", "crosswalk", "stop_sign"):
            assert len(record.features(kind)) == expected[f"{kind}s"]
        assert sum(len(one.exits) for one in record.features("lane").values()) == expected["successor_links"]
        notes = dict(repair.split(": ") for repair in lane_map.repairs)
        left_out = sum(int(count) for what, count in notes.items() if "lanes" in what and "left out" in what)
        assert len(lane_map.lanes.id) + left_out == expected["lanes"]
        assert (lane_map.areas.kind == AreaKind.CROSSWALK).sum() == expected["crosswalks"]
        shown = Counter(dataset.parse_log(log).lights.status.tolist())
        for name, codes in statuses.items():
            assert shown[LightStatus[name]] == sum(
                expected["signal_states_by_code"].get(code, 0) for code in codes
            )


@pytest.mark.slow
def test_the_real_drivers_score_well_and_every_rule_finishes(shared, tmp_path):
    dataset = Waymo(shared / "waymo/training_20s", egos="all")
    replay, *_ = planner.simulate(dataset, "log_future", tmp_path / "all")
    assert replay.summary["scored"] == 44 and replay.score > 0.85
    assert list(replay.summary["undrivable"].values()) == ["starts off the mapped road"]  # in a car park
    dataset, modes = Waymo(shared / "waymo/training_20s"), ["open_loop", "nonreactive", "reactive"]
    for run in planner.simulate(dataset, ["idm", "pdm_closed"], tmp_path / "rules", modes=modes):
        assert run.summary["scored"] == run.summary["scenarios"] == 7


def test_a_street_has_its_boundaries_limits_route_and_surface(tmp_path):
    driveway = nested(10, *(point(1, (x, y, 0)) for x, y in ((50, -5), (56, -5), (56, -15), (50, -15))))
    _, scene, lane_map = read_one(tmp_path, drive("a", features=[nested(8, number(1, 30), driveway)]))
    first, second = lane_map.lanes.id.argsort()
    np.testing.assert_allclose(lane_map.left_boundary(first)[:, 1], 1.5, atol=0.05)
    np.testing.assert_allclose(lane_map.right_boundary(first)[:, 1], -1.9, atol=0.05)
    np.testing.assert_allclose(lane_map.lanes.speed_limit_mps[[first, second]], [11.176, np.nan])
    assert scene.route(0).tolist() == [1, 2] and scene.goal(0).tolist() == [260, 0, 0]
    assert is_road(lane_map, (30, 4.9), (30, -4.9), (53, -10)) == [True] * 3
    assert is_road(lane_map, (30, 5.1), (30, -5.1), (60, -10)) == [False] * 3


def test_a_median_is_not_road_however_narrow(tmp_path):
    beyond = [edge(13, (-20, 5.4, 0), (260, 5.4, 0)), edge(14, (260, 12, 0), (-20, 12, 0))]
    lane_map = read_one(tmp_path, drive("a", features=beyond))[2]
    for x in np.linspace(0, 200, 57):
        assert is_road(lane_map, (x, 4.9), (x, 5.2), (x, 5.5), (x, 13)) == [True, False, True, False]


def test_odd_lanes_are_mended_and_named(tmp_path):
    lanes = [
        lane(3, (0, 20, 0), (50, 20, 0), exits=[4, 6, 7, 404]),
        lane(4, (50, 20, 0), (50, 20, 0), exits=[5]),
        lane(5, (50, 20, 0), (90, 20, 0)),
        lane(6, (70, 24, 0), (90, 24, 0)),
        lane(7, (50, 20, 0), (90, 18, 0), kind=3),
        lane(8, (0, 30, 0), (9, 30, 0), point(8, (np.nan, 1, 0))),
    ]
    lane_map = read_one(tmp_path, drive("a", features=lanes))[2]
    ids = lane_map.lanes.id
    assert sorted(ids) == [1, 2, 3, 5, 6] and ids[lane_map.successors(ids.tolist().index(3))].tolist() == [5]
    assert len(lane_map.repairs) == 4


def test_lights_and_stop_signs_govern_their_lanes(tmp_path):
    states = [4] * 50 + [0] * 50 + [7] * 50 + [3] * 48
    signals = [
        nested(7, nested(1, number(1, 2), number(2, state), point(3, (100, 0, 0)))) for state in states
    ]
    sign = nested(8, number(1, 40), nested(7, number(1, 1), point(2, (-20, -4, 0))))
    _, scene, lane_map = read_one(tmp_path, drive("a", features=[sign], signals=signals))
    first, second = lane_map.lanes.id.argsort()
    shown = [LightStatus(lane_map.light_status(scene, frame)[second]).name for frame in (0, 60, 110, 160)]
    assert shown == ["RED", "UNKNOWN", "UNKNOWN", "GREEN"]
    assert lane_map.lanes.has_lights[[first, second]].tolist() == [False, True]
    for index, kind, x in ((first, StopLineType.STOP_SIGN, -20), (second, StopLineType.TRAFFIC_LIGHT, 100)):
        (area,) = lane_map.stop_lines(index)
        assert lane_map.areas.stop_line_type[area] == kind
        assert lane_map.areas_near(x, 0, 0, AreaKind.STOP_LINE) == [area]


@pytest.mark.parametrize(("state", "passes"), [(0, True), (4, False)])
def test_reactive_cars_wait_at_red_and_not_at_a_light_that_is_unknown(tmp_path, state, passes):
    signals = [nested(7, nested(1, number(1, 2), number(2, state)))] * 198
    dataset = read_one(tmp_path, drive("a", tracks=[track(5, (30, 0, 0), (8, 0, 0))], signals=signals))[0]
    (run,) = planner.simulate(dataset, "idm", tmp_path / "run", modes="reactive")
    assert (next(iter(run))[0].objects.position[:, 0].max() > 100) == passes


def test_other_vehicles_are_egos_on_request_if_they_drive_for_long_enough(tmp_path):
    others = [
        track(1, (20, 0, 0), (8, 0, 0)),
        track(2, (40, 4, 0), (0.01, 0, 0)),
        track(3, (40, 0, 0), (8, 0, 0), valid=lambda step: step != 100),
        track(4, (0, -4, 0), (1.5, 0, 0), kind=PEDESTRIAN),
    ]
    dataset, scene, _ = read_one(tmp_path, drive("a", tracks=others))
    assert np.diff(scene.objects.offsets)[99:101].tolist() == [4, 3]
    every = Waymo(tmp_path, egos="all")
    for reader, needs, egos in (
        (dataset, Needs(), {0}),
        (every, Needs(), {0, 1, 3}),
        (every, Needs.simulation(), {0, 1}),
    ):
        assert {one.ego for one in select(reader, None, needs)} == egos
    other = every.read(every.logs[0], 1)
    assert set(other.track_ids[other.objects.track]) == {"99", "2", "3", "4"}


@pytest.mark.parametrize(("steps", "frames"), [(198, range(22, 173)), (91, range(22, 91))])
def test_a_scenario_lasts_15_s_or_to_the_end_of_a_short_record(tmp_path, steps, frames):
    dataset = read_one(tmp_path, drive("a", steps=steps))[0]
    assert [one.frames for one in select(dataset, None, Needs.simulation())] == [frames]


def test_a_scenario_without_lanes_among_others_is_cached_and_not_driven(tmp_path):
    records = scenario("a", [track(1, (0, 0, 0), (8, 0, 0))]), drive("b", 20.0), drive("c", 40.0)
    dataset = Waymo(write_shard(tmp_path / SHARD, records))
    built = planner.build_cache(dataset, tmp_path / "cache")
    assert (built.cached, built.empty_lanes) == (3 * 178, 178)
    assert [one.log.name for one in select(dataset, None, Needs.simulation())] == ["b", "c"]


@pytest.mark.parametrize("dropped", [[190], [50, 51, 52, 120]])
def test_dropped_frames_are_interpolated_counted_and_no_samples(tmp_path, dropped):
    def record(steps):
        signals = [nested(7, nested(1, number(1, 2), number(2, 4 if step < 100 else 6))) for step in steps]
        return drive("a", steps=steps, tracks=[track(1, (30, 0, 0), (7, 0, 0), steps)], signals=signals)

    whole = read_one(tmp_path / "whole", record(range(198)))[1]
    dataset, scene, _ = read_one(tmp_path / "gap", record(steps := sorted(set(range(198)) - set(dropped))))
    for ours, theirs in zip(
        *([one.time_us, one.ego, *one.objects, *one.lights] for one in (scene, whole)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-9)
    assert scene.repairs == {"dropped frames interpolated": len(dropped)}
    assert [one.anchor for one in select(dataset)] == steps


def test_smaller_disagreements_within_a_record_are_counted(tmp_path):
    twins = [track(1, (x, 0, 0), (8, 0, 0)) for x in (20, 40)]
    dataset, scene, _ = read_one(tmp_path, drive("a", tracks=twins, signals=[nested(7)] * 197), egos="all")
    assert scene.repairs == {"steps of lights missing or left over": 1, "tracks with another's id renamed": 1}
    assert len(set(select(dataset).tokens())) == 3 * 198


def test_sensor_files_are_left_out_with_one_notice(tmp_path, caplog):
    write_drives(tmp_path / "scenario", 1, steps=30)
    for field in (12, 13):
        write_shard(tmp_path / f"lidar/{field}.tfrecord", [nested(5, b"a") + nested(field, bytes(99))])
    selection = select(Waymo(tmp_path))
    assert len(selection) == 30 and not selection.failures and caplog.text.count("lidar or camera data") == 1
    with pytest.raises(InputError, match="holds lidar or camera data"):
        select(Waymo(tmp_path / "lidar"))


def test_the_first_listing_is_shared_among_the_workers(tmp_path, home, monkeypatch):
    class Counted(Workers):
        def run(self, task, items):
            tasks.extend(items)
            return super().run(task, items)

    tasks, paths = [], [write_drives(tmp_path / "data" / name, 2, steps=30) for name in ("a", "bb", "ccc")]
    monkeypatch.setattr(listing, "_BYTES_WORTH_WORKERS", 1)
    found = Waymo(tmp_path / "data").logs_found_by(Counted(2))
    assert tasks == [[path] for path in paths] and len(found) == 6
    assert Waymo(tmp_path / "data").logs_found_by(Counted(2)) == found and len(tasks) == 3


def crossing(height_m, has_lane=True):
    """A queue that crosses the street at x = 60, so that one of its cars is there when the recording car is."""
    queue = [track(index, (60, -30 - 6 * index, height_m), (0, 6, 0)) for index in range(1, 6)]
    road = [lane(20, (60, -100, height_m), (60, 100, height_m))]
    road += [
        edge(21, (64, -100, height_m), (64, 100, height_m)),
        edge(22, (56, 100, height_m), (56, -100, height_m)),
    ]
    return drive("a", tracks=queue, features=road if has_lane else [])


@pytest.mark.parametrize(("height_m", "has_lane"), [(0, True), (6, True), (-6, True), (6, False)])
def test_roads_that_pass_over_each_other_do_not_collide(tmp_path, height_m, has_lane):
    dataset = read_one(tmp_path, crossing(height_m, has_lane), egos="all" if has_lane else "recording")[0]
    (run,) = planner.simulate(dataset, "log_future", tmp_path / "run")
    assert run.summary["scored"] == (6 if has_lane else 1)
    assert (run.summary["metrics"]["no_ego_at_fault_collisions"] == 1) == bool(height_m)
    assert (run.summary["metrics"]["time_to_collision_within_bound"] == 1) == bool(height_m)


def test_each_ego_has_the_map_of_its_own_level_in_runs_and_caches(tmp_path):
    dataset, below, lane_map = read_one(tmp_path, crossing(6), egos="all")
    above = dataset.read(log := dataset.logs[0], 1)
    bridge = dataset.lane_map(log, above.map_name)
    assert sorted(lane_map.lanes.id) == [1, 2] and 20 in bridge.lanes.id and 1 not in bridge.lanes.id
    assert is_road(lane_map, (60, 20), (60, 0)) == [False, True]
    assert is_road(bridge, (60, 20), (60, 0), (40, 0)) == [True, True, False]
    assert (np.abs(below.objects.position[:, 1]) > 75).all() and np.diff(above.objects.offsets).min() == 4
    (run,) = planner.simulate(dataset, "log_future", tmp_path / "run", modes="reactive")
    assert Counter(20 in rollout.lane_map.lanes.id for rollout, _ in run) == {True: 5, False: 1}
    planner.build_cache(dataset, tmp_path / "cache")
    cache = planner.Cache(tmp_path / "cache")
    (row,) = cache.contents.find("a", 1, np.array([50]))
    np.testing.assert_allclose(
        cache[row]["lane_position"], cache.features.build(above, bridge, 50)["lane_position"]
    )


def test_a_steep_street_is_one_level(tmp_path):
    uphill = [lane(20, (60, 0, 0), (60, 100, 25))]
    record = drive("a", tracks=[track(1, (60, 90, 22.5), (0, -4, -1))], features=uphill)
    _, scene, lane_map = read_one(tmp_path, record)
    assert 20 in lane_map.lanes.id and len(scene.objects.track) == 198


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: flipped(framed(data), 500), "record 1 fails its checksum"),
        (lambda data: flipped(framed(data), 1), "record 1 has a damaged length"),
        (lambda data: framed(data)[:-900], "record 1 fails its checksum"),
        (lambda data: framed(b"\xff" * 40), "record 1 is no Scenario"),
        (lambda data: framed(data + number(6, 7)), "scenario b: names track 7 of 1"),
        (lambda data: framed(data + double(1, 5.0)), "scenario b: its timestamps"),
        (
            lambda data: framed(data + double(1, 3.0)),
            "scenario b: its track 99 has 30 states for 31 timestamps",
        ),
        (
            lambda data: framed(data + track(1, (9, 0, 0), (1, 0, 0), 29)),
            "scenario b: its track 1 has 29 states",
        ),
        (lambda data: framed(data + nested(2, nested(3, b"\x11\x00"))), "scenario b: not a Scenario message"),
    ],
)
def test_a_bad_record_costs_only_itself(tmp_path, damage, cause):
    a, b, c = (drive(name, 20.0 * index, 30) for index, name in enumerate("abc"))
    (tmp_path / SHARD).write_bytes(framed(a) + damage(b) + framed(c))
    selection = select(Waymo(tmp_path))
    assert {one.log.name for one in selection} == {"a", "c"}
    (reason,) = selection.failures.values()
    assert reason.startswith(f"{tmp_path / SHARD}: {cause}")


@pytest.mark.parametrize(
    ("saved", "cause"),
    [(lambda data: b"", "empty"), (gzip.compress, "compressed"), (lambda data: data[:-9], "cut short")],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, saved, cause):
    (tmp_path / SHARD).write_bytes(saved(framed(drive("a", steps=30))))
    with pytest.raises(InputError, match=f"{SHARD}: .*{cause}"):
        select(Waymo(tmp_path))


def test_tf_example_files_are_named_as_such(shared, caplog):
    with pytest.raises(InputError, match=r"motion_data_one_example\.tfrecord holds tf\.Example"):
        select(Waymo(shared / "waymo/tf_example"))
    assert len(Waymo(shared / "waymo").logs) == 11 and "tf.Example" in caplog.text


def test_an_indexed_shard_is_not_parsed_again_until_it_changes(tmp_path, home):
    path = write_drives(tmp_path / "data", 3, steps=30)
    tokens = [one.token for one in select(Waymo(path))]
    with opened(path.name) as names:
        assert [one.token for one in select(Waymo(path))] == tokens
    assert not names
    write_drives(tmp_path / "data", 2, steps=30)
    assert len(select(Waymo(path))) == 60


def test_folders_and_file_names_give_the_sides(tmp_path):
    places = {"training_20s/a": "train", "validation_interactive/a": "val", "b/testing": "test", "c/a": None}
    for index, place in enumerate(places):
        write_shard(tmp_path / f"{place}.tfrecord-00000-of-00001", [drive(place, 20.0 * index, 30)])
    assert Waymo(tmp_path).layout == places


def test_a_repeated_scenario_counts_once_and_another_of_its_id_fails(tmp_path):
    write_shard(tmp_path / "training" / SHARD, [drive("a", steps=30)])
    write_shard(tmp_path / "validation/a.tfrecord", [drive("a", steps=30) + number(4, 99)])
    assert Waymo(tmp_path).layout == {"a": "val"}
    write_shard(tmp_path / "validation/a.tfrecord", [drive("a", 20.0, 30)])
    selection = select(Waymo(tmp_path))
    assert len(selection) == 30 and "has the id of another drive" in str(selection.failures)


def test_a_scenario_that_was_cached_from_its_repeat_is_cached_again(tmp_path):
    write_shard(tmp_path / "data/validation/a.tfrecord", [drive("a", steps=30) + number(4, 99)])
    write_shard(tmp_path / "data/validation_interactive/a.tfrecord", [drive("a", steps=30)])
    for root in ("data/validation_interactive", "data"):
        assert planner.build_cache(Waymo(tmp_path / root), tmp_path / "cache").built == 10


def test_a_map_without_heights_keeps_its_lanes(tmp_path):
    tracks = [track(1, (60, -40, 26), (0, 6, 0)), track(2, (0, 0, 20), (8, 0, 0))]
    _, scene, lane_map = read_one(tmp_path, scenario("a", tracks, street()))
    assert len(lane_map.lanes.id) == 2 and (np.abs(scene.objects.position[:, 1]) > 5).all()


@pytest.mark.parametrize(
    ("map_m", "rise_m", "tracks_m"), [(0.2, 0, 65), (60, 5, 0), (30, 1, 34.5), (0.2, 0.1, -40)]
)
def test_a_map_at_another_height_than_its_tracks_keeps_its_lanes(tmp_path, map_m, rise_m, tracks_m):
    lanes = [lane(1, (-20, 0, map_m), (260, 0, map_m + rise_m))]
    tracks = [track(n, (30 * n, 0, tracks_m), (8, 0, 0)) for n in (1, 0)]
    _, scene, lane_map = read_one(tmp_path, scenario("a", tracks, lanes))
    assert scene.route(0).tolist() == [1] and len(scene.objects.track) == 198
    assert lane_map.repairs == ("heights that do not fit the tracks ignored: 1",)


def test_progress_on_real_drives_is_about_the_distance_driven(shared):
    dataset = Waymo(shared / "waymo", egos="all")
    for episode in planner.load_episodes(dataset, split="all"):
        centers = moved_ahead(episode.expert.states, episode.scene.vehicle.rear_axle_to_center_m)
        driven_m = np.hypot(*np.diff(centers[:, :2], axis=0).T).sum()
        progress_m = Course.of(episode.lane_map, centers).steps_m(centers).sum()
        assert progress_m == pytest.approx(driven_m, rel=0.05, abs=2)


def test_a_run_says_which_scenarios_are_shorter(tmp_path):
    dataset = Waymo(write_shard(tmp_path / SHARD, [drive("a"), drive("b", 20.0, 91)]))
    (run,) = planner.simulate(dataset, "log_future", tmp_path / "run")
    assert ["ends early" in notes for notes in run.scores["notes"].to_pylist()] == [False, True]


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    """Ten drives of 20 s, and two windows of each that do not overlap. The maps of drive 0's differ from its own."""
    root, newer = tmp_path_factory.mktemp("windows"), [edge(50, (0, -90, 0), (9, -90, 0))]
    write_shard(root / "training_20s" / SHARD, [drive(f"{d}-whole", 20.0 * d) for d in range(10)])
    cuts = [(d, first) for first in (0, 100) for d in range(10)]
    records = [
        drive(f"{d}-{first}", 20.0 * d, 91, first, features=newer * (d == 0) * (1 + first))
        for d, first in cuts
    ]
    write_shard(root / "training" / SHARD, records)
    return root


@pytest.mark.parametrize("seed", range(5))
def test_windows_of_one_drive_are_on_one_side(windows, seed):
    dataset, sides = Waymo(windows), {}
    for name in ("train", "val"):
        sides[name] = {one.log.name[0] for one in select(dataset, split=Split(name, seed=seed))}
    assert sides["val"] and sides["train"] | sides["val"] == set("0123456789")
    assert not sides["train"] & sides["val"]


def test_a_held_out_window_takes_its_drive_along_and_a_splitter_may_not_part_them(windows, tmp_path):
    write_shard(tmp_path / "validation/a.tfrecord", [drive("3-50", 60.0, 91, 50)])
    dataset = Waymo([windows, tmp_path / "validation"])
    sides = sides_of(dataset.layout, Split(), groups=dataset.groups)
    assert {name for name in dataset.layout if sides[name].name == "val"} == {
        "3-whole",
        "3-0",
        "3-50",
        "3-100",
    }
    (splitter := tmp_path / "splitter.yaml").write_text(
        yaml.dump({"log_splits": {"train": ["1-0"], "val": ["1-100"]}})
    )
    with pytest.raises(InputError, match="1-0 is listed for training and 1-100 for evaluation"):
        select(dataset, split=Split("val", splitter))


@pytest.mark.slow
def test_a_model_is_not_scored_on_the_drives_that_its_windows_were_cut_from(windows, tmp_path):
    few = planner.ScenarioFilter(limit_total_scenarios=100, log_names=[f"{d}-0" for d in range(1, 10)])
    result = planner.train(
        tmp_path / "cache",
        tmp_path / "train",
        dataset=Waymo(windows / "training"),
        scenario_filter=few,
        **TINY,
    )
    ml = {"ml": lambda: planner.MLPlanner(result.checkpoint)}
    (run,) = planner.simulate(Waymo(windows / "training_20s"), ml, tmp_path / "run")
    scored = {name[0] for name in run.scores["log_name"].to_pylist()}
    assert (
        scored == set("0123456789") - {name[0] for name in result.train_logs} and len(result.train_logs) > 4
    )


def test_a_learnt_window_is_known_though_its_group_has_another_name_by_now(windows):
    recorded = {"0-0", Waymo(windows / "training").groups["0-0"]}
    for learnt in (recorded, {"0-0"}):
        assert "0" not in {one.log.name[0] for one in select(Waymo(windows), learnt=learnt)}


def test_windows_of_a_single_drive_cannot_be_split(windows, tmp_path):
    only = planner.ScenarioFilter(log_names=("1-0", "1-100"))
    with pytest.raises(InputError, match="all overlap"):
        planner.train(
            tmp_path / "cache", tmp_path / "train", dataset=Waymo(windows), scenario_filter=only, **TINY
        )


@pytest.mark.slow
def test_real_scenarios_go_through_every_command(shared, cli):
    data = "data=waymo", f"data.root={shared / 'waymo'}", "workers=2"
    assert cli("cache", *data, "scenario_filter.limit_total_scenarios=200")[0] == 0
    assert (
        cli("train", "model.width=8", "trainer.max_steps=2", "trainer.batch_size=2", "output_dir=train")[0]
        == 0
    )
    ml = "planner=ml", "planner.checkpoint=train/checkpoints/last.pt"
    status, printed = cli("simulate", *data, *ml, "mode=open_loop,reactive", "output_dir=run")
    assert status == 0 and "covers 2 of 2" in printed
    for command in (("rescore", "run"), ("report", "run"), ("inspect", shared / "waymo")):
        assert cli(*command)[0] == 0
    env = planner.DrivingEnv(Waymo(shared / "waymo", egos="all"), num_envs=4, mode="reactive")
    env.reset(seed=0)
    assert np.isfinite(env.step(np.zeros(env.action_space.shape, np.float32))[1]).all()


@pytest.mark.parametrize(
    "read",
    [
        lambda dataset, folder, **keys: planner.load_episodes(dataset, **keys),
        lambda dataset, folder, **keys: planner.DrivingEnv(dataset, 1, **keys),
        lambda dataset, folder, **keys: planner.simulate(dataset, "log_future", folder, **keys),
        lambda dataset, folder, **keys: planner.build_cache(dataset, folder, **keys),
    ],
    ids=["load_episodes", "DrivingEnv", "simulate", "build_cache"],
)
def test_a_log_is_not_parsed_again_for_each_of_its_egos(shared, tmp_path, read):
    dataset = Waymo(shared / "waymo/training_20s", egos="all")
    wanted = planner.ScenarioFilter(limit_total_scenarios=30)
    read(dataset, tmp_path / "first", scenario_filter=wanted, split="all")
    _scenario.cache_clear()
    read(dataset, tmp_path / "second", scenario_filter=wanted, split="all")
    assert 0 < _scenario.cache_info().misses <= len(dataset.logs)
