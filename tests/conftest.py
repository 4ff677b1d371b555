import os
import shutil
import socket
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

from planner.support.files import derived_dir

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"


def pytest_configure(config):
    """Tests share the user's compiled kernels, and keep their indexes and maps out of the user's folder.

    Nothing can be fetched, also by a child process: the mirror is a port of ours that refuses connections.
    """
    home, kernels = Path(tempfile.mkdtemp(prefix="planner-tests-")), derived_dir("kernels")
    if kernels is not None:
        (home / "kernels").symlink_to(kernels.resolve())
    os.environ["PLANNER_HOME"] = str(home)
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    config.add_cleanup(closed.close)
    os.environ["PLANNER_MIRROR"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))


def pytest_runtest_setup(item):
    if item.get_closest_marker("devkit") and not find_spec("nuplan"):
        pytest.skip("needs nuplan-devkit")
    if item.get_closest_marker("benchmarks") and not os.environ.get("PLANNER_BENCHMARK_FILES"):
        pytest.skip("needs the benchmarks' files in $PLANNER_BENCHMARK_FILES")


@pytest.fixture(scope="session")
def shared():
    """The reference data beside the checkout. CI must have it; elsewhere its tests skip."""
    if not SHARED.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{SHARED} is missing")
    return SHARED


@pytest.fixture(scope="session")
def town_root(tmp_path_factory):
    """Three generated logs of 40 s in `logs`, with their map in `maps`. Copy it before changing it."""
    from planner.datasets.town import TownConfig, generate_town

    root = tmp_path_factory.mktemp("town")
    generate_town(root, TownConfig(logs=3, duration_s=40, grid_size=3))
    return root


@pytest.fixture(scope="session")
def town(town_root):
    from planner.datasets.nuplan import NuPlan

    return NuPlan(town_root)


@pytest.fixture(scope="session")
def town_cache(town, tmp_path_factory):
    """The folder of a cache with 120 samples of the town."""
    from planner import ScenarioFilter, build_cache

    path = tmp_path_factory.mktemp("cache")
    build_cache(town, path, scenario_filter=ScenarioFilter(limit_total_scenarios=120))
    return path


@pytest.fixture(scope="session")
def checkpoint(town_cache, tmp_path_factory):
    """A tiny default network after two steps."""
    from planner import train
    from planner.trainer import TrainerConfig

    settings, steps = (
        {"width": 16, "lane_blocks": 1, "fusion_layers": 1},
        TrainerConfig(max_steps=2, batch_size=8),
    )
    return train(
        town_cache, tmp_path_factory.mktemp("train"), model_settings=settings, trainer=steps
    ).checkpoint


@pytest.fixture(scope="session")
def policy(town_root, tmp_path_factory):
    """A checkpoint of `planner reinforce`, after three short rounds."""
    from planner.cli import main
    from tests.learning.reinforcing import small

    folder = tmp_path_factory.mktemp("reinforce")
    assert main(small(town_root, folder)) == 0
    return folder / "checkpoints/last.pt"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves the files that the product fetches, and gives it an empty PLANNER_HOME but for the kernels."""
    from tests.mirror import serving

    (tmp_path / "home").mkdir()
    (tmp_path / "home/kernels").symlink_to(derived_dir("kernels"))
    with serving(monkeypatch, tmp_path / "home") as server:
        yield server


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `planner` in this process, in an empty folder. Returns its exit status and all that it printed."""
    from planner.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return status, printed.out + printed.err

    return run
