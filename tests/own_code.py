"""A researcher's files, which a test edits between commands."""

import linecache
import sys
from pathlib import Path

import pytest

HELPER = """
SCALE = 1.0
SPEED = 3.0
GAIN = 1.0

def scaled(value):
    return value * SCALE
"""

MINE = """
import numpy as np
import torch

import helper
from planner import FeatureBuilder, Model, Plan


class Near(FeatureBuilder):
    def __init__(self, radius_m=20.0):
        self.r = radius_m

    def build(self, history, lane_map):
        return {"near": np.array([[helper.scaled(self.r) / 20]])}


class Small(Model):
    def __init__(self, features):
        super().__init__(features)
        self.layer = torch.nn.Linear(4, 3 * features.future_poses)

    def forward(self, graph):
        return helper.GAIN * self.layer(torch.cat([graph.ego_motion, graph.near], 1)).view(-1, 16, 3)


class Cruise:
    def plan(self, observation):
        x, y, heading = observation.ego[:3]
        poses = [(x + s * np.cos(heading), y + s * np.sin(heading), heading) for s in helper.SPEED * np.arange(10)]
        return Plan.from_poses(poses, observation.time_us, 1.0)
"""


class OwnCode:
    def __init__(self, folder):
        self.folder = folder
        (folder / "helper.py").write_text(HELPER)
        (folder / "mine.py").write_text(MINE)

    def __truediv__(self, name):
        return f"{self.folder / 'mine.py'}:{name}"

    def edit(self, file, old, new):
        path = Path(self.folder, file)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        self.forget()

    def forget(self):
        """As a new process would."""
        linecache.clearcache()
        for name in ("mine", "helper"):
            sys.modules.pop(name, None)


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "code"), *sys.path])
    (tmp_path / "code").mkdir()
    (code := OwnCode(tmp_path / "code")).forget()  # another test may have had files of these names
    yield code
    code.forget()
