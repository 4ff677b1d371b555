import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from planner import DrivingEnv
from planner.trainer import TrainerConfig
from tools.benchmarks.meters import run

SCRIPT = Path(__file__).parents[1] / "tools/benchmark.py"
TINY = "--scenarios=1", "--samples=2", "--batch-size=2", "--repeats=1", "--scale=200"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads memory from /proc")


def benchmark(*arguments, **variables):
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def table(done):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in done.stdout.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        (
            ["rules", "pdm", "plans", "ml"],
            [
                "`log_future`",
                "`idm`, nonreactive",
                "`idm`, reactive",
                "`pdm_closed`, reactive",
                "`score_plans`",
                "`ml`",
            ],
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
    heading, _, *rows = table(done)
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
@pytest.mark.long
def test_the_town_grows_until_it_holds_the_scenarios_wanted(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from benchmarks.bench import Bench

    bench = Bench(**dict.fromkeys(Bench.__annotations__) | {"towns": tmp_path})
    env = DrivingEnv(bench.with_scenarios(9500), split="all")
    assert 9500 <= len(env.scenarios) < 2 * 9500


@pytest.mark.slow
def test_a_command_is_charged_with_its_childrens_memory_and_time():
    child = "import time; held = b'x' * 200_000_000\nwhile time.process_time() < 1: pass"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    usage = run([sys.executable, "-c", parent], memory=True)
    assert 200 < usage.allocated_mb < 300
    assert usage.allocated_mb < usage.pss_mb < 300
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
    options = f"--checkout={SCRIPT.parents[1]}", f"--logs={town_root}", f"--work={tmp_path}"
    done = benchmark("checkout", *options, *TINY)
    assert done.returncode == 0, done.stderr
    rows = done.stdout.splitlines()[2:]
    assert [row.split()[1] for row in rows] == ["training", "`ml`,", "`train"]
    assert all(re.search(r"\| [\d.]+ times \|$", row) for row in rows)


@pytest.mark.slow
@pytest.mark.long
def test_the_simulator_is_timed_and_its_two_faces_are_compared(town_root, tmp_path):
    options = f"--checkout={SCRIPT.parents[1]}", f"--logs={town_root}", f"--work={tmp_path}"
    done = benchmark("simulator", "simulator_memory", "agreement", *TINY, *options)
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r" times \|", done.stdout)) == 9 and done.stdout.count("a vehicle's step") == 2
    assert done.stdout.count("`no_ego_at_fault_collisions` | 1 of 1 equal") == 2


@pytest.mark.slow
@pytest.mark.long
def test_the_exchange_of_gradients_is_timed_on_two_cpu_processes(town_cache, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from benchmarks.cuda import exchange

    bench = SimpleNamespace(repeats=1, folder=lambda: tmp_path)
    row = exchange(bench, town_cache, TrainerConfig(batch_size=2, accelerator="cpu", devices=2))
    assert row.ours.endswith(" ms") and row.ratio.endswith(" times")


@pytest.fixture
def small_on_cpu(town_root, tmp_path):
    sizes = *TINY, "--batch-size=1", "--steps=2"
    return *sizes, "--device=cpu", "--no-compile", f"--logs={town_root}", f"--work={tmp_path}"


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.timeout(1200)
def test_the_recipe_counts_and_learns_the_same_in_the_same_checkout(small_on_cpu):
    done = benchmark("recipe", "losses", f"--checkout={SCRIPT.parents[1]}", *small_on_cpu)
    assert done.returncode == 0, done.stderr
    step, optimiser, loader, sent, memory, *not_run, loss, gap = table(done)[2:]
    assert step[3] == optimiser[3] == sent[3] == "1 times"
    assert 0 < int(optimiser[1].split()[0]) < int(step[1].split()[0].replace(",", ""))
    assert loader[3].endswith(" times") and memory[3].endswith(" times")
    assert [row[1] for row in not_run] == ["not run: --no-compile", *["not run: there is no GPU"] * 2]
    assert loss[1] == loss[2]
    assert gap[1] == "0 %" != gap[2] and gap[3] == "within"


def test_a_checkouts_commands_still_find_what_is_on_the_callers_path(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    from benchmarks.recipe_runs import importing

    monkeypatch.setenv("PYTHONPATH", "/dependencies")
    assert importing(Path("/checkout")) == {"PYTHONPATH": "/checkout:/checkout/tools:/dependencies"}


@pytest.mark.slow
def test_without_a_gpu_the_check_runs_nothing():
    done = benchmark("gpu_check", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (2, "") and "no GPU" in done.stderr


CUDA_TESTS = """
import time, pytest
pytestmark = pytest.mark.cuda
def test_good(): pass
def test_bad(): assert False
def test_skipped(): pytest.skip()
def test_last(): time.sleep({seconds})
"""


def gpu_check(folder, last_test_s, *arguments):
    (folder / "pytest.ini").write_text("[pytest]\nmarkers = cuda")
    (folder / "test_some.py").write_text(CUDA_TESTS.format(seconds=last_test_s))
    done = benchmark("gpu_check", *arguments, PYTEST_ADDOPTS=str(folder / "test_some.py"))
    assert done.returncode == 1, done.stderr
    return {work: ours for work, ours, *_ in table(done)}


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_failing_part_of_the_check_is_a_row_among_the_others(small_on_cpu, tmp_path):
    (peer := tmp_path / "python").write_text("#!/bin/sh\necho 'ImportError: no devkit'; echo advice; exit 1")
    peer.chmod(0o755)
    rows = gpu_check(tmp_path, 0, *small_on_cpu, f"--peer-python={peer}", "--minutes=60")
    assert rows.keys() >= {"GPU", "torch", "commit", "the whole check"}
    assert rows["CUDA tests"].startswith("2 passed, 1 failed, 1 skipped")
    assert [work.split("::")[1] for work in rows if "::" in work] == ["test_bad`"]
    assert rows["the devkit's network"] == "failed: ImportError: no devkit"
    assert rows["`recipe=nuplan` on cpu, batch 8, uncompiled, its steps alone"].endswith(" samples/s")
    assert rows["its share of time spent waiting for the loader"].endswith(" %")
    assert [ours.split()[1] for work, ours in rows.items() if "planner=ml" in work] == ["ms"]


@pytest.mark.slow
def test_the_check_stops_what_outlasts_its_time_limit(small_on_cpu, tmp_path):
    rows = gpu_check(tmp_path, 3600, *small_on_cpu, "--minutes=0.01")
    assert "stopped at the time limit" in rows["CUDA tests"]
    assert "stopped at the time limit" in rows["generating and caching the data"]
