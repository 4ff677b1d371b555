"""Train a small classifier on generated spirals: `python examples/classifier.py OUTPUT_DIR [DEVICES]`."""

import sys

import numpy as np
import torch
from torch import nn
from torchmetrics.classification import MulticlassAccuracy, MulticlassAUROC

from planner.trainer import OptimizerConfig, ScheduleConfig, Step, Task, Trainer, TrainerConfig


class Spirals:
    """Three arms. A sample's noise comes from its seed, so a resumed run sees the same points."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def batch(self, indices: np.ndarray, seeds: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        arm, radius = indices % 3, 0.2 + indices / self.count
        angle = 2 * np.pi * arm / 3 + 4 * radius
        noise = np.array([np.random.default_rng(seed).normal(0, 0.03, 2) for seed in seeds])
        points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1) + noise
        return torch.tensor(points, dtype=torch.float32), torch.tensor(arm)


class Classify(Task):
    def __init__(self) -> None:
        self.model = nn.Sequential(
            nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3)
        )
        self.metrics = {"accuracy": MulticlassAccuracy(3), "auroc": MulticlassAUROC(3)}

    def training_step(self, batch: tuple[torch.Tensor, torch.Tensor]) -> Step:
        points, arm = batch
        logits = self.model(points)
        inputs = dict.fromkeys(self.metrics, (logits.softmax(dim=1), arm))
        return Step(nn.functional.cross_entropy(logits, arm), len(arm), metric_inputs=inputs)


if __name__ == "__main__":
    torch.manual_seed(0)
    config = TrainerConfig(
        max_epochs=5,
        devices=int(sys.argv[2]) if len(sys.argv) > 2 else 1,
        optimizer=OptimizerConfig(lr=0.02),
        schedule=ScheduleConfig(name="one_cycle"),
        monitor="val/accuracy",
        monitor_mode="max",
        resume=True,
    )
    print(Trainer(config, sys.argv[1]).fit(Classify(), Spirals(1500), Spirals(301)).metrics)
