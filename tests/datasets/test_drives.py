"""A log is its drive, under any name and in any file. All logs here are made up."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import planner
from planner import Argoverse, InputError, Interaction, NuPlan, ScenarioFilter, Split, Waymo
from planner.datasets.marks import frame_marks, marks_text, overlapping
from planner.datasets.selection.select import select
from planner.datasets.selection.splits import as_metadata, from_metadata, logs_of, with_groups
from planner.learning.sampling import Sampling
from planner.learning.training_data import requests_for, select_all, split_all
from planner.support.plugins import load
from tests.datasets.made_up_sites import READER, write_site
from tests.datasets.made_up_waymo import drive, write_shard
from tests.datasets.recordings import copy_log

Sites = load(READER, "data")

pytestmark = pytest.mark.usefixtures("home")


def names(dataset, split=None, wanted=None, **options):
    return {one.entry.log.name for one, _ in select(dataset, wanted, split=split, **options).by_drive()}


def learnt_from(dataset):
    """As it comes back from a checkpoint."""
    selection = select(dataset)
    return set(from_metadata(as_metadata(with_groups(names(dataset), dataset.groups, selection.marks))))


def sides(dataset, cache, wanted=None, split=None):
    """The logs that a training learns from and validates on."""
    requests = requests_for(dataset, cache, wanted, split or Split(), 0)
    selected = select_all(requests, None, planner.Workers())
    (part,) = split_all(requests, selected, Sampling(), (), ()).values()
    return [set(selected[""].cache.contents.logs_among(rows)) for rows in (part.train, part.val)]


def cut(source, target, start_ms, stop_ms):
    """A window of a site's drive, with a clock and ids of its own, in another order and with other line ends."""
    header, *rows = source.read_text().splitlines()
    rows = [row.split(",", 1) for row in reversed(rows)]
    kept = [f"{int(ms) - start_ms},x{rest}" for ms, rest in rows if start_ms <= int(ms) < stop_ms]
    target.write_bytes("\r\n".join([header, *kept]).encode())


@pytest.fixture
def site(tmp_path):
    return write_site(tmp_path / "sites/north", 4)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(*[st.integers(0, 1500)] * 2, *[st.integers(1, 600)] * 2)
def test_windows_share_a_mark_if_they_share_an_end_or_8_s_and_never_without_a_frame(a, b, a_count, b_count):
    one, other = np.arange(a, a + a_count), np.arange(b, b + b_count)
    first, second = (marks_text(frame_marks(frames, frames * 50_000)) for frames in (one, other))
    shared, is_found = len(np.intersect1d(one, other)), bool(overlapping({"one": first}, [second]))
    is_inside = (a - b) * (one[-1] - other[-1]) < 0
    assert is_found == (shared > 0) or (is_inside and shared < 160)


def test_marks_stay_those_that_checkpoints_have_stored(site):
    dataset = Sites(site)
    of_tracks = dataset.marks(dataset.logs[0], dataset.frames(dataset.logs[0]))
    assert frame_marks(np.arange(9), np.arange(9)).sum() == 6764982530023152503
    assert of_tracks[1:].sum() == 11154875421362710842


def test_a_vacuumed_copy_of_a_held_out_log_neither_trains_nor_counts(town, tmp_path, caplog):
    first, second, _ = (log.path for log in town.logs)
    copy_log(first, tmp_path / "logs/train/first.db")
    copy_log(second, tmp_path / "logs/val/second.db")
    copy_log(second, tmp_path / "logs/train/a.db", "PRAGMA page_size = 8192", "VACUUM")
    dataset = NuPlan(tmp_path / "logs", "none")
    assert [names(dataset, side) for side in ("train", "val", None)] == [
        {"first"},
        {"second"},
        {"first", "second"},
    ]
    assert "copies of other logs: a." in caplog.text
    only_training = ScenarioFilter(log_names=("first", "a"), limit_total_scenarios=60)
    for source in (dataset, None):
        assert sides(source, tmp_path / "cache", only_training)[0] == {"first"}


def test_a_nuplan_log_that_shares_frames_with_a_held_out_one_does_not_train(town, tmp_path):
    middle = "(SELECT avg(timestamp) FROM lidar_pc)"
    for name, where in (
        ("val/b", f"< {middle}"),
        ("train/a", f"> {middle} + 2e5"),
        ("train/c", f">= {middle}"),
    ):
        copy_log(town.logs[0].path, tmp_path / f"{name}.db", f"DELETE FROM lidar_pc WHERE timestamp {where}")
    dataset = NuPlan(tmp_path, "none", trim_scenes=0)
    assert [names(dataset, side) for side in ("train", "val")] == [{"c"}, {"b"}]
    assert names(dataset, learnt=learnt_from(NuPlan(tmp_path / "val", "none", trim_scenes=0))) == {"c"}


@pytest.mark.parametrize("seed", range(6))
def test_copies_move_no_log_in_a_draw(site, seed):
    before = {side: logs_of(Split(side, seed=seed), Sites(site).layout) for side in ("train", "val")}
    for path in list(site.glob("drive_*")):
        path.with_stem(f"{path.stem} (1)").write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert {side: names(Sites(site), Split(side, seed=seed)) for side in before} == before


def test_renamed_logs_keep_their_sides_in_a_cache_and_count_once(site, tmp_path):
    before = sides(Sites(site), tmp_path / "cache")
    for path in list(site.glob("drive_*")):
        path.rename(path.with_stem(f"{path.stem}c"))
    renamed = [{f"{name}c" for name in side} for side in before]
    assert sides(Sites(site), tmp_path / "fresh") != renamed == sides(Sites(site), tmp_path / "cache")
    assert sides(None, tmp_path / "cache") == before


def test_windows_of_ones_own_drive_are_kept_apart_wherever_they_start(site, tmp_path):
    whole = (site / "drive_north_0.csv").rename(tmp_path / "whole.csv")
    for name, start_ms, stop_ms in (("early", 0, 9000), ("across", 7040, 16000), ("late", 13000, 20000)):
        cut(whole, site / f"drive_{name}.csv", start_ms, stop_ms)
    splitter = tmp_path / "s.yaml"
    splitter.write_text("log_splits: {val: [drive_early], train: [drive_across, drive_late, drive_north_1]}")
    expected = [{"drive_late", "drive_north_1"}, {"drive_early"}]
    assert sides(Sites(site), tmp_path / "cache", None, Split(splitter=splitter)) == expected
    episodes = planner.load_episodes(Sites(site), split=Split(splitter=splitter))
    assert {episode.scenario.log.name for episode in episodes} == expected[0]
    with pytest.raises(InputError, match="overlap"):
        sides(Sites(site), tmp_path / "two", ScenarioFilter(log_names=("drive_early", "drive_across")))


def test_a_model_knows_its_logs_renamed_but_not_their_namesakes(site, tmp_path):
    learnt, first = learnt_from(Sites(site / "drive_north_0.csv")), "drive_north_0"
    other = write_site(tmp_path / "other/north", 2, y=500.0)
    assert first in names(Sites(other), learnt=learnt)
    assert first not in names(Sites(other), learnt={first})  # a checkpoint that has names alone
    shutil.copy(site / f"{first}.csv", site / "drive_0.csv")
    for recorded in (learnt, {first}):
        assert names(Sites(site), learnt=recorded) == {f"drive_north_{n}" for n in (1, 2, 3)}


def test_an_unchanged_file_is_known_though_its_reader_moves_the_origin(site):
    class Moved(Sites):
        def parse_log(self, log):
            recording = super().parse_log(log)
            recording.logged.xy[:] += 7
            return recording

    assert "drive_north_0" not in names(Moved(site), learnt=learnt_from(Sites(site / "drive_north_0.csv")))


def test_two_datasets_may_not_both_train_on_one_log(site, tmp_path):
    other = write_site(tmp_path / "south", 3, y=500.0)
    shutil.copy(site / "drive_north_0.csv", other / "drive_copy.csv")
    with pytest.raises(InputError, match="both select drive_copy, or a copy"):
        sides({"a": Sites(site), "b": Sites(other)}, tmp_path / "cache")


def test_an_interaction_copy_without_its_pedestrians_does_not_train(interaction_root):
    (listed,), (path,) = interaction_root.rglob("*.txt"), interaction_root.rglob("vehicle_tracks_000.csv")
    listed.write_text(listed.read_text().replace("001", "000"))
    shutil.copy(path, path.with_stem("vehicle_tracks_000 (1)"))
    assert names(Interaction(interaction_root), "train") == {"Test_Site_001"}


def test_a_waymo_window_is_known_under_another_id_and_in_another_folder(tmp_path):
    first = write_shard(tmp_path / "a/a.tfrecord", [drive("a", steps=91)])
    later = write_shard(tmp_path / "b/b.tfrecord", [drive("b", 0.0, 91, 60), drive("c", 40.0, 91)])
    by_marks_alone = {entry for entry in learnt_from(Waymo(first)) if not entry.startswith("drive-")}
    assert names(Waymo(later), learnt=by_marks_alone) == {"c"}


def test_a_real_argoverse_scenario_counts_once_and_is_no_other(shared, tmp_path):
    real = Argoverse(shared / "argoverse", "none")
    shutil.copy(real.logs[0].path, tmp_path / f"scenario_{real.logs[0].name} (1).parquet")
    assert names(Argoverse([shared / "argoverse", tmp_path], "none")) == names(real)
    assert names(real, learnt=learnt_from(Argoverse(tmp_path, "none"))) == names(real) - {real.logs[0].name}
