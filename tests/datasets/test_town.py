"""The town is judged by its files, read with sqlite3 and shapely alone."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import asdict, replace
from itertools import pairwise

import numpy as np
import pyproj
import pytest
import shapely

from planner import NuPlan, ScenarioFilter, simulate
from planner.datasets.town import TownConfig, generate_log, generate_map, generate_town
from planner.support.errors import InputError

CONFIG = TownConfig(seed=3, logs=8, vehicle_density=1.5)
TINY = TownConfig(logs=2, duration_s=12, grid_size=2)
EGO_LENGTH, EGO_WIDTH, AXLE_TO_CENTER = 5.176, 2.297, 1.461


def query(path, sql):
    """Columns by name."""
    with closing(sqlite3.connect(path)) as database:
        cursor = database.execute(sql)
        rows = cursor.fetchall()
    columns = {name: [row[k] for row in rows] for k, (name, *_) in enumerate(cursor.description)}
    return {
        name: np.array(c, object if c and isinstance(c[0], bytes) else None) for name, c in columns.items()
    }


def layer(root, name):
    (path,) = root.glob("maps/*/*/map.gpkg")
    (crs,) = query(path, "SELECT value FROM meta WHERE key = 'projectedCoordSystem'")["value"]
    project = pyproj.Transformer.from_crs(4326, str(crs), always_xy=True).transform
    rows = query(path, f"SELECT * FROM {name}")
    shapes = shapely.from_wkb(np.array([blob[8:] for blob in rows["geom"]], object))
    return rows | {"geom": shapely.transform(shapes, project, interleaved=False)}


def logs(root):
    return sorted(root.glob("logs/*.db"))


def ego_of(log):
    ego = query(
        log,
        "SELECT f.timestamp, x, y, qw, qz, vx, acceleration_x, acceleration_y FROM lidar_pc f "
        "JOIN ego_pose p ON p.token = ego_pose_token ORDER BY f.timestamp",
    )
    yaw = np.unwrap(2 * np.arctan2(ego["qz"], ego["qw"]))
    axle = ego["x"] + 1j * ego["y"]
    center = axle + AXLE_TO_CENTER * np.exp(1j * yaw)
    time = (ego["timestamp"] - ego["timestamp"][0]) / 1e6
    box = boxes(center, yaw, EGO_LENGTH, EGO_WIDTH)
    return ego | {"time": time, "axle": axle, "yaw": yaw, "center": points(center), "box": box}


def points(z):
    return shapely.points(z.real, z.imag)


def boxes(center, yaw, length, width):
    signs = ((1, 1), (-1, 1), (-1, -1), (1, -1))
    corners = np.stack([center + (a * length + 1j * b * width) / 2 * np.exp(1j * yaw) for a, b in signs], -1)
    return shapely.polygons(np.stack([corners.real, corners.imag], -1))


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    root = tmp_path_factory.mktemp("town")
    generate_town(root, CONFIG)
    return root


def test_files_depend_on_the_seed_and_not_on_the_order_of_work(tmp_path):
    generate_town(tmp_path / "whole", TINY)
    generate_log(tmp_path / "parts", TINY, 1)
    generate_map(tmp_path / "parts", TINY)
    generate_log(tmp_path / "parts", TINY, 0)
    generate_town(tmp_path / "other", replace(TINY, seed=1))
    assert contents(tmp_path / "whole") == contents(tmp_path / "parts")
    assert not np.allclose(*(ego_of(logs(tmp_path / name)[0])["vx"] for name in ("whole", "other")))


def test_a_town_can_grow_but_never_replaces_other_data(tmp_path):
    generate_town(tmp_path, TINY)
    generate_town(tmp_path, replace(TINY, logs=3))
    assert len(logs(tmp_path)) == 3
    with pytest.raises(InputError, match="did not make"):
        generate_town(tmp_path, replace(TINY, seed=1))
    (tmp_path / "town.json").unlink()  # now it looks like a real dataset
    before = contents(tmp_path)
    with pytest.raises(InputError, match="did not make"):
        generate_town(tmp_path, TINY)
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_the_expert_scores_as_real_ones_do(town, tmp_path):
    some = ScenarioFilter(limit_total_scenarios=40)
    (run,) = simulate(NuPlan(town), "log_future", tmp_path, scenario_filter=some, split="all")
    assert run.score > 0.95 and min(run.scores["no_ego_at_fault_collisions"].to_pylist()) == 1


def test_the_town_of_an_earlier_release_is_not_written_over(tmp_path):
    generate_map(tmp_path, TINY)
    settings = {key: value for key, value in asdict(TINY).items() if key != "logs"}
    (tmp_path / "town.json").write_text(json.dumps(settings))
    with pytest.raises(InputError, match="in this release"):
        generate_town(tmp_path, TINY)


def test_no_vehicle_appears_or_vanishes_in_sight(town):
    for log in logs(town):
        ego = ego_of(log)
        ends = query(
            log,
            "SELECT timestamp, x, y FROM lidar_box b JOIN lidar_pc f ON f.token = lidar_pc_token "
            "JOIN track t ON t.token = track_token JOIN category c ON c.token = category_token "
            "WHERE name = 'vehicle' AND (b.next_token IS NULL OR b.prev_token IS NULL)",
        )
        frame = np.searchsorted(ego["timestamp"], ends["timestamp"])
        within = (frame > 0) & (frame < len(ego["time"]) - 1)
        assert np.abs(ends["x"] + 1j * ends["y"] - ego["axle"][frame])[within].min() > 55


@pytest.mark.parametrize("setting", [{"grid_size": 1}, {"duration_s": 5}, {"vehicle_density": float("nan")}])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        TownConfig(**setting)


def test_a_deserted_town_has_an_expert_and_no_objects(tmp_path):
    generate_town(tmp_path, replace(TINY, vehicle_density=0, pedestrian_density=0, parked_density=0))
    for log in logs(tmp_path):
        assert len(query(log, "SELECT x FROM lidar_box")["x"]) == 0
        assert ego_of(log)["vx"].max() > 3


@pytest.mark.parametrize("spacing", [0.25, 1.0])
def test_centrelines_have_the_asked_spacing(tmp_path, spacing):
    generate_map(tmp_path, replace(TINY, vertex_spacing_m=spacing))
    for line in layer(tmp_path, "baseline_paths")["geom"]:
        steps = np.hypot(*np.diff(shapely.get_coordinates(line), axis=0).T)
        assert steps == pytest.approx(spacing, rel=0.12)


@pytest.mark.slow
def test_connectors_join_lanes_end_to_start_across_a_stop_line(town):
    paths, connectors, stops = (
        layer(town, name) for name in ("baseline_paths", "lane_connectors", "stop_polygons")
    )
    lanes = {fid: line for fid, line in zip(paths["lane_fid"], paths["geom"], strict=True) if fid}
    stop_lines = dict(zip(map(str, stops["fid"]), stops["geom"], strict=True))
    for key, lane_end, connector_end in (("exit_lane_fid", -1, 0), ("entry_lane_fid", 0, -1)):
        ends = shapely.get_point([lanes[fid] for fid in connectors[key]], lane_end)
        assert shapely.distance(ends, shapely.get_point(connectors["geom"], connector_end)).max() < 1e-6
    assert set(connectors["exit_lane_fid"]) == set(lanes)
    crossed = [stop_lines[fid] for fid in connectors["traffic_light_stop_line_fids"]]
    assert shapely.intersects(crossed, connectors["geom"]).all()


def test_lanes_are_valid_polygons_that_do_not_overlap(town):
    lanes = layer(town, "lanes_polygons")["geom"]
    assert shapely.is_valid(lanes).all()
    assert shapely.is_valid(layer(town, "gen_lane_connectors_scaled_width_polygons")["geom"]).all()
    assert shapely.union_all(lanes).area == pytest.approx(shapely.area(lanes).sum(), abs=1e-3)


def test_logs_have_the_columns_and_indexes_of_real_ones(town, shared):
    columns = "SELECT t.name || '.' || c.name AS item FROM sqlite_master t, pragma_table_info(t.name) c"
    indexes = "SELECT t.tbl_name || '.' || c.name AS item FROM sqlite_master t, pragma_index_info(t.name) c"
    real = next((shared / "nuplan-real").rglob("*.db"))
    for sql in (columns, indexes):
        assert sorted(query(logs(town)[0], sql)["item"]) == sorted(query(real, sql)["item"])


def test_frames_come_at_20_hz_with_jitter_and_most_survive_trimming(town):
    frames = query(
        logs(town)[0], "SELECT timestamp, name FROM lidar_pc JOIN scene s ON s.token = scene_token ORDER BY 1"
    )
    steps = np.diff(frames["timestamp"])
    assert steps == pytest.approx(50_000, abs=500) and steps.std() > 0
    assert np.isin(frames["name"], np.unique(frames["name"])[2:-2]).mean() > 0.85


def test_the_expert_moves_like_a_bicycle_and_comfortably(town):
    for ego in map(ego_of, logs(town)):
        velocity = np.gradient(ego["axle"], ego["time"]) * np.exp(-1j * ego["yaw"])
        assert np.abs(velocity - ego["vx"])[1:-1].max() < 0.1
        assert ego["acceleration_x"].min() > -4.05 and ego["acceleration_x"].max() < 2.4
        assert np.abs(ego["acceleration_y"]).max() < 4.89
        assert np.abs(np.gradient(ego["yaw"], ego["time"])).max() < 0.95
        assert np.abs(np.diff(ego["axle"])).sum() > 100


def test_the_expert_keeps_to_the_road_and_its_limits(town):
    lanes = layer(town, "lanes_polygons")
    road = shapely.union_all([*layer(town, "road_segments")["geom"], *layer(town, "intersections")["geom"]])
    for ego in map(ego_of, logs(town)):
        assert road.buffer(0.01).contains(ego["box"]).all()
        frame, lane = shapely.STRtree(lanes["geom"]).query(ego["center"], "within")
        assert (ego["vx"][frame] <= lanes["speed_limit_mps"][lane]).all()


def test_the_expert_waits_at_red_and_enters_junctions_on_green_or_yellow(town):
    connectors, seen = layer(town, "lane_connectors"), Counter()
    starts = shapely.get_point(connectors["geom"], 0)
    for log in logs(town):
        ego = ego_of(log)
        lights = query(
            log,
            "SELECT timestamp, lane_connector_id, status FROM traffic_light_status "
            "JOIN lidar_pc f ON f.token = lidar_pc_token",
        )
        status = {(time, fid): color for time, fid, color in zip(*lights.values(), strict=True)}
        bumper = points(ego["axle"] + 4.049 * np.exp(1j * ego["yaw"]))
        for frame, k in shapely.STRtree(starts).query(bumper, "dwithin", distance=2.0).T:
            to_line = (starts[k].x + 1j * starts[k].y - ego["axle"][frame]) * np.exp(-1j * ego["yaw"][frame])
            color = status[ego["timestamp"][frame], connectors["fid"][k]]
            if abs(to_line.real - 4.049) < 0.55:
                seen["crossing", color] += 1
            elif ego["vx"][frame] < 0.1:
                seen["waiting", color] += 1
    assert not seen["crossing", "red"]
    assert seen["crossing", "green"] and seen["waiting", "red"]


@pytest.mark.slow
def test_nothing_touches_a_vehicle(town):
    kinds = set()
    for log in logs(town):
        ego = ego_of(log)
        rows = query(
            log,
            "SELECT timestamp, x, y, yaw, b.length, b.width, name FROM lidar_box b "
            "JOIN lidar_pc f ON f.token = lidar_pc_token JOIN track t ON t.token = track_token "
            "JOIN category c ON c.token = category_token",
        )
        kinds |= set(rows["name"])
        shapes = boxes(rows["x"] + 1j * rows["y"], rows["yaw"], rows["length"], rows["width"])
        for time, ego_box in zip(ego["timestamp"][::4], ego["box"][::4], strict=True):
            now = rows["timestamp"] == time
            everything, wheeled = (
                [ego_box, *shapes[now]],
                [ego_box, *shapes[now & (rows["name"] != "pedestrian")]],
            )
            touching = shapely.STRtree(everything).query(wheeled, "intersects")
            assert touching.shape[1] == len(wheeled)  # each touches only itself
    assert kinds == {"vehicle", "bicycle", "pedestrian", "traffic_cone"}


def test_routes_are_unbroken_and_lead_the_expert_to_its_goal(town):
    roads, turns = layer(town, "lane_groups_polygons"), layer(town, "lane_group_connectors")
    shapes = dict(zip([*roads["fid"], *turns["fid"]], [*roads["geom"], *turns["geom"]], strict=True))
    links = {*zip(turns["from_lane_group_fid"], turns["fid"], strict=True)}
    links |= {*zip(turns["fid"], turns["to_lane_group_fid"], strict=True)}
    for log in logs(town):
        ego = ego_of(log)
        scenes = query(
            log,
            "SELECT roadblock_ids, min(f.timestamp), goal.timestamp FROM scene s JOIN lidar_pc f "
            "ON s.token = scene_token JOIN ego_pose goal ON goal.token = goal_ego_pose_token GROUP BY name",
        )
        assert len(scenes["roadblock_ids"]) == 7
        for text, start, end in zip(*scenes.values(), strict=True):
            route = [int(fid) for fid in text.split(" ")]
            assert set(pairwise(route)) <= links
            driven = ego["center"][(ego["timestamp"] >= start) & (ego["timestamp"] <= end)]
            assert shapely.union_all([shapes[fid] for fid in route]).buffer(0.05).contains(driven).all()


def test_tags_are_varied_and_true(town):
    frames, turned = Counter(), {"starting_left_turn": 1, "starting_right_turn": -1}
    centrelines = shapely.union_all(layer(town, "baseline_paths")["geom"])
    for log in logs(town):
        ego = ego_of(log)
        tags = query(
            log, "SELECT type, timestamp FROM scenario_tag JOIN lidar_pc f ON f.token = lidar_pc_token"
        )
        frame = np.searchsorted(ego["timestamp"], tags["timestamp"])
        frames.update(tags["type"])
        assert len(set(frame)) < len(ego["time"])
        assert (ego["vx"][frame[np.char.startswith(tags["type"], "stationary")]] < 0.2).all()
        if len(changing := frame[tags["type"] == "changing_lane"]):
            assert shapely.distance(centrelines, ego["center"][changing]).max() > 1
        for name, sign in turned.items():
            early = frame[(tags["type"] == name) & (frame < len(ego["time"]) - 100)]
            assert (sign * (ego["yaw"][early + 100] - ego["yaw"][early]) > 0.2).all()
    assert {*turned, "changing_lane", "following_lane_with_lead", "stationary_in_traffic"} <= set(frames)
