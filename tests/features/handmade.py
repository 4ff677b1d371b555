"""Small scenes whose features can be worked out on paper."""

from dataclasses import replace

import numpy as np
import shapely

from planner.scene.frames import rotate, to_world
from planner.scene.lane_map import AreaKind
from planner.scene.map_builder import BlockSpec, LaneSpec, build_map
from planner.scene.scene import Lights, Objects, Routes, Scene

FRAMES, NOW = 101, 20


def straight_drive(speed=10.0, cars=(), route=(10, 20), lights=()):
    """The ego passes the origin eastwards at frame NOW. Each car is (x, y) then, and keeps pace with it."""
    along = speed * 0.1 * (np.arange(FRAMES) - NOW)
    ego = np.zeros((FRAMES, 7))
    ego[:, 0], ego[:, 3] = along, speed
    frame, track = np.repeat(np.arange(FRAMES), len(cars)), np.tile(np.arange(len(cars)), FRAMES)
    state = [
        [cars[t][0] + along[f], cars[t][1], 0, speed, 0, 4.5, 2] for f, t in zip(frame, track, strict=True)
    ]
    objects = Objects.from_rows(FRAMES, frame, track, np.zeros(len(frame)), np.array(state))
    lit = Lights.from_rows(FRAMES, np.full(len(lights), NOW), *np.array(lights, int).reshape(-1, 2).T)
    routes = Routes.single(FRAMES, np.array(route, int), np.full(3, np.nan))
    ids = np.arange(len(cars)).astype(str)
    return Scene("drive", "road", 0.1, np.arange(FRAMES) * 100_000, ego, objects, ids, lit, routes)


def road(pose=(0.0, 0.0, 0.0)):
    """Lanes 1 (y = 0) and 2 (y = 4) run from x = -10 to 10. Connector 3 continues lane 1; connector 4 turns off."""

    def placed(*points):
        return rotate(np.array(points, float), pose[2]) + pose[:2]

    def lane(lane_id, start, end, **links):
        line = placed(start, end)
        return LaneSpec(lane_id, line, shapely.LineString(line).buffer(2, cap_style="flat"), **links)

    lanes = [
        lane(
            1,
            (-10, 0),
            (10, 0),
            block=(10, False),
            left=(2, False),
            successors=[(3, True), (4, True)],
            speed_limit_mps=12,
        ),
        lane(2, (-10, 4), (10, 4), block=(10, False), right=(1, False)),
        lane(3, (10, 0), (20, 0), block=(20, True), is_connector=True, has_lights=True),
        lane(4, (10, 0), (16, -8), block=(30, True), is_connector=True, has_lights=True),
    ]
    blocks = [
        BlockSpec(10, lanes[0].polygon.union(lanes[1].polygon), successors=[(20, True), (30, True)]),
        BlockSpec(20, lanes[2].polygon, is_connector=True),
        BlockSpec(30, lanes[3].polygon, is_connector=True),
    ]
    stop_line = shapely.Polygon(placed((8.5, -2), (9.5, -2), (9.5, 2), (8.5, 2)))
    return build_map("road", lanes, blocks, [(AreaKind.STOP_LINE, stop_line)])


def moved(scene, pose):
    """The same drive in a world that is turned and shifted."""
    pose, objects = np.array(pose, float), scene.objects
    boxes = to_world(np.column_stack([objects.position, objects.heading]), pose)
    objects = objects._replace(
        position=boxes[:, :2].copy(), heading=boxes[:, 2].copy(), velocity=rotate(objects.velocity, pose[2])
    )
    return replace(
        scene, ego=np.hstack([to_world(scene.ego[:, :3], pose), scene.ego[:, 3:]]), objects=objects
    )


def assert_same_sample(first, second):
    assert first.keys() == second.keys()
    for key in first:
        assert first[key].shape == second[key].shape, key
        np.testing.assert_allclose(first[key], second[key], rtol=0, atol=1e-4, err_msg=key)
