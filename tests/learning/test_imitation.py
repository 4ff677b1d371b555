"""The driving model learns, and learns as it did."""

import json
from pathlib import Path

import numpy as np
import pytest

from planner import ScenarioFilter, build_cache, evaluate, train
from planner.trainer import OptimizerConfig, ScheduleConfig, TrainerConfig

SMALL = {"width": 32, "lane_width": 8, "heads": 2, "lane_blocks": 1, "fusion_layers": 1, "modes": 2}
STORED_CACHE = Path(__file__).parents[1] / "fixtures/cache-2/cache"
LOSS_CURVE = Path(__file__).with_name("loss_curve.json")


@pytest.mark.slow
def test_it_overfits_a_few_samples(town, tmp_path):
    build_cache(town, tmp_path / "cache", scenario_filter=ScenarioFilter(limit_total_scenarios=12))

    def errors(steps):
        trainer = TrainerConfig(
            max_steps=steps,
            batch_size=8,
            limit_val_batches=0,
            optimizer=OptimizerConfig(name="muon", lr=0.01),
            schedule=ScheduleConfig(name="cosine"),
        )
        folder = tmp_path / str(steps)
        result = train(tmp_path / "cache", folder, model_settings=SMALL, augmentation="none", trainer=trainer)
        measured = evaluate(result.checkpoint, tmp_path / "cache", folder, split="train").metrics
        return measured["test/ade"], measured["test/constant_velocity_ade"]

    (untrained, baseline), (trained, _) = errors(1), errors(150)
    assert min(untrained, baseline) > 5 and trained < 0.5


def loss_curve(folder):
    """With the default losses, augmentation and optimiser."""
    trainer = TrainerConfig(max_steps=30, batch_size=2, log_every_steps=1, limit_val_batches=0)
    train(STORED_CACHE, folder, model_settings=SMALL, trainer=trainer)
    records = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [record["train/loss"] for record in records if "train/loss" in record]


def test_the_loss_follows_its_stored_curve(tmp_path):
    """After a change that is meant to alter training, write the result of `loss_curve` to the file."""
    np.testing.assert_allclose(loss_curve(tmp_path), json.loads(LOSS_CURVE.read_text()), rtol=1e-3)
