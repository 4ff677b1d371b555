"""Damaged checkpoints and runs, faulty plug-ins and closed or full outputs end in one message."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from planner import Run
from tests.conftest import ROOT

STORED = ROOT / "tests/fixtures/0.1.0"
CHECKPOINT = STORED / "train/checkpoints/last.pt"
TRAIN = ["train", f"cache.path={STORED / 'cache'}", f"start_from={CHECKPOINT}", "trainer.max_steps=1"]

FAULTY = """
import planner

LIMIT = 3

class Builder(planner.FeatureBuilder):
    def __init__(self, radius_m): ...
    def build(self, history, lane_map): ...

class Net(planner.Model):
    def __init__(self, features, depth): ...

def by_pose(prediction, graph):
    return prediction.likeliest[..., 0]

def number(prediction, graph):
    return 1.0

ade = number
"""


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("metrics=faulty.py:LIMIT", "neither a class nor a function"),
        ("metrics=faulty.py:number,faulty.py:number", "two have the same name"),
        ("metrics=faulty.py:ade", "built-in ade already"),
        ("metrics=faulty.py:number", "a value for each sample"),
        ("loss.mine=faulty.py:by_pose", "loss.mine must return"),
        ("loss.imitation=nan", "finite"),
        ("model=faulty.py", "as file.py:Name"),
        ("model=faulty.py:Net", "'depth'"),
        ("model.lane_blocks=1000000", "from 1 to 256"),
        ("features.extra=faulty.py:Builder", "'radius_m'"),
        ("features.extra=faulty.py:Builder features.Builder=3", "expected keys and values"),
    ],
)
def test_a_faulty_plugin_or_setting_is_named(cli, monkeypatch, keys, message):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("faulty.py").write_text(FAULTY)
    status, printed = cli(*TRAIN, *keys.split())
    sys.modules.pop("faulty", None)
    assert status == 2 and message in printed.splitlines()[-1], printed


def test_a_weight_for_a_type_that_the_cache_lacks_is_named(cli):
    status, printed = cli(*TRAIN, "sampling.type_weights.flying=5")
    assert status == 0 and "sampling.type_weights: the cache has no sample of flying" in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    "key",
    [
        "model",
        "model/norm.weight",
        "metadata",
        "metadata/training_logs",
        "metadata/model/name",
        "metadata/model/settings/width",
        "metadata/model/settings/lane_blocks",
        "metadata/features/extra",
        "metrics",
    ],
)
def test_a_checkpoint_with_a_value_of_the_wrong_kind_is_named(cli, key):
    *parents, name = key.split("/")
    for value in (None, 10**9, torch.tensor(torch.nan)):
        table = stored = torch.load(CHECKPOINT, weights_only=True)
        for parent in parents:
            table = table[parent]
        table[name] = value
        torch.save(stored, "odd.pt")
        status, printed = cli("inspect", "odd.pt", "output_dir=out")
        assert status in (1, 2) and "odd.pt" in printed, (value, printed)


def test_nan_weights_are_refused(cli):
    stored = torch.load(CHECKPOINT, weights_only=True)
    stored["model"]["norm.weight"][0] = torch.nan
    torch.save(stored, "odd.pt")
    assert cli("inspect", "odd.pt") == (2, "error: odd.pt: has weights that are NaN: norm.weight.\n")


def test_a_checkpoint_with_damaged_bytes_is_refused_or_reads_the_same(cli):
    whole, draw = CHECKPOINT.read_bytes(), random.Random(0)
    Path("odd.pt").write_bytes(whole)
    sound = cli("inspect", "odd.pt")
    for start in (0, whole.index(b"PK\1\2")) * 15:  # anywhere, and in the archive's directory
        data = bytearray(whole)
        for _ in range(5):
            data[draw.randrange(start, len(data))] = draw.randrange(256)
        Path("odd.pt").write_bytes(data)
        status, printed = cli("inspect", "odd.pt")
        assert (status, printed) == sound or (status == 2 and printed.startswith("error: odd.pt: "))


@pytest.mark.slow
def test_a_closed_pipe_or_a_full_output_gives_no_traceback():
    command = [sys.executable, "-m", "planner", "inspect", STORED / "train"]
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as closed, Path("/dev/full").open("wb") as full:
        piped, filled = (
            subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
            for output in (closed, full)
        )
    assert (piped.returncode, piped.stderr) == (141, "")
    assert (
        filled.stderr.startswith("error: writing failed: No space left") and "Traceback" not in filled.stderr
    )


def damaged_copies(value):
    """Every way to lose one entry of a JSON value, or to give it a value of another kind."""
    for key in value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0):
        without = value.copy()
        del without[key]
        yield without
        for wrong in (None, "x", -1, [[]], {"x": []}, *damaged_copies(value[key])):
            changed = value.copy()
            changed[key] = wrong
            yield changed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run.json", "summary.json"])
def test_a_run_with_a_damaged_entry_is_refused_by_name_or_shown(cli, name):
    path = shutil.copytree(STORED / "run", Path("run")) / name
    statuses = set()
    for number, content in enumerate(damaged_copies(json.loads(path.read_text()))):
        path.write_text(json.dumps(content))
        status, printed = cli("report" if number % 23 == 0 else "inspect", "run")
        assert status == 0 or (status == 2 and printed.startswith(f"error: {path}: ")), content
        statuses.add(status)
    assert statuses == {0, 2}


def test_a_run_opens_from_the_home_folder(tmp_path, monkeypatch):
    shutil.copytree(STORED / "run", tmp_path / "runs/simple/nonreactive")
    monkeypatch.setenv("HOME", str(tmp_path))
    (found,) = Run.open_all("~/runs")
    assert Run.open("~/runs/simple/nonreactive").path == found.path == tmp_path / "runs/simple/nonreactive"
