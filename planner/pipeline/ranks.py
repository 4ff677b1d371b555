"""Work that a training's processes do once: rank 0 leads it, and all take a share of its tasks."""

import os
import socket
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from planner.support.workers import Item, Result, Workers, usable_cores
from planner.trainer.distributed import Team
from planner.trainer.evaluation import Interrupted

T = TypeVar("T")


def once(
    team: Team,
    workers: Workers,
    folder: Path,
    work: Callable[[Workers], T],
    should_stop: Callable[[], bool] = lambda: False,
) -> T:
    """What `work` returns, on every rank. Its tasks may write to `folder`.

    Where each machine has a `folder` of its own, every rank does all the work.
    """
    member = _Member(team, _own_share(team, workers), should_stop)
    if not _all_see(team, folder):
        return work(member.workers)
    total = sum(team.share(member.workers.size)) if workers.executor == "local" else workers.size
    if team.is_main:
        result = work(_AllRanks(total if team.size > 1 else workers.count, member=member))
        return team.from_main(_Done(result)).result
    while not isinstance(order := team.from_main(None), _Done):
        for _ in member.take_part(*order):  # type: ignore[misc]
            pass
    return order.result


class _Done(NamedTuple):
    result: Any


class _Member(NamedTuple):
    team: Team
    workers: Workers
    should_stop: Callable[[], bool]

    def take_part(self, task: Callable[[Any], Any], items: list[Any]) -> Iterator[tuple[int, Any]]:
        """On rank 0, every rank's results as they come, each with its item's index."""
        team, workers = self.team, self.workers
        dealt_to = team.size if workers.executor == "local" else 1  # Ray spreads tasks itself
        own = range(team.rank, len(items), dealt_to) if team.rank < dealt_to else range(0)
        index_of = {id(items[index]): index for index in own}
        results = workers.run(task, [items[index] for index in own]) if own else iter(())
        left = len(items)
        while left:
            some = [(index_of[id(item)], result) for item, result in islice(results, workers.size)]
            count, stopping = team.tally(len(some), self.should_stop())
            if stopping:  # the signal may have killed workers too, so their results are not the tasks'
                raise Interrupted
            left -= count
            for part in team.to_main(some):
                yield from part


@dataclass(frozen=True)
class _AllRanks(Workers):
    member: Any = None

    def run(
        self, task: Callable[[Item], Result], items: Iterable[Item], gpus: int = 0
    ) -> Iterator[tuple[Item, Result | Exception]]:
        task, items = self.member.team.from_main((task, list(items)))
        return ((items[index], result) for index, result in self.member.take_part(task, items))


def _own_share(team: Team, workers: Workers) -> Workers:
    """`workers` is for a machine. Ranks divide its cores, unless a launcher has given each its own."""
    if team.size == 1 or workers.executor == "ray":
        return workers
    host = socket.gethostname()
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    here = [theirs for name, theirs in team.share((host, cores)) if name == host]
    if workers.count is None:
        return replace(workers, count=max(usable_cores() // sum(bool(cores & each) for each in here), 1))
    return replace(workers, count=max(workers.count // len(here), 1))


def _all_see(team: Team, folder: Path) -> bool:
    """Whether `folder` is one and the same for all."""
    if len(set(team.share((socket.gethostname(), folder.absolute())))) == 1:
        return True
    probe = folder / ".locks" / team.from_main(uuid.uuid4().hex)
    if team.is_main:
        with suppress(OSError):
            probe.mkdir(parents=True)
    team.tally()
    seen = all(team.share(probe.exists()))
    if team.is_main:
        with suppress(OSError):
            probe.rmdir()
    return seen
