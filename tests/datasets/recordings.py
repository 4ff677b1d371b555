"""Small files in the datasets' formats, written from scratch."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj

SITE = "Test_Site"
VEHICLE_HEADER = "track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy,psi_rad,length,width"

# Two lanes east, of which the right one forks at x = 100 into a slip road, and one lane west.
WAYS = {
    1: [(0, 0), (100, 0)],
    2: [(100, 4), (0, 4)],
    3: [(0, 8), (100, 8)],
    4: [(100, 12), (0, 12)],
    5: [(200, 0), (100, 0)],
    6: [(200, 4), (100, 4)],
    7: [(100, 4), (140, -16)],
    8: [(100, 0), (140, -20)],
    9: [(95, 0), (95, 4)],
    10: [(0, -3), (90, -3)],
    11: [(50, 0), (50, 12)],
    12: [(53, 12), (53, 0)],
}
WAY_TYPES = {9: "stop_line", 10: "curbstone", 11: "pedestrian_marking", 12: "pedestrian_marking"}
RIGHT, LEFT, ONCOMING, ONWARD, SLIP = 101, 102, 103, 104, 105
BORDERS = {RIGHT: (2, 1), LEFT: (3, 2), ONCOMING: (3, 4), ONWARD: (6, 5), SLIP: (7, 8)}


def osm_text():
    utm = pyproj.Proj(proj="utm", zone=31, ellps="WGS84")
    nodes = {xy: 1000 + n for n, xy in enumerate(dict.fromkeys(xy for way in WAYS.values() for xy in way))}
    lines = ['<?xml version="1.0"?>', "<osm>"]
    for xy, node in nodes.items():
        lon, lat = utm(*np.add(xy, utm(0, 0)), inverse=True)
        lines.append(f'<node id="{node}" lat="{lat:.14f}" lon="{lon:.14f}"/>')
    for way, points in WAYS.items():
        members = "".join(f'<nd ref="{nodes[xy]}"/>' for xy in points)
        lines.append(f'<way id="{way}">{members}<tag k="type" v="{WAY_TYPES.get(way, "virtual")}"/></way>')

    def relation(key, members, **tags):
        parts = [f'<member ref="{ref}" role="{role}"/>' for role, ref in members.items()]
        parts += [f'<tag k="{name}" v="{value}"/>' for name, value in tags.items()]
        lines.append(f'<relation id="{key}">{"".join(parts)}</relation>')

    for key, (left, right) in BORDERS.items():
        relation(
            key, {"left": left, "right": right, "regulatory_element": 201}, type="lanelet", subtype="road"
        )
    relation(201, {}, type="regulatory_element", subtype="speed_limit", sign_type="25mph")
    relation(202, {"ref_line": 9, "yield": RIGHT}, type="regulatory_element", subtype="right_of_way")
    return "\n".join([*lines, "</osm>"])


def car_rows(track, waypoints, speed, first_frame=1, size="4.0,1.8"):
    """A car that drives through some points at a steady speed."""
    points = np.array(waypoints, float)
    arc = np.append(0, np.cumsum(np.hypot(*np.diff(points, axis=0).T)))
    xy = np.column_stack([np.interp(np.arange(0, arc[-1], speed / 10), arc, column) for column in points.T])
    velocity = np.gradient(xy, axis=0) * 10
    return [
        f"{track},{frame},{frame * 100},car,{x:.3f},{y:.3f},{vx:.3f},{vy:.3f},{np.arctan2(vy, vx):.3f},{size}"
        for frame, (x, y, vx, vy) in enumerate(np.hstack([xy, velocity]), first_frame)
    ]


def write_interaction(root):
    """Two recordings, the second for validation. Car 1 keeps its lane, and 2 changes lane and turns off."""
    folder = root / "recorded_trackfiles" / SITE
    folder.mkdir(parents=True)
    (root / "maps").mkdir()
    (root / "maps" / f"{SITE}.osm").write_text(osm_text())
    turning = np.array([(5, 6), (30, 6), (60, 2), (100, 2), (130, -13)])
    for number, aside_m in (("000", 0), ("001", 0.002)):  # or they would be one drive
        rows = [
            *car_rows(1, [(5, 2 + aside_m), (195, 2 + aside_m)], 10),
            *car_rows(2, turning + np.array([0, aside_m]), 8, first_frame=41, size="5.0,2.0"),
            *car_rows(10, [(90, 10), (70, 10)], 10),
        ]
        (folder / f"vehicle_tracks_{number}.csv").write_text("\n".join([VEHICLE_HEADER, *rows]) + "\n")
    walk = [
        f"P1,{f},{f * 100},pedestrian/bicycle,51,{min(f, 30) / 10 - 7},0,{int(f < 30)}" for f in range(1, 61)
    ]
    header = "track_id,frame_id,timestamp_ms,agent_type,x,y,vx,vy"
    (folder / "pedestrian_tracks_000.csv").write_text("\n".join([header, *walk]) + "\n")
    (folder.parent / "validation-set-list_test.txt").write_text(f"{SITE} \nvehicle_tracks_001\n")
    return root


def copy_log(source, target, *statements):
    """A writable copy of an SQLite file, after some statements."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    with closing(sqlite3.connect(target)) as database:
        database.executescript(";".join(["PRAGMA synchronous = OFF", *statements]))
    return target


def later_log(source, target, seconds):
    """Another drive, though it differs in nothing but its clock."""
    return copy_log(source, target, f"UPDATE lidar_pc SET timestamp = timestamp + {seconds * 10**6}")


def copy_scenario(log, folder, rows=None, archive=None):
    """A copy of an Argoverse scenario. `rows` returns new rows; `archive` edits the map in place."""
    folder.mkdir(parents=True, exist_ok=True)
    table = pq.read_table(log.path)
    pq.write_table(pa.Table.from_pylist(rows(table.to_pylist())) if rows else table, folder / log.path.name)
    name = f"log_map_archive_{log.name}.json"
    content = json.loads(log.path.with_name(name).read_text())
    if archive:
        archive(content)
    (folder / name).write_text(json.dumps(content))
    return folder
