"""Workers whose tasks put requests to the process that started them, which answers several at once."""

import math
import mmap
import os
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from multiprocessing.reduction import recv_handle, send_handle
from typing import IO, Any, NamedTuple

from planner.support.processes import Supervisor
from planner.support.worker_process import WorkerProcess, compile_notice, to_parent
from planner.support.workers import ONE_THREAD, Item, Result, Workers

MOST_SERVED = 16  # workers for one process by default; more would only wait for it
_ALIGNMENT = 64


@dataclass(frozen=True, kw_only=True)
class ServedWorkers(Workers):
    """Local processes for one task, which may call `ask`. They stay up between runs, until `close`.

    `serve` maps requests to their replies. It gets one from each worker of a team that is still at its item, so
    which requests meet depends on the items alone, never on timing. While one team is served, the others work.
    A request's arrays are valid only during that call.
    """

    serve: Callable[[list[Any]], Sequence[Any]]
    teams: int = 1
    _supervisor: Supervisor["_Client"] = field(default_factory=Supervisor, init=False)
    _compile_notice: Any = field(default_factory=compile_notice, init=False)

    @property
    def in_process(self) -> bool:
        return False

    def run(
        self, task: Callable[[Item], Result], items: Iterable[Item], gpus: int = 0
    ) -> Iterator[tuple[Item, Result | Exception]]:
        """Workers take their items together, so that none waits for another to read or to store."""
        items = list(items)
        for start in range(0, len(items), self.size):
            wave = items[start : start + self.size]
            try:
                results = self._run_wave(task, wave)
            except BaseException:
                self._supervisor.end(0)
                raise
            yield from zip(wave, results, strict=True)

    def close(self) -> None:
        self._supervisor.end()

    def _run_wave(self, task: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        clients, results = self._started(task, len(items)), dict[_Client, Any]()
        for client, item in zip(clients, items, strict=True):
            client.submit(item)
        while len(results) < len(clients):
            for team in range(self.teams):
                heard = {one: one.result() for one in clients[team :: self.teams] if one not in results}
                asking = {one: one.read(said) for one, said in heard.items() if isinstance(said, _Request)}
                results |= {one: said for one, said in heard.items() if one not in asking}
                replies = self.serve(list(asking.values())) if asking else ()
                for client, reply in zip(asking, replies, strict=True):
                    client.submit(reply)
        return [results[client] for client in clients]

    def _started(self, task: Callable[[Any], Any], count: int) -> list["_Client"]:
        alive = [client for client in self._supervisor.children if client.is_alive]
        new = (_Client(task, ONE_THREAD, self._compile_notice, alone=False) for _ in range(len(alive), count))
        return (alive + self._supervisor.start(new))[:count]


def even_groups(items: Sequence[Any], workers: int, most: int) -> list[Sequence[Any]]:
    """Runs of at most `most` neighbours, as many for each worker, which are then done together."""
    count = min(workers * math.ceil(len(items) / (workers * most)), len(items))
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


class _Request(NamedTuple):
    """Its arrays are in a file that both processes hold, since a socket would make the server copy them."""

    pickled: bytes
    spans: list[tuple[int, int]]  # of the arrays in that file
    has_new_file: bool  # which then follows on the socket


class _Client(WorkerProcess):
    _memory = memoryview(bytearray())

    def read(self, request: _Request) -> Any:
        if request.has_new_file:
            with os.fdopen(recv_handle(self.channel), "r+b") as file:
                self._memory = memoryview(mmap.mmap(file.fileno(), 0))
        return pickle.loads(request.pickled, buffers=[self._memory[slice(*span)] for span in request.spans])


def ask(request: Any) -> Any:
    """In a task of ServedWorkers, the reply to a request."""
    buffers: list[pickle.PickleBuffer] = []
    pickled, spans, end = pickle.dumps(request, 5, buffer_callback=buffers.append), [], 0
    for buffer in buffers:
        spans.append((end, end + buffer.raw().nbytes))
        end = -(-spans[-1][1] // _ALIGNMENT) * _ALIGNMENT
    file, channel = _shared_file(), to_parent()
    if has_grown := os.fstat(file.fileno()).st_size < end:
        file.truncate(2 * end)
    for buffer, (start, _) in zip(buffers, spans, strict=True):
        file.seek(start)
        file.write(buffer.raw())
    file.flush()
    channel.send(_Request(pickled, spans, has_grown))
    if has_grown:
        send_handle(channel, file.fileno(), os.getppid())
    return channel.recv()


@cache
def _shared_file() -> IO[bytes]:
    return tempfile.TemporaryFile()
