import pickle
import re

import numpy as np
import pytest

from planner.datasets.interaction import Interaction
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.splits import Split
from planner.datasets.tracked_ego import ego_states
from planner.evaluation.simulate import simulate
from planner.scene.frames import moved_ahead
from planner.scene.lane_map import LAST_DRIVABLE_KIND, AreaKind, StopLineType
from planner.scene.scene import ObjectKind
from planner.scoring.lanes import in_area
from planner.support.errors import InputError
from tests.datasets.recordings import LEFT, ONCOMING, ONWARD, RIGHT, SITE, SLIP, VEHICLE_HEADER, car_rows
from tests.scene.sides import assert_left_is_left

TRACKS, MAP = f"recorded_trackfiles/{SITE}/vehicle_tracks_000.csv", f"maps/{SITE}.osm"


def edit(path, change):
    path.write_bytes(change(path.read_text()).encode())


def read(root, ego=0):
    dataset = Interaction(root)
    return dataset.read(dataset.logs[0], ego)


def map_of(root):
    dataset = Interaction(root)
    return dataset.parse_map(dataset.logs[0], SITE)


def test_lanelets_become_a_lane_graph(interaction_root):
    lane_map = map_of(interaction_root)
    lanes = lane_map.lanes
    right, left, oncoming, onward, slip = map(lanes.id.tolist().index, (RIGHT, LEFT, ONCOMING, ONWARD, SLIP))
    ends = {right: [(0, 2), (100, 2)], oncoming: [(100, 10), (0, 10)], onward: [(100, 2), (200, 2)]}
    for lane, expected in ends.items():
        np.testing.assert_allclose(lane_map.centerline(lane)[[0, -1]], expected, atol=1e-6)
    assert set(lane_map.successors(right)) == {onward, slip}
    assert (lanes.left[right], lanes.right[left], lanes.left[left]) == (left, right, -1)
    assert lanes.block[right] == lanes.block[left] != lanes.block[oncoming]
    assert set(np.flatnonzero(lanes.is_connector)) == {onward, slip}
    np.testing.assert_allclose(lanes.speed_limit_mps, 11.176)
    assert lane_map.areas.kind[lanes.stop_lines.row(right)].tolist() == [AreaKind.STOP_LINE]
    assert lanes.stop_lines.owners().tolist() == [right]
    assert lane_map.repairs == ()


def test_borders_become_boundaries_in_driving_direction(interaction_root):
    lane_map = map_of(interaction_root)
    for key, (left, right) in {
        RIGHT: ([(0, 4), (100, 4)], [(0, 0), (100, 0)]),
        ONCOMING: ([(100, 8), (0, 8)], [(100, 12), (0, 12)]),
    }.items():
        lane = lane_map.lanes.id.tolist().index(key)
        np.testing.assert_allclose(
            [lane_map.left_boundary(lane), lane_map.right_boundary(lane)], [left, right], atol=1e-6
        )
    assert_left_is_left(lane_map)


@pytest.mark.parametrize(
    ("rule", "sign", "expected"),
    [
        ("right_of_way", "usR1-2", StopLineType.YIELD),
        ("right_of_way", "usR1-1", StopLineType.STOP_SIGN),
        ("all_way_stop", "", StopLineType.STOP_SIGN),
        ("traffic_light", "", StopLineType.TRAFFIC_LIGHT),
        ("other", "", StopLineType.UNKNOWN),
    ],
)
def test_a_stop_line_has_the_type_of_its_rule(interaction_root, rule, sign, expected):
    way = f'<way id="50"><tag k="subtype" v="{sign}"/></way></osm>'
    refers = f'v="{rule}"/><member ref="50" role="refers"/>'
    edit(
        interaction_root / MAP, lambda text: text.replace('v="right_of_way"/>', refers).replace("</osm>", way)
    )
    areas = map_of(interaction_root).areas
    assert areas.stop_line_type[areas.id == 9].tolist() == [expected]


def test_walkways_are_areas_and_not_drivable(interaction_root):
    tags = '<tag k="type" v="multipolygon"/><tag k="subtype" v="walkway"/>'
    drawn = (
        f'<relation id="300"><member ref="5" role="outer"/><member ref="8" role="outer"/>{tags}</relation>'
    )
    added = f'{drawn}<relation id="301">{tags}</relation></osm>'
    walkway = '<tag k="subtype" v="walkway"/>'
    edit(interaction_root / MAP, lambda text: with_subtype(text, ONWARD, walkway).replace("</osm>", added))
    lane_map = map_of(interaction_root)
    assert lane_map.areas.id[lane_map.areas_near(150, 2, 5, AreaKind.WALKWAY)].tolist() == [ONWARD, 300]
    assert not in_area(lane_map, np.array([[150.0, 2]]), 0, LAST_DRIVABLE_KIND).any()
    assert lane_map.repairs == ("walkway 301 has no outline and was skipped",)


def test_the_road_reaches_its_kerb_and_no_further(interaction_root):
    lane_map = map_of(interaction_root)
    points = np.array([(51.0, 5), (20, -2.5), (-5, 2), (20, -3.5), (20, 13), (-15, 2)])
    assert in_area(lane_map, points, 0, LAST_DRIVABLE_KIND).tolist() == [True] * 3 + [False] * 3
    assert in_area(lane_map, points, AreaKind.CROSSWALK, AreaKind.CROSSWALK).tolist() == [True] + [False] * 5


@pytest.mark.parametrize("lost", [r'<way id="4">.*', r'<node id="1006".*'])
def test_a_lanelet_without_a_border_is_skipped_and_named(interaction_root, lost):
    edit(interaction_root / MAP, lambda text: re.sub(lost, "", text))
    lane_map = map_of(interaction_root)
    assert lane_map.repairs == (f"lanelet {ONCOMING} lacks a border and was skipped",)
    assert set(lane_map.lanes.id) == {RIGHT, LEFT, ONWARD, SLIP}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text[:900],
        lambda _: "",
        lambda _: "<svg/>",
        lambda _: '<!DOCTYPE a [<!ENTITY b "c">]><a/>',
    ],
)
def test_a_foreign_map_is_refused_by_name(interaction_root, change):
    edit(interaction_root / MAP, change)
    with pytest.raises(InputError, match=f"{SITE}.osm: .*not a Lanelet2 map"):
        map_of(interaction_root)


def test_lanelets_that_cross_themselves_still_load(interaction_root):
    def tangled(text):
        parts = re.split(r'(?<=<nd ref=")(\d+)', text)
        parts[13], parts[19] = "1010", "1002"
        return "".join(parts)

    edit(interaction_root / MAP, tangled)
    assert len(map_of(interaction_root).lanes.id) == 5


def test_damaged_maps_load_or_are_refused(interaction_root):
    rng, text, loaded = np.random.default_rng(0), (interaction_root / MAP).read_text(), 0
    values = [match.span(1) for match in re.finditer(r'"([^"]*)"', text)][1:]
    others = [text[start:stop] for start, stop in values] + ["", "nan", "1e400", "9" * 30, "0.5"] * 5
    for _ in range(60):
        damaged = text
        for start, stop in sorted(rng.permutation(values)[:2].tolist(), reverse=True):
            damaged = damaged[:start] + rng.choice(others) + damaged[stop:]
        (interaction_root / MAP).write_text(damaged)
        try:
            assert np.isfinite(map_of(interaction_root).lanes.centerlines.xy).all()
            loaded += 1
        except InputError:
            pass
    assert 0 < loaded < 60


def test_an_ego_has_its_own_size_and_sees_the_others(interaction_root):
    scene = read(interaction_root, ego=1)
    assert scene.vehicle == pytest.approx((5.0, 2.0, 1.3, 3.0))
    np.testing.assert_allclose(moved_ahead(scene.ego[0], 1.3), (5, 6, 0))
    np.testing.assert_allclose(scene.ego[10, 3:], (8, 0, 0, 0))
    np.testing.assert_allclose(scene.goal(0), (140, -18, np.arctan2(-20, 40)))  # where the slip road ends
    now = scene.objects.take(np.array([0]))
    assert (scene.time_us[0], scene.track_ids[now.track].tolist()) == (4_100_000, ["1", "P1"])
    assert now.kind.tolist() == [ObjectKind.VEHICLE, ObjectKind.PEDESTRIAN]
    np.testing.assert_allclose(now.position, [(45, 2), (51, -4)])
    assert now.heading[1] == pytest.approx(np.pi / 2)  # it has stopped, and still faces north


@pytest.mark.parametrize(
    ("waypoints", "route"),
    [
        ([(5, 2), (195, 2)], [RIGHT, ONWARD]),
        ([(5, 6), (30, 6), (60, 2), (100, 2), (130, -13)], [RIGHT, SLIP]),
        ([(5, 2), (60, 2)], [RIGHT, ONWARD]),
        ([(5, 6), (30, 6), (40, 9), (50, 9), (60, 6), (90, 6)], [RIGHT, ONWARD]),
        ([(20, 6), (70, 6), (72, 8), (70, 10), (20, 10)], [RIGHT, ONCOMING]),
        ([(5, 80), (95, 80)], []),
    ],
)
def test_the_route_is_the_blocks_that_were_driven(interaction_root, waypoints, route):
    (interaction_root / TRACKS).write_text("\n".join([VEHICLE_HEADER, *car_rows(1, waypoints, 10)]))
    assert read(interaction_root).route(0).tolist() == route


def test_the_goal_tells_neither_where_nor_in_which_lane_the_drive_ends(interaction_root):
    rows = [
        car_rows(n, [(5, y), (x, y)], 10) for n, (x, y) in enumerate([(50, 2), (90, 2), (70, 6), (70, 80)])
    ]
    (interaction_root / TRACKS).write_text("\n".join([VEHICLE_HEADER, *np.concatenate(rows)]))
    *goals, off_the_map = (read(interaction_root, ego).goal(0) for ego in range(4))
    np.testing.assert_allclose(goals, [(200, 2, 0)] * 3, atol=1e-6)
    assert np.isnan(off_the_map).all()


def with_subtype(text, lanelet, tags):
    return re.sub(rf'(<relation id="{lanelet}">.*)<tag k="subtype" v="road"/>', rf"\1{tags}", text)


@pytest.mark.parametrize(
    ("subtype", "kept", "note"),
    [
        ("main_road", True, "taken as a road"),
        ("stairs", False, "left out"),
        ("bicycle_lane", False, "left out"),
    ],
)
def test_a_lanelet_of_another_subtype_is_named(interaction_root, subtype, kept, note):
    edit(interaction_root / MAP, lambda text: with_subtype(text, ONWARD, f'<tag k="subtype" v="{subtype}"/>'))
    lane_map = map_of(interaction_root)
    assert (ONWARD in lane_map.lanes.id) == kept
    (named,) = lane_map.repairs
    assert re.match(f"lanelet {ONWARD} .*{subtype}.*{note}", named)


def test_a_drive_over_a_lanelet_of_unknown_subtype_scores_as_on_a_road(interaction_root, tmp_path):
    (clean,) = simulate(Interaction(interaction_root), ["log_future"], tmp_path / "clean")
    edit(interaction_root / MAP, lambda text: with_subtype(text, ONWARD, '<tag k="subtype" v="main_road"/>'))
    (run,) = simulate(Interaction(interaction_root), ["log_future"], tmp_path / "run")
    assert run.score == clean.score > 0.9
    assert "main_road" in str(run.summary["map_repairs"])


def test_a_two_way_lanelet_is_driven_both_ways(interaction_root):
    edit(interaction_root / MAP, lambda text: with_subtype(text, ONWARD, '<tag k="one_way" v="no"/>'))
    (interaction_root / TRACKS).write_text(
        "\n".join([VEHICLE_HEADER, *car_rows(1, [(195, 2), (145, 2)], 10)])
    )
    goal = read(interaction_root).goal(0)
    np.testing.assert_allclose([*goal[:2], np.cos(goal[2])], (100, 2, -1), atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("25mph", "brisk", "unreadable speed limit 'brisk'"),
        ('id="201"', 'id="299"', "names rule 201, which is not in the map"),
        ("right_of_way", "traffic_light", "relation 202, a 'traffic_light regulatory_element', was left out"),
        ('<way id="9"', '<way action="delete" id="9"', "stop line 9"),
        ('<way id="12"', '<way action="delete" id="12"', "1 pedestrian markings"),
    ],
)
def test_what_else_a_map_loses_is_named(interaction_root, old, new, note):
    edit(interaction_root / MAP, lambda text: text.replace(old, new))
    assert note in map_of(interaction_root).repairs[0]


def test_a_georeferenced_map_is_refused_for_its_place(interaction_root):
    edit(interaction_root / MAP, lambda text: re.sub(r'lat="-?0', 'lat="48', text))
    with pytest.raises(InputError, match=r"Site.osm: its nodes are at latitude 48\..*origin"):
        map_of(interaction_root)


def test_ego_states_do_not_depend_on_the_future():
    track = np.random.default_rng(0).normal(size=(50, 5))
    np.testing.assert_array_equal(ego_states(track, 1.2)[:20], ego_states(track[:20], 1.2))


def test_samples_and_simulations_are_selected_by_ego(interaction_root):
    dataset = Interaction(interaction_root)
    assert [(log.name, log.split) for log in dataset.logs] == [
        (f"{SITE}_000", "train"),
        (f"{SITE}_001", "val"),
    ]
    samples = select(dataset, needs=Needs(2.0, 8.0))
    assert len(samples) == len(set(samples.tokens())) == 2 * (190 + 162 - 2 * 20)
    assert {"near_pedestrian", "high_magnitude_speed", "medium_magnitude_speed"} == {s.type for s in samples}
    for history_s in (2.2, 0.5):
        (only,) = select(dataset, needs=Needs.simulation(history_s), split=Split("val"))
        assert (only.log.name, only.ego, only.frames) == (f"{SITE}_001", 0, range(22, 173))
    (named,) = select(dataset, ScenarioFilter(scenario_tokens=samples[10].token), Needs.simulation())
    assert named.frames[0] == 30
    assert len(select(dataset, ScenarioFilter(timestamp_threshold_s=99.0), split=Split("val"))) == 2


def test_turns_stops_and_starts_are_tagged(interaction_root):
    rows = car_rows(1, [(0, 0), (60, 0), (60, 60), (120, 60)], 10)
    rows += [f"1,{frame},0,car,119,60,0,0,0,4,2" for frame in range(181, 240)]
    rows += car_rows(1, [(119, 60), (130, 60)], 5, first_frame=240)
    (interaction_root / TRACKS).write_text("\n".join([VEHICLE_HEADER, *rows]))
    dataset = Interaction(interaction_root, maps="none")
    scenarios = select(dataset, split=Split("train"))
    assert [scenarios[frame].type for frame in (5, 40, 100, 160, 190, 230)] == [
        "high_magnitude_speed",
        "starting_left_turn",
        "starting_right_turn",
        "stopping",
        "stationary",
        "starting_from_standstill",
    ]


def test_the_logged_drive_and_idm_score_well(interaction_root, tmp_path):
    for run in simulate(Interaction(interaction_root), ["log_future", "idm"], tmp_path / "runs"):
        assert run.summary["scored"] == 2
        assert run.score > 0.9


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "Tracks of Tuesday\n\n" + text.upper().replace(",", "\t").replace("\n", "\n \n"),
        lambda text: re.sub(r"(?m)^\d+", r"\g<0>.0", text),
        lambda text: text.replace(",", ", ") + ",,,,,,,,,,\n",
        lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
        lambda text: "\n".join([VEHICLE_HEADER, *text.split()[:0:-1], text.split()[5]]),
    ],
)
def test_tracks_are_read_however_they_were_saved(interaction_root, change):
    clean = read(interaction_root)
    edit(interaction_root / TRACKS, change)
    scene = read(interaction_root)
    assert scene.track_ids.tolist() == clean.track_ids.tolist()
    np.testing.assert_equal(
        [scene.ego, scene.time_us, *scene.objects], [clean.ego, clean.time_us, *clean.objects]
    )


def test_an_ego_keeps_the_longest_stretch_between_bad_rows(interaction_root):
    edit(interaction_root / TRACKS, lambda text: text.replace("1,50,5000,car,54.000", "1,50,5000,car,nan"))
    scene = read(interaction_root)
    assert len(scene) == 140
    assert scene.repairs == {
        "boxes without a finite pose or size dropped": 1,
        "frames cut off by a gap in the ego's track": 49,  # those before the bad row, which is the 50th
    }


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-20], "truncated or damaged"),
        (lambda _: "", "no column `track_id`"),
        (lambda _: VEHICLE_HEADER, "holds no vehicle"),
        (lambda text: text.replace("psi_rad", "yaw"), "column `psi_rad`"),
        (lambda text: text.replace("1,50,", "1,5000000000,"), "limit"),
    ],
)
def test_a_bad_recording_is_named_and_the_other_is_selected(interaction_root, change, cause):
    edit(interaction_root / TRACKS, change)
    selection = select(Interaction(interaction_root))
    assert {scenario.log.name for scenario in selection} == {f"{SITE}_001"}
    assert re.search(f"vehicle_tracks_000.csv: .*{cause}", selection.failures[f"{SITE}_000"])


def test_recordings_of_short_tracks_leave_nothing_to_do(interaction_root):
    edit(interaction_root / TRACKS, lambda text: "\n".join(text.split()[:20]))
    with pytest.raises(InputError, match="long enough"):
        select(Interaction(interaction_root / TRACKS))


@pytest.mark.parametrize("root", ["..", "recorded_trackfiles", f"recorded_trackfiles/{SITE}", TRACKS])
def test_maps_and_the_validation_list_are_found_from_any_level(interaction_root, root):
    dataset = Interaction(interaction_root / root)
    assert dataset.logs[0].split == "train"
    assert len(dataset.read(dataset.logs[0]).route(0)) == 2


def test_a_changed_map_or_pedestrian_file_is_noticed(interaction_root):
    digests = set()
    for name in (MAP, TRACKS.replace("vehicle", "pedestrian"), MAP):
        edit(interaction_root / name, lambda text: text + "\n")
        digests.add(select(Interaction(interaction_root)).drives[0].entry.digest)
    assert len(digests) == 3


def test_it_works_without_maps_and_in_a_worker(interaction_root):
    dataset = Interaction(interaction_root, maps="none")
    scene = pickle.loads(pickle.dumps(dataset)).read(dataset.logs[0])
    assert (len(scene), len(scene.route(0))) == (190, 0)
