"""Whether costs grow with the dataset: whole commands on `--scale` samples, against a tenth as many."""

import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import SAMPLE, Bench, data_options, linked
from benchmarks.meters import Usage, cpu_seconds, folder_bytes, warm_median
from benchmarks.table import Row, gain, growth
from benchmarks.training import loader_rate, training_rate
from planner import Cache, NuPlan, ScenarioFilter, Workers
from planner.datasets.selection.select import Needs, select

_SAMPLES_A_LISTED_LOG = 500  # a million samples go with 2,000 logs, and 1,000 scenarios chosen from them
_STEPS = 6


class Costs(NamedTuple):
    samples: int
    cache_bytes: int
    caching: Usage
    one_step: Usage
    training: Usage
    loader_rate: float
    training_rate: float

    def figures(self) -> dict[tuple[str, str], float]:
        return {
            ("caching on two workers, CPU a sample", "µs"): 1e6 * self.caching.cpu_s / self.samples,
            ("caching, peak allocated memory", "MB"): self.caching.allocated_mb,
            ("loader, CPU a sample", "µs"): 1e6 / self.loader_rate,
            ("training, CPU a sample", "ms"): 1e3 / self.training_rate,
            ("training with two loader workers, peak allocated memory", "MB"): self.training.allocated_mb,
        }


def scale(bench: Bench) -> Iterator[Row]:
    source = NuPlan(bench.dense.roots, bench.dense.map_index, trim_scenes=0)
    _cache(bench, source, bench.folder(), 1)  # compiles the kernels and stores the map
    small, large = (_costs(bench, source, count) for count in (max(bench.scale // 10, 2), bench.scale))
    sizes = f"{large.samples:,} samples against {small.samples:,}"
    for (work, unit), value in large.figures().items():
        yield growth(f"{sizes}: {work}", unit, value, small.figures()[work, unit])
    for name in ("caching", "training"):
        in_large, in_small = (getattr(costs, name).mapped_mb for costs in (large, small))
        yield growth(f"{sizes}: {name}, peak resident pages of files", "MB", in_large, in_small)
    yield gain(f"caching {large.samples:,} samples, CPU", "s", large.caching.cpu_s)
    yield gain("the same, wall clock", "s", large.caching.wall_s)
    yield gain("their cache", "MB", large.cache_bytes / 1e6)
    yield gain("the first `planner train` on it, to the end of one step, CPU", "s", large.one_step.cpu_s)
    yield gain("the same, wall clock", "s", large.one_step.wall_s)
    yield from _selection(bench, source)


def _costs(bench: Bench, source: NuPlan, count: int) -> Costs:
    path = bench.folder()
    caching = _cache(bench, source, path, count)
    train = (
        *("train", f"cache.path={path}", f"trainer.batch_size={bench.batch_size}", "trainer.accelerator=cpu"),
        *("trainer.loader_workers=2", "trainer.limit_val_batches=1"),
    )
    one_step = bench.command(*train, "trainer.max_steps=1")
    training = bench.command(*train, f"trainer.max_steps={_STEPS}", memory=True)
    cache = Cache(path)
    rates = loader_rate(cache, bench.samples, 0), training_rate(cache, _STEPS, bench.batch_size)
    costs = Costs(len(cache), folder_bytes(path), caching, one_step, training, *rates)
    shutil.rmtree(path)
    return costs


def _cache(bench: Bench, source: NuPlan, path: Path, count: int) -> Usage:
    keys = keys_of_links(bench, source, count)
    return bench.command("cache", *keys, f"cache.path={path}", "workers=2", memory=True)


def keys_of_links(bench: Bench, source: NuPlan, count: int, least_logs: int = 1) -> list[str]:
    """Selects `count` samples of newly linked logs, which therefore have to be indexed too."""
    samples_a_log = len(select(source, None, SAMPLE)) / len(source.logs)
    dataset = linked(source, bench.folder(), max(math.ceil(count / samples_a_log), least_logs))
    return [*data_options(dataset), "data.trim_scenes=0", f"scenario_filter.limit_total_scenarios={count}"]


def _selection(bench: Bench, source: NuPlan) -> Iterator[Row]:
    logs = max(bench.scale // _SAMPLES_A_LISTED_LOG, 2)
    dataset, wanted = linked(source, bench.folder(), logs), ScenarioFilter(limit_total_scenarios=logs // 2)

    def choose() -> None:
        reader = type(dataset)(dataset.roots, dataset.map_index, dataset.trim_scenes)
        select(reader, wanted, Needs.simulation(), workers=Workers(2))

    yield gain(f"indexing {logs:,} logs, CPU", "s", cpu_seconds(choose))
    seconds = warm_median(choose, bench.repeats)
    yield gain(f"selecting {logs // 2:,} scenarios from them, CPU", "s", seconds)
