import pytest

from planner import InputError, Interaction, build_cache, simulate
from planner.datasets.nuplan import NuPlan
from planner.datasets.selection import index
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import select
from planner.support.hashing import LARGE_FILE_BYTES, bytes_to_hash
from planner.support.workers import Workers
from tests.datasets.recordings import copy_log
from tests.files import edit_in_place, opened


@pytest.fixture
def logs(real_logs, tmp_path, home):
    return [
        copy_log(source, tmp_path / f"logs/{name}.db") for name, source in zip("bc", real_logs, strict=False)
    ]


def tokens(root, **fields):
    selection = select(NuPlan(root, "none", trim_scenes=0), ScenarioFilter(**fields))
    assert not selection.failures
    return selection.tokens().tolist()


def test_a_second_run_opens_no_log(logs):
    first = tokens(logs[0].parent)
    with opened(".db") as names:
        assert tokens(logs[0].parent) == first
        assert tokens(logs[0].parent, log_names="c") == first[1380:]
    assert not names


def test_only_changed_and_added_logs_are_read_and_the_order_is_by_path(logs, real_logs):
    root = logs[0].parent
    before = tokens(root)
    copy_log(
        real_logs[1], logs[1], "DELETE FROM lidar_pc WHERE timestamp = (SELECT max(timestamp) FROM lidar_pc)"
    )
    added = copy_log(real_logs[2], root / "a.db")
    with opened(".db") as names:
        assert tokens(root) == tokens(added) + before[:-1]
    assert set(names) == {"a.db", "c.db"}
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


@pytest.mark.parametrize("workers", [1, 2])
def test_only_the_large_logs_that_are_used_are_read_through(town, tmp_path, home, monkeypatch, workers):
    monkeypatch.setattr(index, "_BYTES_WORTH_WORKERS", 0)
    padding = f"CREATE TABLE padding AS SELECT zeroblob({LARGE_FILE_BYTES})"
    paths = [copy_log(log.path, tmp_path / f"logs/{log.name}.db", padding) for log in town.logs]
    dataset, one = NuPlan(tmp_path / "logs", "none"), ScenarioFilter(limit_total_scenarios=1)
    select(dataset, one, hashed=False)
    assert all(map(bytes_to_hash, paths))
    ((drive, _),) = select(dataset, one, workers=Workers(workers)).by_drive()
    assert [path for path in paths if not bytes_to_hash(path)] == [drive.entry.log.path]
    assert drive.entry.digest == dataset.digest(drive.entry.log)


@pytest.mark.parametrize("padding", [0, LARGE_FILE_BYTES])
def test_an_edit_that_keeps_size_and_time_is_cached_anew_and_ends_a_run(interaction_root, tmp_path, padding):
    path = next(interaction_root.rglob("vehicle_tracks_000.csv"))
    path.write_bytes(path.read_bytes() + (b" " * 1023 + b"\n") * (padding // 1024))

    def built():
        return build_cache(Interaction(path), tmp_path / "cache").built

    def run():
        simulate(Interaction(path), "log_future", tmp_path / "run")

    first, _ = built(), run()
    assert first > 0 == built()
    edit_in_place(path, b",105.000,2.000,", b",105.000,2.500,")
    assert built() == first
    with pytest.raises(InputError, match="logs"):
        run()
