"""This checkout against an earlier one: each with its default network, on the same data, in turns."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import DENSE_TOWN, Bench, data_options, spread_tokens
from benchmarks.recipe_runs import HERE, importing, run_planner
from benchmarks.scale import keys_of_links
from benchmarks.table import Row, gain
from planner import Cache, NuPlan
from planner.datasets.selection.select import Needs

Turn = Callable[[], dict[str, Any]]
"""Does the work once, and gives its `seconds` and an `outcome` that both sides must agree on."""


def checkout(bench: Bench) -> Iterator[Row]:
    if bench.checkout is None:
        yield Row("an earlier checkout", "not run: give --checkout")
        return
    sides, cache = (HERE, bench.checkout), bench.folder()
    first_logs = ",".join(log.name for log in bench.dense.logs[: DENSE_TOWN.logs])
    # By the earlier checkout, whose files both can read.
    _cache(
        bench, bench.checkout, cache, *data_options(bench.dense), f"scenario_filter.log_names={first_logs}"
    )

    weights = {side: _default_network(bench, side, cache) for side in sides}
    ours, theirs = in_turns(
        bench, *((side, "step", cache, weights[side], bench.batch_size) for side in sides)
    )
    yield gain(f"training step, default model, {bench.batch_size} scenes", "ms", 1e3 * ours, 1e3 * theirs)

    town, tokens = bench.ordinary, spread_tokens(bench.ordinary, bench.scenarios, Needs.simulation())
    driving = "ml", town.roots[0], town.map_index, tokens
    ours, theirs = in_turns(bench, *((side, *driving, weights[side], bench.folder()) for side in sides))
    yield gain(f"`ml`, a scenario of {len(tokens)}", "ms", 1e3 * ours, 1e3 * theirs)
    yield _start_up(bench, sides)


def in_turns(bench: Bench, *served: tuple[Any, ...]) -> list[float]:
    """The seconds of one or two tasks of `checkout_tasks`, each given as a checkout, a name and arguments."""
    with ExitStack() as stack:
        return _median_turn([stack.enter_context(serving(*each)) for each in served], bench.repeats)


def _median_turn(sides: Sequence[Turn], repeats: int) -> list[float]:
    """Both sides' seconds in the turn with the median ratio. The first turn loads and compiles."""
    outcomes = [side()["outcome"] for side in sides]
    if not np.allclose(outcomes[0], outcomes[-1], rtol=1e-3, atol=1e-4):
        raise RuntimeError(f"The two sides compute different things: {outcomes[0]} and {outcomes[-1]}.")
    turns = [[side()["seconds"] for side in sides] for _ in range(repeats)]
    return sorted(turns, key=lambda turn: (turn[0] / turn[-1], turn[0]))[repeats // 2]


@contextmanager
def serving(root: Path, *task: Any) -> Iterator[Turn]:
    script = Path(__file__).with_name("checkout_tasks.py")
    command = [sys.executable, "-P", str(script), json.dumps(task, default=str)]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | importing(root), **pipes) as process:

        def turn() -> dict[str, Any]:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise RuntimeError(f"{root} failed at the task {task[0]}.")
            return dict(json.loads(answer))

        yield turn


def _cache(bench: Bench, root: Path, path: Path, *keys: str) -> None:
    run_planner(root, "cache", *keys, f"cache.path={path}", f"output_dir={bench.folder()}")


def _default_network(bench: Bench, root: Path, cache: Path) -> Path:
    """A checkpoint after one step."""
    trainer, output = (
        ("max_steps=1", "batch_size=2", "limit_val_batches=0", "accelerator=cpu"),
        bench.folder(),
    )
    run_planner(
        root, "train", f"cache.path={cache}", f"output_dir={output}", *(f"trainer.{key}" for key in trainer)
    )
    return output / "checkpoints/last.pt"


def _start_up(bench: Bench, sides: Sequence[Path]) -> Row:
    options = keys_of_links(
        bench, NuPlan(bench.dense.roots, bench.dense.map_index, trim_scenes=0), bench.scale
    )
    paths = [bench.folder() for _ in sides]  # a cache is completed only by the code that began it
    for root, path in zip(sides, paths, strict=True):
        _cache(bench, root, path, *options)
    trainer = "max_steps=1", "limit_val_batches=1", "accelerator=cpu", f"batch_size={bench.batch_size}"
    command = "train", *options, *(f"trainer.{key}" for key in trainer)

    def turn(root: Path, cache: Path) -> dict[str, Any]:
        output = bench.folder()
        seconds = run_planner(root, *command, f"cache.path={cache}", f"output_dir={output}").wall_s
        summary = json.loads((output / "summary.json").read_text())
        return {
            "seconds": seconds,
            "outcome": [summary["cache"]["built"], summary["metrics"]["val/constant_velocity_ade"]],
        }

    ours, theirs = _median_turn(
        [partial(turn, *each) for each in zip(sides, paths, strict=True)], bench.repeats
    )
    work = f"`train data.root=…` on {len(Cache(paths[0])):,} cached samples, one step, wall clock"
    return gain(work, "s", ours, theirs)
