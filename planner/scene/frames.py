"""Moving between the world frame and a vehicle's own: x forward, y left."""

import math

import numpy as np

from planner.support.kernels import leaf


@leaf
def wrap(angle: float) -> float:
    """The same direction within [-pi, pi). For use in kernels; `wrapped` takes arrays."""
    turned = angle + math.pi
    return (
        turned if 0 <= turned < 2 * math.pi else turned % (2 * math.pi)
    ) - math.pi  # the remainder is slow


def wrapped(angles: np.ndarray) -> np.ndarray:
    return (angles + np.pi) % (2 * np.pi) - np.pi


def rotate(vectors: np.ndarray, angle: np.ndarray | float) -> np.ndarray:
    """Turns [..., 2] vectors anticlockwise."""
    cos, sin, x, y = np.cos(angle), np.sin(angle), vectors[..., 0], vectors[..., 1]
    return np.stack([cos * x - sin * y, sin * x + cos * y], axis=-1)


def to_local(poses: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """World [..., 3] poses as seen from `origin`, a pose that broadcasts against them."""
    xy = rotate(poses[..., :2] - origin[..., :2], -origin[..., 2])
    return np.concatenate([xy, wrapped(poses[..., 2:3] - origin[..., 2:3])], axis=-1)


def to_world(poses: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The inverse of `to_local`."""
    xy = rotate(poses[..., :2], origin[..., 2]) + origin[..., :2]
    return np.concatenate([xy, wrapped(poses[..., 2:3] + origin[..., 2:3])], axis=-1)


def moved_ahead(poses: np.ndarray, distance_m: np.ndarray | float) -> np.ndarray:
    """[..., 3] poses moved along their headings, as from a rear axle to the centre of its box."""
    heading = poses[..., 2]
    return poses[..., :3] + distance_m * np.stack([np.cos(heading), np.sin(heading), 0 * heading], axis=-1)


def box_corners(center: np.ndarray, heading: np.ndarray, size: np.ndarray) -> np.ndarray:
    """[boxes, 4, 2], from the front left corner anticlockwise."""
    unit = np.array([[0.5, 0.5], [-0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]])
    return center[:, None] + rotate(unit * size[:, None], heading[:, None])
