"""A training's processes, and work that they do only once: rank 0 leads it, and all take a share of its tasks."""

import socket
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from planner.support.workers import Item, Result, Workers
from planner.trainer import Trainer, TrainerConfig
from planner.trainer.distributed import ProcessGroup
from planner.trainer.evaluation import Interrupted

T = TypeVar("T")


def make_trainer(
    config: TrainerConfig | None, output_dir: str | Path, seed: int, workers: Workers
) -> Trainer:
    config = config or TrainerConfig()
    return Trainer(config, output_dir, seed, executor=workers.executor, ray_address=workers.ray_address)


def once(
    group: ProcessGroup,
    workers: Workers,
    folder: Path,
    work: Callable[[Workers], T],
    should_stop: Callable[[], bool] = lambda: False,
) -> T:
    """What `work` returns, on every rank. Its tasks may write to `folder`.

    Where each machine has a `folder` of its own, every rank does all the work.
    """
    own = own_share(group, workers)
    if not all_see(group, folder):
        return work(own)
    total = sum(group.all_gather(own.size)) if workers.executor == "local" else workers.size
    take_part = partial(share_out, group, own, should_stop=should_stop)
    if group.is_main:
        result = work(_AllRanks(total if group.size > 1 else workers.count, group=group, take_part=take_part))
        return group.broadcast(_Done(result)).result
    while not isinstance(order := group.broadcast(None), _Done):
        for _ in take_part(*order):  # type: ignore[misc]
            pass
    return order.result


def share_out(
    group: ProcessGroup,
    workers: Workers,
    task: Callable[[Item], Result],
    items: Sequence[Item],
    should_stop: Callable[[], bool],
) -> Iterator[tuple[Item, Result | Exception]]:
    """Each rank runs its share of the same items, with its own `workers` and `task`. Rank 0 gets all results."""
    dealt_to = group.size if workers.executor == "local" else 1  # Ray spreads tasks itself
    own = range(group.rank, len(items), dealt_to) if group.rank < dealt_to else range(0)
    index_of = {id(items[index]): index for index in own}
    results = workers.run(task, [items[index] for index in own]) if own else iter(())
    left = len(items)
    while left:
        some = [(index_of[id(item)], result) for item, result in islice(results, workers.size)]
        count, stopping = group.sum_counts(len(some), should_stop())
        if stopping:  # the signal may have killed workers too, so their results are not the tasks'
            raise Interrupted
        left -= count
        for part in group.gather(some):
            yield from ((items[index], result) for index, result in part)


class _Done(NamedTuple):
    result: Any


@dataclass(frozen=True, kw_only=True)
class _AllRanks(Workers):
    group: ProcessGroup
    take_part: Callable[..., Iterator[Any]]

    def run(
        self, task: Callable[[Item], Result], items: Iterable[Item], gpus: int = 0
    ) -> Iterator[tuple[Item, Result | Exception]]:
        return self.take_part(*self.group.broadcast((task, list(items))))


def own_share(group: ProcessGroup, workers: Workers) -> Workers:
    """`workers` is for a machine. Ranks divide its cores, unless a launcher has given each its own."""
    if group.size == 1 or workers.executor == "ray":
        return workers
    if workers.count is None:
        return replace(workers, count=group.own_cores())
    return replace(workers, count=max(workers.count // group.local_size(), 1))


def all_see(group: ProcessGroup, folder: Path) -> bool:
    """Whether `folder` is one and the same for all."""
    if len(set(group.all_gather((socket.gethostname(), folder.absolute())))) == 1:
        return True
    probe = folder / ".locks" / group.broadcast(uuid.uuid4().hex)
    if group.is_main:
        with suppress(OSError):
            probe.mkdir(parents=True)
    group.barrier()
    seen = all(group.all_gather(probe.exists()))
    if group.is_main:
        with suppress(OSError):
            probe.rmdir()
    return seen
