import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import planner
from planner import AreaKind, InputError, Lane, LightStatus, ObjectKind, Recording, build_lane_map
from planner.datasets.selection.select import Needs, select
from planner.support.plugins import load
from tests.datasets.made_up_sites import READER, write_site

Sites = load(READER, "data")
ROAD = build_lane_map("road", [Lane(1, [(-50, 0), (300, 0)], has_lights=True)])


def rows(time_s=None, **changes):
    """Car 7 drives east at 10 m/s."""
    time_s = np.arange(60) / 10 if time_s is None else time_s
    position = np.column_stack([10 * (time_s - time_s[0]), np.zeros(len(time_s))])
    same = {
        "track": [7] * len(time_s),
        "kind": ObjectKind.VEHICLE,
        "size": (4, 2),
        "heading": np.zeros(len(time_s)),
    }
    return {"time_s": time_s, "position": position, **same} | changes


@pytest.fixture
def sites(tmp_path, home):
    return write_site(tmp_path / "sites/north").parent


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.sampled_from([2, 5, 10, 12.5, 25, 30, 100]), st.sampled_from([0, 0.03, 1.7e9]), st.integers(0, 9))
def test_rows_at_any_rate_and_in_any_order_give_the_same_drive(rate_hz, start_s, seed):
    random = np.random.default_rng(seed)
    count = int(6 * rate_hz) + 1
    given_rows = rows(start_s + (np.arange(count) + random.uniform(-0.02, 0.02, count)) / rate_hz)
    order = random.permutation(count)
    shuffled = given_rows | {key: given_rows[key][order] for key in ("time_s", "position")}
    scene = Recording.from_rows(**shuffled).scene("log", ROAD)
    assert len(scene) in (60, 61) and set(np.diff(scene.time_us)) == {100_000}
    centers = scene.ego[:60, 0] + scene.vehicle.rear_axle_to_center_m
    np.testing.assert_allclose(centers, np.arange(60), atol=1e-4)
    np.testing.assert_allclose(scene.ego[:60, 3], 10, atol=1e-3)
    assert scene.route(0).tolist() == [1]


def test_each_track_has_its_own_rate():
    car, other = rows(np.arange(300) / 50), rows(0.03 + np.arange(30) / 5)
    both = {key: np.concatenate([car[key], other[key]]) for key in ("time_s", "position", "heading")}
    recording = Recording.from_rows(**car | both | {"track": [0] * 300 + [1] * 30}, recording_car=0)
    objects = recording.scene("log", ROAD).objects
    assert np.diff(objects.offsets).tolist() == [0] + [1] * 58 + [0]
    np.testing.assert_allclose(objects.velocity[:, 0], 10)


def two_cars(rates_hz, phase_s, changed_after_s=np.inf, **more):
    """Both weave, and a third comes into view at 3 s. Rows after a time can be moved."""
    times = [np.arange(0, 8, 1 / rates_hz[0]), phase_s + np.arange(0, 8, 1 / rates_hz[1])]
    times.append(times[1][times[1] >= 3])
    time_s, track = np.concatenate(times), np.repeat([0, 1, 2], list(map(len, times)))
    position = np.column_stack([10 * time_s + 20 * track, np.sin(time_s) + (time_s > changed_after_s)])
    return Recording.from_rows(**rows(time_s, track=track, position=position), recording_car=0, **more)


@pytest.mark.parametrize(
    ("rates_hz", "phase_s", "least"),
    [
        ((1, 1), 0, 7),
        ((2, 2), 0, 15),
        ((3, 3), 0, 23),
        ((50, 2), 0.03, 16),
        ((2, 2), 0.25, 15),
        ((2, 10), 0, 15),
    ],
)
def test_a_frame_that_can_be_a_sample_knows_nothing_of_later_rows(rates_hz, phase_s, least):
    recording = two_cars(rates_hz, phase_s)
    ego, scene = recording.egos[0], recording.scene("log", ROAD)
    assert ego.is_logged.sum() >= least
    for frame in np.flatnonzero(ego.is_logged)[np.flatnonzero(ego.is_logged) > 0]:
        changed = two_cars(rates_hz, phase_s, scene.time_us[frame] / 1e6 + 0.0501).scene("log", ROAD)
        past, other = scene.take(np.arange(frame + 1)), changed.take(np.arange(frame + 1))
        if rates_hz[1] == 10:  # the first velocity of a track at 10 Hz is that of its first step
            past, other = (
                replace(one, objects=one.objects.where(one.objects.track != 2)) for one in (past, other)
            )
        np.testing.assert_equal([past.ego, *past.objects], [other.ego, *other.objects])


class TwiceASecond(Sites):
    def parse_log(self, log):
        return Recording.from_rows(**rows(np.arange(41) / 2), map_name=log.path.parent.name)


def test_samples_and_simulations_start_at_real_rows(sites):
    assert {one.anchor for one in select(TwiceASecond(sites))} == set(range(5, 201, 5))
    assert {one.anchor for one in select(TwiceASecond(sites), needs=Needs.simulation())} == {25}


@pytest.mark.parametrize("rate_hz", [2, 5, 10, 25])
@pytest.mark.parametrize("flipped_s", [(3.1, 9), (0, 0.9), (0, 4.9), (2, 2.6)])
def test_a_heading_that_flips_is_turned_back(rate_hz, flipped_s):
    time_s = np.arange(6 * rate_hz + 1) / rate_hz
    heading = np.pi * ((time_s >= flipped_s[0]) & (time_s < flipped_s[1]))
    driving = Recording.from_rows(**rows(time_s, heading=heading))
    assert np.cos(driving.objects.heading).min() > 0.999
    assert driving.repairs == {"boxes with a flipped heading turned back": np.count_nonzero(heading)}
    parked = rows(time_s, heading=heading, position=np.zeros((len(time_s), 2)))
    assert np.ptp(np.cos(Recording.from_rows(**parked).objects.heading)) < 1e-9
    assert not Recording.from_rows(**parked | {"kind": ObjectKind.PEDESTRIAN}).repairs


def test_a_track_that_is_logged_back_to_front_is_turned_unless_most_are():
    def three_cars(*headings):
        time_s = np.tile(np.arange(60) / 10, 3)
        return Recording.from_rows(
            **rows(time_s, track=np.repeat([1, 2, 3], 60), heading=np.repeat(headings, 60))
        )

    assert np.cos(three_cars(0, np.pi, 0).objects.heading).min() > 0.999
    with pytest.raises(InputError, match="does not point the way"):
        three_cars(np.pi, np.pi, 0)


def test_a_car_that_reverses_is_left_as_it_is():
    time_s, speed_mps = np.tile(np.arange(200) / 10, 3), np.repeat([8, -0.6, 8], 200)
    position = np.column_stack([speed_mps * time_s, np.zeros(600)])
    assert not Recording.from_rows(**rows(time_s, track=np.repeat([1, 2, 3], 200), position=position)).repairs


@pytest.mark.parametrize("speed_mps", [0, 5, 15, 30])
def test_a_route_runs_straight_on_to_the_maps_end_however_far_the_driver_went(speed_mps):
    lanes = [Lane(n, [(50 * n - 10, 0), (50 * n + 40, 0)], successors=[100 + n, n + 1]) for n in range(6)]
    lanes += [Lane(100 + n, [(50 * n + 40, 0), (50 * n + 46, 0), (50 * n + 50, 30)]) for n in range(6)]
    lanes += [Lane(6, [(290, 0), (300, 0)], left=7), Lane(7, [(290, 4), (300, 4)], successors=[8])]
    lanes += [
        Lane(8, [(300, 4), (350, 4)], successors=[9]),
        Lane(9, [(350, 4), (355, 8), (350, 12), (0, 12)]),
    ]
    drive = rows(position=np.column_stack([speed_mps * np.arange(60) / 10, np.zeros(60)]))
    scene = Recording.from_rows(**drive, recording_car=7).scene("log", build_lane_map("forks", lanes))
    assert scene.route(0).tolist() == [0, 1, 2, 3, 4, 5, 6, 8] and scene.goal(0).tolist() == [350, 4, 0]


def test_the_two_lanes_of_a_narrow_street_are_no_junction():
    lanes = [Lane(1, [(0, 0), (90, 0)]), Lane(2, [(90, 2.5), (0, 2.5)])]
    assert not build_lane_map("narrow", lanes).lanes.is_connector.any()


def test_a_light_keeps_a_large_id_and_one_without_a_lane_is_noted():
    lights = [0, 0], [2**60 + 1, 1], [LightStatus.RED] * 2
    scene = Recording.from_rows(**rows(), lights=lights).scene("log", ROAD)
    assert set(scene.lights.lane_id.tolist()) == {1, 2**60 + 1}
    assert scene.repairs == {"lights of lanes that the map lacks": 1}


def test_an_oncoming_neighbour_and_swapped_boundaries_are_mended():
    swapped = {"left_boundary": [(0, -1), (50, -1)], "right_boundary": [(0, 1), (50, 1)]}
    lane_map = build_lane_map(
        "m", [Lane(1, [(0, 0), (50, 0)], left=2, **swapped), Lane(2, [(50, 4), (0, 4)])]
    )
    assert len(lane_map.blocks.id) == len(lane_map.repairs) == 2 and lane_map.left_boundary(0)[0, 1] == 1


class Limited(Sites):
    def map_file(self, log, name):
        return [log.path.with_name("lanes.csv"), log.path.with_name("limit.txt")]

    def parse_map(self, log, name):
        return build_lane_map(
            name, [Lane(1, [(0, 0), (99, 0)], speed_limit_mps=float(self.map_file(log, name)[1].read_text()))]
        )


def test_a_change_to_any_file_of_a_map_is_noticed(sites, tmp_path):
    for limit in (10, 5):
        (sites / "north/limit.txt").write_text(str(limit))
        dataset = Limited(sites)
        assert planner.build_cache(dataset, tmp_path / "cache").built == 3 * 2 * 180
        assert dataset.lane_map(dataset.logs[0], "north").lanes.speed_limit_mps[0] == limit


def test_a_gap_is_not_bridged_and_a_heading_turns_the_short_way():
    time_s = np.delete(np.arange(50) / 5, [40, 41])
    west = rows(time_s, heading=np.pi * (-1) ** np.arange(48) * 0.999)
    recording = Recording.from_rows(**west | {"position": -west["position"]})
    assert np.flatnonzero(np.diff(recording.objects.offsets) == 0).tolist() == [79, 80, 81, 82, 83]
    assert np.cos(recording.objects.heading).max() < -0.99 and len(recording.egos[0].frames) == 79


def test_the_recording_car_is_ego_0_though_it_stands():
    both = {
        key: np.concatenate([value, value]) for key, value in rows().items() if key not in ("kind", "size")
    }
    both["track"][60:], both["position"][60:] = 9, (100, 0)
    for car in (9, "9", 9.0):
        recording = Recording.from_rows(**rows() | both, recording_car=car)
        assert [ego.name for ego in recording.egos.values()] == ["9", "7"]
    assert [ego.name for ego in Recording.from_rows(**rows() | both).egos.values()] == ["7"]


def test_a_light_holds_until_its_next_change():
    lights = [3.0, 1.0], [1, 1], [LightStatus.GREEN, LightStatus.RED]
    scene = Recording.from_rows(**rows(), lights=lights).scene("log", ROAD)
    shown = [LightStatus(ROAD.light_status(scene, frame)[0]).name for frame in (9, 10, 29, 30, 59)]
    assert shown == ["UNKNOWN", "RED", "RED", "GREEN", "GREEN"]
    assert len(Recording.from_rows(**rows(), lights=([], [], [])).scene("log", ROAD).lights.status) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time_s": np.arange(60) * 100.0}, "`time_s` must be seconds"),
        ({"time_s": 1.7e15 + np.arange(60) * 1e5}, "`time_s` must be seconds"),
        ({"heading": np.full(60, 90.0)}, "radians, anticlockwise"),
        ({"velocity": np.tile([36.0, 0], (60, 1))}, "metres a second"),
        ({"position": np.zeros((2, 60))}, r"`position` must have the shape \[60, 2\]"),
        ({"position": np.full((60, 2), np.nan)}, "no row has a finite"),
        ({"kind": ["car"] * 60}, "`kind` must be numbers"),
        ({"kind": 12}, "members of ObjectKind"),
        ({"size": (2, 4)}, "length first"),
        ({"time_s": np.float32(1.7e9) + np.arange(60, dtype=np.float32) / 10}, "float32"),
        ({"track": [1, 2] * 30, "position": np.linspace((48.1, 11.5), (48.101, 11.501), 60)}, "latitude"),
        ({"lights": ([9000.0], [1], [LightStatus.RED])}, "the lights' times"),
        ({"track": []}, "`track` must have an id"),
        ({"recording_car": "AV"}, "'AV', is not among the tracks 7"),
    ],
)
def test_rows_that_would_give_wrong_numbers_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        Recording.from_rows(**rows() | change)


def test_blocks_junctions_and_boundaries_are_derived_from_polylines():
    lanes = [
        Lane(1, [(0, 0), (50, 0)], left=2, successors=[3], width_m=3),
        Lane(2, [(0, 3), (50, 3)], right=1, width_m=3),
        Lane(3, [(50, 0), (70, 0)], successors=[404]),
        Lane(4, [(60, -10), (60, 10)]),
    ]
    lane_map = build_lane_map("m", lanes, [(AreaKind.CAR_PARK, [(0, -2), (9, -2), (9, -9)])])
    assert lane_map.lanes.block.tolist() == [0, 0, 1, 2] and lane_map.lanes.is_connector.tolist() == [
        0,
        0,
        1,
        1,
    ]
    assert set(lane_map.left_boundary(0)[:, 1]) == {1.5} and len(lane_map.centerline(0)) == 51
    assert lane_map.areas_near(8, -3, 0, AreaKind.CAR_PARK) and lane_map.intersection(2) is not None
    assert lane_map.repairs == ("lane 3 links to lane 404, which is not in the map",)


@pytest.mark.parametrize(
    ("lanes", "message"),
    [
        ([Lane("a", [(0, 0), (1, 0)])], "whole number, not 'a'"),
        ([Lane(1, [(0, 0), (1, 0)], successors="12")], "a list of ids"),
        ([Lane(1.5, [(0, 0), (1, 0)])], "whole number"),
        ([Lane(1, [(0, 0), (0, 0)])], "lane 1: its centerline"),
        ([Lane(1, [(0, 0), (np.nan, 0)])], "lane 1: its centerline"),
        ([Lane(1, [(0, 0), (9, 0)], left_boundary=[(9, 2), (0, 2)])], "lane 1: its left_boundary"),
        ([Lane(1, [(0, 0), (1, 0)])] * 2, "several lanes have the id 1"),
        ([Lane(1, [(0, 0), (1, 0)], stop_lines=[0])], "stop_lines"),
    ],
)
def test_a_bad_lane_is_refused(lanes, message):
    with pytest.raises(InputError, match=message):
        build_lane_map("m", lanes)


@pytest.mark.slow
def test_the_example_goes_through_cache_train_and_simulate(sites, cli):
    write_site(sites / "south", y=500.0)
    data = f"data={READER}", f"data.root={sites}", "workers=2"
    assert cli("cache", *data)[0] == 0 and len(list(Path("cache").glob("map-*"))) == 2
    assert (
        cli(
            "train", "model.width=8", "trainer.max_steps=2", "trainer.limit_val_batches=1", "output_dir=train"
        )[0]
        == 0
    )
    planners = "planner=log_future,ml", "planner.checkpoint=train/checkpoints/last.pt"
    status, printed = cli("simulate", *data, *planners, "output_dir=run")
    assert status == 0, printed
    replay, held_out = (
        planner.Run.open("run/log_future/nonreactive"),
        json.loads(Path("train/summary.json").read_text())["val_logs"],
    )
    assert replay.score == pytest.approx(1, abs=0.01) and sorted(
        replay.scores["log_name"].to_pylist()
    ) == sorted(held_out * 2)


def test_a_file_that_the_reader_fails_on_is_named_and_costs_only_itself(sites):
    (path := sites / "north/drive_north_1.csv").write_text(path.read_text().replace("walker", "horse"))
    selection = select(Sites(sites))
    assert selection.failures == {path.stem: f"{path}: KeyError: 'horse'"} and len(selection) == 800


class Slowed(Sites):
    def __init__(self, root, factor=1.0):
        super().__init__(root)
        self._factor = factor

    def parse_log(self, log):
        given = rows(np.arange(60) / 10 * self._factor)
        given["position"][:, 1] = int(log.name[-1]) / 100  # or they would be copies
        return Recording.from_rows(**given, map_name=log.path.parent.name)


def test_nothing_is_reused_under_other_settings_or_after_the_map_changes(sites, tmp_path):
    assert [len(select(Slowed(sites, factor))) for factor in (1, 2)] == [3 * 60, 3 * 59]
    assert pickle.loads(pickle.dumps(Slowed(sites, 2)))._factor == 2
    planner.build_cache(Slowed(sites), tmp_path / "cache")
    assert planner.build_cache(Slowed(root=sites, factor=1.0), tmp_path / "cache").built == 0
    with pytest.raises(InputError, match="other settings"):
        planner.build_cache(Slowed(sites, 2), tmp_path / "cache")
    (path := sites / "north/lanes.csv").write_text(path.read_text().replace(",50", ",90"))
    dataset = Slowed(sites)
    assert planner.build_cache(dataset, tmp_path / "cache").built == 120
    assert dataset.lane_map(dataset.logs[0], "north").lanes.speed_limit_mps[0] == 25


def test_two_maps_of_one_name_are_refused(sites, tmp_path):
    other = write_site(sites / "more/north", 1, y=500.0)
    (other / "drive_north_0.csv").rename(other / "drive_x.csv")
    for use in (planner.build_cache, lambda dataset, path: planner.simulate(dataset, "idm", path)):
        with pytest.raises(InputError, match="different maps, and both are called north"):
            use(Sites(sites), tmp_path / "out")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("class Mine: pass", "subclass of planner.TrackDataset"),
        (
            "class Mine(Sites):\n def find_logs(self): return [Log('a', self.roots[0], group=0)]",
            "must be text",
        ),
        ("class Mine(TrackDataset): pass", "must define `parse_log`"),
        ("class Mine(Sites):\n def __init__(self, root): pass", "must call super"),
        ("class Mine(Sites):\n def __init__(self, root, scale): pass", "Give it as data.NAME="),
        ("class Mine(Sites):\n def parse_log(self, log): pass", "must return a Recording, not a NoneType"),
        (
            "class Mine(Sites):\n def find_logs(self): return super().find_logs() * 1 + super().find_logs()",
            "both give",
        ),
        ("class Mine(TrackDataset):\n pattern, parse_log = Sites.pattern, Sites.parse_log", "data.maps=none"),
    ],
)
def test_a_mistake_in_a_reader_is_explained(sites, cli, body, message):
    name = f"mine_{abs(hash(body))}.py"
    Path(name).write_text(f"from planner import Log, TrackDataset\nfrom own_logs import Sites\n{body}\n")
    status, printed = cli("cache", f"data={name}:Mine", f"data.root={sites}", "workers=1")
    assert status == 2 and message in " ".join(printed.split())
