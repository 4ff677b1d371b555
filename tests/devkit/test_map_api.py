"""Our `map_api` against the devkit's own, on the stand-in maps."""

import copy
import pickle

import numpy as np
import pytest
import shapely

from planner.support.errors import InputError

pytestmark = [pytest.mark.devkit, pytest.mark.slow]

MAPS = ["us-ma-boston", "us-nv-las-vegas-strip", "sg-one-north", "us-pa-pittsburgh-hazelwood"]
LINKS = ["incoming_edges", "outgoing_edges", "interior_edges", "adjacent_edges", "stop_lines", "parent"]
VALUES = [
    "speed_limit_mps",
    "index",
    "stop_line_type",
    "intersection_type",
    "get_roadblock_id",
    "has_traffic_lights",
]


@pytest.fixture(params=MAPS)
def maps(request, standin_episodes, devkit_maps):
    from nuplan.common.maps.nuplan_map.map_factory import get_maps_api

    from planner.devkit.planners.map_api import MapApi

    lane_map = next(one.lane_map for one in standin_episodes.values() if one.lane_map.name == request.param)
    return MapApi(lane_map), get_maps_api(str(devkit_maps), "nuplan-maps-v1.0", request.param)


def ids(found):
    return [one and one.id for one in (found if isinstance(found, list | tuple) else [found])]


def one_or_error(map_api, point, layer):
    try:
        return ids(map_api.get_one_map_object(point, layer))
    except AssertionError:
        return "several"


def test_queries_at_250_points_of_each_map(maps):
    from nuplan.common.actor_state.state_representation import Point2D
    from nuplan.common.maps.maps_datatypes import SemanticMapLayer as Layer

    (ours, theirs), random = maps, np.random.default_rng(0)
    lane_map, layers = ours.lane_map, theirs.get_available_map_objects()
    assert (ours.get_available_map_objects(), ours.map_name) == (layers, theirs.map_name)
    vertices = np.vstack([lane_map.lanes.centerlines.xy[::20], lane_map.areas.polygons.xy])
    vertices = random.choice(vertices[np.isfinite(vertices[:, 0])], 250)
    points = [
        Point2D(*xy) for xy in vertices + random.normal(size=(250, 2)) * random.choice([1, 3, 30], (250, 1))
    ]
    for point, radius in zip(points, random.choice([0.5, 5, 50, 100], 250), strict=True):
        near = [one.get_proximal_map_objects(point, radius, layers) for one in maps]
        for layer in layers:
            assert ids(near[0][layer]) == ids(near[1][layer])
            assert ids(ours.get_all_map_objects(point, layer)) == ids(
                theirs.get_all_map_objects(point, layer)
            )
            assert one_or_error(ours, point, layer) == one_or_error(theirs, point, layer)
        for layer in [*layers, Layer.DRIVABLE_AREA, Layer.TURN_STOP]:
            assert ours.is_in_layer(point, layer) == theirs.is_in_layer(point, layer)
            if layer != Layer.TURN_STOP and len(ours.layers[layer.name].members):
                our_id, distance = ours.get_distance_to_nearest_map_object(point, layer)
                assert distance == pytest.approx(
                    theirs.get_distance_to_nearest_map_object(point, layer)[1], abs=1e-8
                )
                # Its choice among ties, as under its own NumPy. test_map_layers.py checks that this is that sort.
                table = theirs._get_vector_map_layer(layer)
                assert (
                    our_id
                    == table["fid"].iloc[np.argsort(table["distance_to_point"].to_numpy(np.longdouble))[0]]
                )
        for lane, other in list(zip(near[0][Layer.LANE], near[1][Layer.LANE], strict=True))[:2]:
            assert lane.contains_point(point) == other.contains_point(point)
            for query in ("get_nearest_arc_length_from_position", "get_nearest_curvature_from_position"):
                assert getattr(lane.baseline_path, query)(point) == pytest.approx(
                    getattr(other.baseline_path, query)(point), abs=1e-7
                )
            poses = (list(one.baseline_path.get_nearest_pose_from_position(point)) for one in (lane, other))
            np.testing.assert_allclose(*poses, rtol=0, atol=1e-7)
    distances = (one.get_distances_matrix_to_nearest_map_object(points, Layer.DRIVABLE_AREA) for one in maps)
    np.testing.assert_allclose(*distances, atol=1e-8)


def test_every_object(maps):
    ours, theirs = maps
    for layer in theirs.get_available_map_objects():
        assert ours.get_map_object("987654321", layer) is theirs.get_map_object("987654321", layer) is None
        for object_id in map(ours.layers[layer.name].id_of, ours.layers[layer.name].members):
            one, other = (map_api.get_map_object(object_id, layer) for map_api in maps)
            assert isinstance(one, type(other)) and type(one).__name__ == type(other).__name__
            assert one is ours.get_map_object(object_id, layer)
            assert shapely.equals_exact(one.polygon, other.polygon, 1e-8)
            links = ["intersection"] * (layer.name == "ROADBLOCK_CONNECTOR") + LINKS * (
                "EDGE" in str(type(other).__mro__).upper()
            )
            for name in filter(lambda name: hasattr(type(other), name), links):
                assert ids(getattr(one, name)) == ids(getattr(other, name)), name
            for name in filter(lambda name: hasattr(other, name), VALUES):
                values = [
                    value() if callable(value := getattr(each, name)) else value for each in (one, other)
                ]
                assert values[0] == values[1], name
            if hasattr(other, "baseline_path"):
                assert_same_lane(one, other)


def assert_same_lane(one, other):
    for name in ("baseline_path", "left_boundary", "right_boundary"):
        lines = getattr(one, name), getattr(other, name)
        np.testing.assert_allclose(
            *([list(pose) for pose in line.discrete_path] for line in lines), rtol=0, atol=1e-8
        )
        assert (lines[0].id, lines[0].length) == (lines[1].id, pytest.approx(lines[1].length))
    for mates in zip(one.parent.interior_edges, other.parent.interior_edges, strict=True):
        for name in ("is_left_of", "is_right_of", "is_adjacent_to"):
            assert getattr(one, name)(mates[0]) == getattr(other, name)(mates[1]), name


def test_what_it_cannot_answer_and_its_copies(standin_episodes):
    from nuplan.common.actor_state.state_representation import Point2D
    from nuplan.common.maps.maps_datatypes import SemanticMapLayer as Layer

    from planner.devkit.planners.map_api import MapApi

    ours = MapApi(standin_episodes["speeding"].lane_map)
    with pytest.raises(InputError, match="raster"):
        ours.get_raster_map_layer(Layer.DRIVABLE_AREA)
    with pytest.raises(InputError, match="no layer PUDO"):
        ours.is_in_layer(Point2D(0, 0), Layer.PUDO)
    block = ours._get_roadblock(ours.layers["ROADBLOCK"].id_of(0))
    lane = block.interior_edges[0]
    lane.baseline_path.discrete_path.clear()
    assert ours.get_map_object(lane.id, Layer.LANE).baseline_path.discrete_path
    for made in (copy.deepcopy(block), pickle.loads(pickle.dumps(block))):
        assert ids(made.outgoing_edges) == ids(block.outgoing_edges)
