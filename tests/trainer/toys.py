"""A generated regression problem, small enough to train in milliseconds."""

import json
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from planner.trainer import Step, Task, Trainer, TrainerConfig, load_checkpoint

TIMINGS = "train/samples_per_s", "train/loader_wait"


class Points:
    """Four inputs and two targets a sample, with seeded jitter as the augmentation."""

    def __init__(self, count, jitter=0.0, poisoned=(), **per_sample):
        generator = np.random.default_rng(count)
        self.x = generator.normal(size=(count, 4)).astype(np.float32)
        self.y = np.tanh(self.x[:, :2] + self.x[:, 2:]) + generator.normal(0, 0.5, (count, 2))
        self.x[list(poisoned)] = np.inf
        self.jitter = jitter
        vars(self).update(per_sample)

    def __len__(self):
        return len(self.x)

    def batch(self, indices, seeds):
        noise = np.array([np.random.default_rng(seed).normal(0, self.jitter, 4) for seed in seeds])
        return {
            "x": torch.tensor(self.x[indices] + noise, dtype=torch.float32),
            "y": torch.tensor(self.y[indices], dtype=torch.float32),
            "id": torch.tensor(indices),
        }

    def stream(self, batch_size):
        for start in range(0, len(self), batch_size):
            indices = np.arange(start, min(start + batch_size, len(self)))
            yield self.batch(indices, indices)


class Regression(Task):
    """`noisy` adds dropout and batch norm: state that a resume has to get right."""

    def __init__(self, noisy=False, width=8):
        torch.manual_seed(0)
        middle = [nn.BatchNorm1d(width), nn.Dropout(0.2)] if noisy else []
        self.model = nn.Sequential(nn.Linear(4, width), *middle, nn.Tanh(), nn.Linear(width, 2))
        self.seen = []

    def training_step(self, batch):
        if self.model.training:
            self.seen.append(batch["id"].tolist())
        error = self.model(batch["x"]) - batch["y"]
        ids = [f"point-{index}" for index in batch["id"].tolist()]
        return Step(error.square().mean(), len(ids), {"ade": error.norm(dim=1).mean()}, ids)


class Scripted(Regression):
    """Its validations score `val/score` from a list, in turn."""

    def __init__(self, scores):
        super().__init__()
        self.scores = iter(scores)

    def evaluate(self):
        return {"score": next(self.scores)}


class Logging(Regression):
    def __init__(self, train_logs, val_logs):
        super().__init__()
        self.logs = {True: train_logs, False: val_logs}

    def training_step(self, batch):
        return replace(super().training_step(batch), logs=self.logs[self.model.training])


def trainer(folder, loggers=(), executor="local", named=(), **settings):
    """A trainer on the CPU. Unless told otherwise it runs one epoch, at batch size 4."""
    defaults = {"batch_size": 4, "accelerator": "cpu", "loggers": named} | (
        {} if "max_steps" in settings else {"max_epochs": 1}
    )
    return Trainer(TrainerConfig(**defaults | settings), folder, loggers=loggers, executor=executor)


def history(folder, name=None):
    """All records, or one name's values by step."""
    records = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return records if name is None else {each["step"]: each[name] for each in records if name in each}


def repeatable(record):
    return {name: value for name, value in record.items() if name not in TIMINGS}


def saved(folder, name="last.pt"):
    return load_checkpoint(folder / "checkpoints" / name)


def checkpoint_names(folder):
    return {path.name for path in (folder / "checkpoints").iterdir()}


def ranked_steps(folder):
    return sorted(load_checkpoint(path)["step"] for path in (folder / "checkpoints").glob("epoch=*"))


def assert_same_weights(folder, other, tolerance=0.0):
    torch.testing.assert_close(saved(folder)["model"], saved(other)["model"], rtol=0, atol=tolerance)


def assert_same_run(folder, other):
    assert_same_weights(folder, other)
    assert history(folder) == history(other)
