import io

import numpy as np
import pytest
import torch

from planner import Cache, NuPlan, ScenarioFilter, build_cache
from planner.learning.samples import CachedSamples
from planner.trainer.loading import load_locally, to_device
from planner.trainer.sampling import BatchPlan


@pytest.mark.parametrize("maps", [None, "none"])
def test_a_batch_from_a_loader_worker_equals_one_built_here(town_root, tmp_path, maps):
    build_cache(NuPlan(town_root, maps), tmp_path, scenario_filter=ScenarioFilter(limit_total_scenarios=3))
    rows = np.arange(3)
    plan = BatchPlan(CachedSamples(Cache(tmp_path), rows), rows, rows, None, 3, 3, None, rank=0, processes=1)
    cpu = torch.device("cpu")
    [built], [[sent]] = to_device([plan[0], list(load_locally(plan, 1, cpu))], cpu)
    assert (len(sent.lane_position) == 0) == (maps == "none")
    assert sent.names.tolist() == built.names.tolist()
    del sent.names, built.names
    torch.testing.assert_close(sent.to_dict(), built.to_dict(), rtol=0, atol=0)
    torch.save(sent.to_dict(), io.BytesIO())  # which refuses tensors of two types on one storage
