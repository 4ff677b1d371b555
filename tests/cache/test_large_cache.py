import pytest

from planner import DefaultFeatures, NuPlan, build_cache, train
from planner.cache.locator import Locator
from planner.trainer import TrainerConfig
from tests.datasets.recordings import later_log

pytestmark = pytest.mark.slow


def test_training_starts_on_100_000_samples_without_visiting_them(town, town_root, tmp_path, monkeypatch):
    for copy in range(170):
        later_log(town.logs[0].path, tmp_path / f"{copy}.db", copy)
    dataset, cache = NuPlan(tmp_path, town_root / "maps", trim_scenes=0), tmp_path / "cache"
    small = DefaultFeatures(max_agents=1, agent_radius_m=5, lane_radius_m=5)
    assert build_cache(dataset, cache, features=small).cached >= 100_000
    assert len(list(cache.glob("*.npz"))) < 50

    visited, locate = [], Locator.locate
    monkeypatch.setattr(
        Locator, "locate", lambda self, rows, *rest: visited.extend(rows) or locate(self, rows, *rest)
    )
    one_step = TrainerConfig(max_steps=1, batch_size=4, limit_val_batches=1, loader_workers=0)
    assert train(cache, tmp_path / "out", model_settings={"width": 8}, trainer=one_step).steps == 1
    assert 8 <= len(visited) < 100
