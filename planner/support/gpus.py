"""The GPUs that processes can be given."""

import os

from planner.support.ray_cluster import is_private, ray_session

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def local_gpus() -> int:
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def ray_gpus(address: str | None) -> int:
    if is_private(address):
        return local_gpus()
    with ray_session(address, 1):
        import ray

        return int(ray.cluster_resources().get("GPU", 0))


def showing_only(index: int) -> dict[str, str]:
    """The environment of a process whose `cuda` is this one's `cuda:index`."""
    return {
        _VISIBLE: os.environ[_VISIBLE].split(",")[index].strip() if _VISIBLE in os.environ else str(index)
    }
