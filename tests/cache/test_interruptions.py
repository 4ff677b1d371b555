"""Caching in real processes that are killed, doubled or starved of disk."""

import os
import random
import resource
import signal
import subprocess
import sys
import time

import pytest

from planner import NuPlan, ScenarioFilter, Workers, build_cache
from tests.cache.test_cache import files_of
from tests.datasets.recordings import later_log

pytestmark = pytest.mark.xdist_group("interruptions")

WANTED = ScenarioFilter(num_scenarios_per_type=20)


@pytest.fixture(scope="module")
def many(town_root, tmp_path_factory):
    """The town's logs over and over, enough to fill several shards."""
    root, logs = tmp_path_factory.mktemp("many"), sorted((town_root / "logs").iterdir())
    (root / "maps").symlink_to(town_root / "maps")
    for index in range(80):
        later_log(logs[index % len(logs)], root / f"log{index:02}.db", index)
    return root


@pytest.fixture(scope="module")
def unbroken(many, tmp_path_factory):
    path = tmp_path_factory.mktemp("unbroken")
    build_cache(NuPlan(many), path, scenario_filter=WANTED)
    assert len(list(path.glob("shard-*"))) >= 4
    return files_of(path)


def start(many, tmp_path, workers=1, **options):
    keys = [f"data.root={many}", "scenario_filter.num_scenarios_per_type=20", f"workers={workers}"]
    command = [sys.executable, "-m", "planner", "cache", *keys]
    return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.slow
def test_killed_at_random_moments_it_ends_as_an_unbroken_run(many, unbroken, tmp_path):
    draw = random.Random(0)
    for shards in (0, 1, 3):
        with start(many, tmp_path, start_new_session=True) as process:
            while (
                process.poll() is None and len({p.name for p in tmp_path.glob("cache/**/shard-*")}) <= shards
            ):
                time.sleep(0.005)
            time.sleep(draw.uniform(0, 0.1))
            os.killpg(process.pid, signal.SIGKILL)
    assert files_of(tmp_path / "cache") != unbroken
    kept = {shard: shard.stat().st_mtime_ns for shard in tmp_path.glob("cache/shard-*")}
    assert start(many, tmp_path).wait() == 0
    assert files_of(tmp_path / "cache") == unbroken
    assert kept and all(shard.stat().st_mtime_ns == written for shard, written in kept.items())


@pytest.mark.slow
def test_two_runs_at_once_end_as_one_does(many, unbroken, tmp_path):
    processes = [start(many, tmp_path), start(many, tmp_path, workers=2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert files_of(tmp_path / "cache") == unbroken


@pytest.mark.slow
def test_after_a_full_disk_it_says_so_and_continues(many, unbroken, tmp_path):
    limit = max(map(len, unbroken.values())) - 1  # writes past it fail as they do on a full disk
    full = start(many, tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    message = full.communicate()[1]
    assert full.returncode == 2
    assert ".npz: File too large" in message and "Traceback" not in message
    assert start(many, tmp_path).wait() == 0
    assert files_of(tmp_path / "cache") == unbroken


@pytest.mark.slow
def test_ray_builds_the_same_files(many, unbroken, tmp_path):
    pytest.importorskip("ray")
    build_cache(NuPlan(many), tmp_path, scenario_filter=WANTED, workers=Workers(2, "ray"))
    assert files_of(tmp_path) == unbroken
