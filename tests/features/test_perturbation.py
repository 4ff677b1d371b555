from dataclasses import replace

import numpy as np
import pytest

from planner import DefaultFeatures, Perturbation
from planner.scene.frames import to_world
from tests.features.handmade import NOW, assert_same_sample, road, straight_drive

FEATURES = DefaultFeatures()


def perturbed(scene, seed, **settings):
    perturbation = Perturbation(**{"probability": 1.0} | settings)
    return FEATURES.sample(
        perturbation.vary(
            FEATURES.moment(replace(scene, ego=scene.ego.copy()), road(), NOW), np.random.default_rng(seed)
        )
    )


def ego_pose(sample, car_xy):
    """Where the ego was put, worked out from how it sees a car that heads east."""
    x, y, cos, sin = sample["actor_history"][1, -1, :4].astype(float)
    heading = -np.arctan2(sin, cos)
    return np.array([*(car_xy - to_world(np.array([x, y, 0]), np.array([0, 0, heading]))[:2]), heading])


@pytest.mark.parametrize("seed", range(5))
def test_the_whole_scene_is_recentred_and_the_target_rejoins_the_drive(seed):
    sample = perturbed(straight_drive(cars=[(20, 4)]), seed)
    pose = ego_pose(sample, (20, 4))
    assert 0.05 < np.hypot(*pose[:2]) < np.hypot(2, 1)
    assert sample["actor_position"][0].tolist() == [0, 0]
    lanes = to_world(np.pad(sample["lane_position"], ((0, 0), (0, 1))), pose)
    np.testing.assert_allclose(
        lanes[:10, :2], np.column_stack([np.arange(-9, 10, 2), np.zeros(10)]), atol=1e-3
    )
    np.testing.assert_allclose(to_world(sample["target"][0], pose)[-1], (80, 0, 0), atol=1e-3)


@pytest.mark.parametrize("speed", [0.0, 1.0, 4.0, 15.0])
def test_the_way_back_can_be_driven(speed):
    for seed in range(20):
        sample = perturbed(straight_drive(speed), seed, speed_mps=3.0)
        poses = np.vstack([np.zeros(3), sample["target"][0]])
        steps, turns = np.diff(poses[:, :2], axis=0), np.diff(poses[:, 2])
        course = poses[:-1, 2] + turns / 2
        ahead = steps[:, 0] * np.cos(course) + steps[:, 1] * np.sin(course)
        sideways = steps[:, 1] * np.cos(course) - steps[:, 0] * np.sin(course)
        assert (ahead >= -1e-4).all()
        assert np.abs(np.diff(ahead / 0.5)).max() / 0.5 < 2.4
        assert abs(ahead[0] / 0.5 - sample["ego_motion"][0, 0]) / 0.25 < 2.6  # with the turn back
        assert (np.abs(sideways) <= 0.02 * ahead + 1e-4).all()
        assert (np.abs(turns) <= 0.2 * ahead + 1e-4).all()


def test_a_sample_that_is_not_drawn_is_unchanged():
    scene = straight_drive(cars=[(20, 4)])
    assert_same_sample(perturbed(scene, 0, probability=0.0), FEATURES.build(scene, road(), NOW))
