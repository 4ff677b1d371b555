import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from planner.trainer import TrainerConfig
from tools.benchmarks.meters import run

SCRIPT = Path(__file__).parents[1] / "tools/benchmark.py"
TINY = "--scenarios=1", "--samples=2", "--batch-size=2", "--repeats=1", "--scale=200"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads memory from /proc")


def benchmark(*arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        (
            ["rules", "pdm", "ml"],
            ["`log_future`", "`idm`, nonreactive", "`idm`, reactive", "`pdm_closed`, reactive", "`ml`"],
        ),
        (
            ["caching", "training", "loader"],
            ["caching, default", "caching, devkit", "isolated", "training step", "peak rate", "loader"],
        ),
    ],
)
def test_without_a_peer_every_row_has_our_own_figure(town_root, tmp_path, sections, expected):
    done = benchmark(*sections, *TINY, f"--logs={town_root}", f"--work={tmp_path}")
    assert done.returncode == 0, done.stderr
    heading, _, *rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()
    ]
    assert heading == ["Work", "Ours", "Against", "Ratio"]
    for _, ours, against, ratio in rows:
        assert re.fullmatch(r"[\d,.]+ \S+", ours)
        assert against == ratio == ""
    assert [words for words in expected if not any(words in row[0] for row in rows)] == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.long
def test_both_datasets_with_a_map_each_are_copied_and_measured(shared, tmp_path):
    data = f"--waymo={shared / 'waymo'}", f"--argoverse={shared / 'argoverse/forecasting'}"
    done = benchmark("maps", *TINY, *data, f"--work={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert (
        "| 3,560 samples | 356 samples |" in done.stdout and "| 1,800 samples | 180 samples |" in done.stdout
    )


@pytest.mark.slow
@pytest.mark.long
def test_two_workers_are_timed_for_both_planners(town_root, tmp_path):
    done = benchmark("commands", *TINY, f"--logs={town_root}", f"--work={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert (
        re.findall(r"two workers against one, \d+ `(\w+)`", done.stdout) == ["idm"] * 3 + ["pdm_closed"] * 3
    )


@pytest.mark.slow
def test_two_workers_show_the_turn_with_the_median_gain(town, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from benchmarks.simulation import two_workers

    seconds = {  # by scenarios and workers, in the order of the turns
        (50, 1): [24, 22, 20],
        (50, 2): [12, 20, 12.5],
        (2, 1): [99, 2, 2, 2],
        (2, 2): [99, 4, 4, 3.5],
    }

    def command(*keys):
        count, workers = (int(key.split("=")[1]) for key in keys[-2:])
        wall_s = seconds[count, workers].pop(0)
        return SimpleNamespace(wall_s=wall_s, cpu_s=wall_s * workers)

    rows = list(two_workers(SimpleNamespace(ordinary=town, repeats=3, command=command), "idm", 50))
    assert [(row.work.split(", ")[-1], row.ours, row.against) for row in rows] == [
        ("the whole command (turns: 1.10 to 2.00)", "12.5 s", "20 s"),
        ("start-up left out (turns: 1.25 to 2.75)", "9 s", "18 s"),
        ("CPU (turns: 0.55 to 1.00)", "25 s", "20 s"),
    ]


@pytest.mark.slow
def test_a_command_is_charged_with_its_childrens_memory_and_time():
    child = "import time; held = b'x' * 200_000_000\nwhile time.process_time() < 1: pass"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    usage = run([sys.executable, "-c", parent], memory=True)
    assert 200 < usage.allocated_mb < 300
    assert usage.cpu_s >= 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argument", "named"), [("cashing", "no section is called cashing"), ("--peer-python=/none", "/none")]
)
def test_bad_arguments_are_named(argument, named):
    done = benchmark(argument)
    assert done.returncode == 2
    assert named in done.stderr


@pytest.mark.slow
@pytest.mark.long
def test_a_checkout_is_timed_against_this_one(town_root, tmp_path):
    options = f"--checkout={SCRIPT.parents[1]}", "--no-compile", f"--logs={town_root}", f"--work={tmp_path}"
    done = benchmark(*options, *TINY)
    assert done.returncode == 0, done.stderr
    rows = done.stdout.splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["training", "loader", "`ml`,", "`train"]
    assert all(re.search(r"\| [\d.]+ times \|$", row) for row in rows)


@pytest.mark.slow
@pytest.mark.long
def test_the_environment_is_timed_and_compared_with_the_official_loop(town_root, tmp_path):
    done = benchmark("environment", "agreement", *TINY, f"--logs={town_root}", f"--work={tmp_path}")
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"`DrivingEnv`.* times \|", done.stdout)) == 4
    assert done.stdout.count("`no_ego_at_fault_collisions` | 1 of 1 equal") == 2


@pytest.mark.slow
@pytest.mark.long
def test_the_gpu_sections_work_on_two_cpu_processes(town_cache, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from benchmarks.cuda import exchange, throughput

    bench = SimpleNamespace(cache=town_cache, repeats=1, samples=2, folder=lambda: tmp_path)
    config = TrainerConfig(batch_size=2, accelerator="cpu", devices=2)
    rows = [
        *throughput("training", bench, config, torch.device("cpu"), compile=False),
        exchange(bench, config),
    ]
    assert [row.ours.split()[1] for row in rows] == ["samples/s", "samples/s", "%", "ms"]
    assert rows[-1].ratio.endswith(" times")
