import os

import pytest

from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import select
from tests.datasets.recordings import copy_log


@pytest.fixture
def logs(real_logs, tmp_path, home):
    return [
        copy_log(source, tmp_path / f"logs/{name}.db") for name, source in zip("bc", real_logs, strict=False)
    ]


def tokens(root, **fields):
    selection = select(NuPlan(root, "none", trim_scenes=0), ScenarioFilter(**fields))
    assert not selection.failures
    return selection.tokens().tolist()


def wipe_unnoticed(path):
    """Makes a log unreadable, but leaves its size and time."""
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_second_run_opens_no_log(logs):
    first = tokens(logs[0].parent)
    for path in logs:
        wipe_unnoticed(path)
    assert tokens(logs[0].parent) == first
    assert tokens(logs[0].parent, log_names="c") == first[1380:]


def test_only_changed_and_added_logs_are_read_and_the_order_is_by_path(logs, real_logs):
    root = logs[0].parent
    before = tokens(root)
    wipe_unnoticed(logs[0])
    copy_log(
        real_logs[1], logs[1], "DELETE FROM lidar_pc WHERE timestamp = (SELECT max(timestamp) FROM lidar_pc)"
    )
    added = copy_log(real_logs[2], root / "a.db")
    assert tokens(root) == tokens(added) + before[:-1]
    added.unlink()
    assert tokens(root) == before[:-1]


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:500], lambda data: data[:9000] + bytes(64) + data[9064:]]
)
def test_a_damaged_index_is_rebuilt(logs, home, spoil):
    before = tokens(logs[0].parent)
    (page,) = home.glob("indexes/*/*.npz")
    page.write_bytes(spoil(page.read_bytes()))
    assert tokens(logs[0].parent) == before
