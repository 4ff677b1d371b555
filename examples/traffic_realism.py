"""How near some runs' traffic is to the logged one, as Wasserstein distances. The first run must be nonreactive.

python examples/traffic_realism.py runs/logged runs/idm runs/policy
"""

import sys

import numpy as np
from scipy.stats import wasserstein_distance

from planner import ObjectKind, Run, to_local

NAMES = "speed (m/s)", "acceleration (m/s²)", "gap (m)"
STEPS = 5  # between samples


def samples(rollout):
    """Those of the vehicles that move. A gap is to the nearest vehicle that is straight ahead, within 40 m."""
    objects = rollout.objects.take(np.arange(0, len(rollout), STEPS))
    objects = objects.where(objects.kind == ObjectKind.VEHICLE)
    speed, moves = np.hypot(*objects.velocity.T), np.zeros(len(objects.track), bool)
    accelerations, gaps = [], []
    for track in np.unique(objects.track):
        own = objects.track == track
        if np.ptp(objects.position[own], axis=0).max() > 2:
            moves |= own
            accelerations += (np.diff(speed[own]) / (STEPS * rollout.step_s)).tolist()
    poses, half_m = np.column_stack([objects.position, objects.heading]), objects.size[:, 0] / 2
    for first, stop in zip(objects.offsets, objects.offsets[1:], strict=False):
        for row in first + np.flatnonzero(moves[first:stop]):
            ahead_m, left_m, _ = to_local(poses[first:stop], poses[row]).T
            gaps_m = (ahead_m - half_m[first:stop] - half_m[row])[(ahead_m > 0) & (np.abs(left_m) < 1.5)]
            gaps += sorted(gaps_m[gaps_m < 40])[:1]
    return speed[moves], accelerations, gaps


def distributions(folder):
    joined = map(np.concatenate, zip(*(samples(rollout) for rollout, _ in Run.open(folder)), strict=True))
    return [values[np.isfinite(values)] for values in joined]


if __name__ == "__main__":
    logged = distributions(sys.argv[1])
    for folder in sys.argv[2:]:
        distances = map(wasserstein_distance, logged, distributions(folder))
        print(folder, *(f"{name}: {distance:.2f}" for name, distance in zip(NAMES, distances, strict=True)))
