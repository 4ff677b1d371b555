"""The devkit's own arrays, as the reference data holds them."""

import numpy as np

from planner.devkit.features import Vectors


def vectors_of(arrays, prefix=""):
    def get(name):
        return arrays[prefix + name]

    status = np.hstack([get("traffic_light_data").reshape(-1, 4), get("on_route_status").reshape(-1, 2)])
    return Vectors(
        get("ego_history"),
        get("agents_history").swapaxes(0, 1),
        get("lane_coords"),
        status.astype(np.float32),
        get("connections_scale1").reshape(-1, 2).T.astype(np.int64),
        get("target_trajectory"),
        np.ones(16, bool),
    )


def real_vectors(shared):
    arrays = np.load(shared / "nuplan-real/lanegcn-batch.npz")
    return [vectors_of(arrays, f"sample{index}_") for index in range(2)]


def standin_vectors(shared, token):
    return vectors_of(np.load(shared / f"golden/features/{token}.npz"))
