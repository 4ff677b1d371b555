"""What `recipe=nuplan` costs and learns on the dense town, beside an earlier checkout if one is given."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.checkout import in_turns, serving
from benchmarks.cuda import timed_recipe, training_parts
from benchmarks.meters import Usage
from benchmarks.recipe_runs import HERE, Recipe, data_keys
from benchmarks.table import Row, figure, gain

_COUNTED_STEPS = 3
_WINDOWS = 10


def recipe(bench: Bench) -> Iterator[Row]:
    sides = _sides(bench, bench.samples * bench.recipe_batch_size)
    counts = [_counts(side) for side in sides]
    yield gain("operator calls in an uncompiled step, views aside", "calls", *(one["step"] for one in counts))
    yield gain("the optimiser's among them", "calls", *(one["optimiser"] for one in counts))

    on_cpu = {"trainer.accelerator": "cpu", "trainer.limit_train_batches": bench.samples}
    seconds = in_turns(bench, *((side.root, "loader", side.arguments(on_cpu)) for side in sides))
    yield gain("loader, CPU time for a sample, both processes counted", "µs", *np.multiply(seconds, 1e6))
    yield gain("bytes sent for a sample", "kB", *(one["bytes_a_sample"] / 1e3 for one in counts))

    work = "peak memory of all processes, through three steps, rollouts and a closed-loop validation"
    yield gain(work, "MB", *(_driving(side).pss_mb for side in sides))
    work = f"compiling for {bench.device}, cold: the whole command of two steps and a validation"
    if bench.compiled:
        usages = [_compiling(side) for side in sides]
        yield gain(f"{work}, CPU time", "s", *(usage.cpu_s for usage in usages))
        yield gain("the same, wall clock", "s", *(usage.wall_s for usage in usages))
        yield gain("the same, peak memory of all processes", "MB", *(usage.pss_mb for usage in usages))
    else:
        yield Row(work, "not run: --no-compile")

    if bench.device == "cpu":
        yield Row("on a GPU, samples a second and the wait for the loader", "not run: there is no GPU")
        yield Row("on a GPU, the devkit's network against the devkit", "not run: there is no GPU")
    else:
        for prepare in training_parts(timed_recipe(bench)).values():
            yield from prepare()()


def _sides(bench: Bench, training_samples: int) -> list[Recipe]:
    data = data_keys(bench, training_samples)
    return [Recipe(bench, root, data) for root in (HERE, bench.checkout) if root]


def _counts(side: Recipe) -> dict[str, Any]:
    keys = {
        "trainer.accelerator": "cpu",
        "trainer.loader_workers": 1,
        # A whole epoch, so that no batch is sent ahead and then left unused.
        "trainer.limit_train_batches": _COUNTED_STEPS,
        "trainer.max_epochs": 1,
    }
    with serving(side.root, "counts", side.arguments(keys)) as turn:
        return dict(turn()["outcome"])


def _driving(side: Recipe) -> Usage:
    def keys(scenarios: int) -> dict[str, object]:
        rollouts = {"rollouts.at_steps": [2], "rollouts.scenarios": scenarios}
        validation = {"closed_loop.scenarios": scenarios, "trainer.limit_val_batches": 1}
        return {"trainer.max_steps": 3, **rollouts, **validation}

    side.train(keys(1) | {"trainer.batch_size": 2})  # compiles the kernels
    return side.train(keys(side.bench.scenarios), memory=True).usage


def _compiling(side: Recipe) -> Usage:
    # Inductor keeps its precompiled headers in the temporary folder, wherever its cache is.
    empty = {name: str(side.bench.folder()) for name in ("TORCHINDUCTOR_CACHE_DIR", "TMPDIR")}
    keys = {"trainer.compile": True, "trainer.max_steps": 2, "trainer.limit_val_batches": 1}
    return side.train(keys, empty, memory=True).usage


def losses(bench: Bench) -> Iterator[Row]:
    """Whether this checkout learns as the other does, given the same seed."""
    if bench.checkout is None:
        yield Row("losses against an earlier checkout", "not run: give --checkout")
        return
    ours, theirs = _sides(bench, bench.steps * bench.batch_size)
    curves = {"uncompiled": _curve(ours, 0)} | ({"compiled": _curve(ours, 0, True)} if bench.compiled else {})
    reference, other_seed = _curve(theirs, 0), _curve(theirs, 1)
    spread = _gap(other_seed, reference)
    for name, curve in curves.items():
        yield Row(
            f"loss at the end of {bench.steps} steps, {name}", f"{curve[-1]:.4g}", f"{reference[-1]:.4g}"
        )
        gap = _gap(curve, reference)
        work = "its mean gap to the other checkout's curve, against that between the other's two seeds"
        yield Row(work, figure(gap, "%"), figure(spread, "%"), "within" if gap <= spread else "outside")


def _curve(side: Recipe, seed: int, compiled: bool = False) -> np.ndarray:
    """The mean loss of each tenth of a training."""
    steps = side.bench.steps
    window = max(steps // _WINDOWS, 1)
    keys = {
        "seed": seed,
        "trainer.batch_size": side.bench.batch_size,
        "trainer.compile": compiled,
        "trainer.loader_workers": 1,
        "trainer.max_steps": steps,
        "trainer.log_every_steps": 1,
        "trainer.schedule.warmup_steps": window,
    }
    records = map(json.loads, (side.train(keys).output / "metrics.jsonl").read_text().splitlines())
    each_step = [record["train/loss"] for record in records if "train/loss" in record]
    return np.array([part.mean() for part in np.array_split(each_step, steps // window)])


def _gap(curve: np.ndarray, reference: np.ndarray) -> float:
    return float(100 * np.abs(curve / reference - 1).mean())
