"""Datasets with a map for each scenario: how fast they are read, and whether costs grow with their number."""

import shutil
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import repeated
from benchmarks.bench import Bench
from benchmarks.meters import folder_bytes, warm_median
from benchmarks.table import Row, figure, growth
from benchmarks.training import loader_rate
from planner import Argoverse, Cache, InputError, Log, Waymo
from planner.datasets.waymo.tfrecord import Place, checksum, read_record

_SAMPLES_A_SCENARIO = 50  # a million samples go with 20,000 scenarios
_RECORDS_A_SHARD = 500
_ID_FIELD = b"\x2a\x10"  # field 5, of 16 bytes; of two, a reader keeps the last

Copier = Callable[[list[Log], Path, int], None]


def maps(bench: Bench) -> Iterator[Row]:
    if not (bench.waymo or bench.argoverse):
        raise InputError("maps: give --waymo or --argoverse, a folder with two or more scenarios.")
    if root := bench.waymo:
        count = len(Waymo(root).logs)
        seconds = warm_median(lambda: _read_all(Waymo(root)), bench.repeats)
        yield Row(
            f"reading {count:,} Waymo scenarios with their maps", figure(count / seconds, "scenarios/s")
        )
        smallest = sorted(Waymo(root).logs, key=lambda log: Place(*log.part).size)
        yield from _growth(bench, "waymo", smallest[:2], _rekeyed)
    if bench.argoverse:
        dataset = Argoverse(bench.argoverse)
        smallest = sorted(dataset.logs, key=lambda log: dataset.map_file(log, "").stat().st_size)
        yield from _growth(bench, "argoverse", smallest[:2], _linked)


def _read_all(dataset: Waymo) -> None:
    for log in dataset.logs:
        dataset.read(log)


def _growth(bench: Bench, name: str, logs: list[Log], copy: Copier) -> Iterator[Row]:
    count = max(bench.scale // _SAMPLES_A_SCENARIO, 20)
    _costs(bench, name, logs, copy, 2)  # compiles the kernels
    small, large = (_costs(bench, name, logs, copy, size) for size in (count // 10, count))
    for (work, unit), value in large.items():
        yield growth(
            f"{name}, {count:,} scenarios against {count // 10:,}: {work}", unit, value, small[work, unit]
        )


def _costs(
    bench: Bench, name: str, logs: list[Log], copy: Copier, count: int
) -> dict[tuple[str, str], float]:
    """Of whole commands, which list and index the logs too, and cache every frame."""
    root, path = bench.folder(), bench.folder()
    copy(logs, root, count)
    reader = f"{repeated.__file__}:RepeatedArgoverse" if copy is _linked else name
    caching = bench.command(
        "cache", f"data={reader}", f"data.root={root}", f"cache.path={path}", "workers=1", memory=True
    )
    shutil.rmtree(root)
    keys = "trainer.max_steps=1", "trainer.limit_val_batches=1", f"trainer.batch_size={bench.batch_size}"
    training = bench.command("train", f"cache.path={path}", "trainer.accelerator=cpu", *keys, memory=True)
    cache = Cache(path)
    loader_rate(cache, bench.samples, 0)  # brings their pages into memory
    costs = {
        ("caching, CPU a sample", "µs"): 1e6 * caching.cpu_s / len(cache),
        ("caching, peak allocated memory", "MB"): caching.allocated_mb,
        ("shuffled loading, CPU a sample", "µs"): 1e6 / loader_rate(cache, bench.samples, 0),
        ("`planner train` to the end of one step, CPU", "s"): training.cpu_s,
        ("the same, peak allocated memory", "MB"): training.allocated_mb,
        ("the cache", "samples"): len(cache),
        ("the cache", "files"): sum(file.is_file() for file in path.rglob("*")),
        ("the cache", "MB"): folder_bytes(path) / 1e6,
    }
    shutil.rmtree(path)
    return costs


def _rekeyed(logs: list[Log], folder: Path, count: int) -> None:
    records = [read_record(log.path, Place(*log.part)) for log in logs]
    for index in range(count):
        data = records[index % len(records)] + _ID_FIELD + f"{index:016x}".encode()
        size = struct.pack("<Q", len(data))
        with (folder / f"copies.tfrecord-{index // _RECORDS_A_SHARD:05}").open("ab") as shard:
            shard.writelines(part + struct.pack("<I", checksum(part)) for part in (size, data))


def _linked(logs: list[Log], folder: Path, count: int) -> None:
    for index in range(count):
        log, own = logs[index % len(logs)], folder / f"{index:08}"
        own.mkdir()
        for name in ("scenario_{}.parquet", "log_map_archive_{}.json"):
            (own / name.format(own.name)).symlink_to(log.path.with_name(name.format(log.name)))
