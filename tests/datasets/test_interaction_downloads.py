"""INTERACTION as it is downloaded: version 1.2's cases, several downloads, and validation lists."""

import shutil

import numpy as np
import pytest

from planner.datasets.interaction import Interaction
from planner.datasets.selection.select import select
from planner.scene.scene import ObjectKind
from planner.support.errors import InputError
from tests.datasets.recordings import SITE, VEHICLE_HEADER, car_rows, osm_text, write_interaction


@pytest.fixture
def cases(tmp_path, home):
    """Three cases of 4 s, whose track and frame numbers repeat. The last has two cars and a pedestrian."""
    cars = [(1, 1, 5), (2, 1, 20), (3, 1, 35), (3, 2, 50)]
    rows = [f"{case}.0,{row}" for case, car, x in cars for row in car_rows(car, [(x, 2), (x + 40, 2)], 10)]
    rows += [f"3.0,7,{frame},0,pedestrian/bicycle,51,-5,0,1,,," for frame in range(1, 41)]
    for name, text in (
        (f"train/{SITE}_train.csv", "\n".join([f"case_id,{VEHICLE_HEADER}", *rows])),
        (f"maps/{SITE}.osm", osm_text()),
    ):
        (tmp_path / "v1.2" / name).parent.mkdir(parents=True)
        (tmp_path / "v1.2" / name).write_text(text)
    return tmp_path / "v1.2"


@pytest.mark.parametrize("maps", [None, "none"])
@pytest.mark.parametrize("root", ["", f"train/{SITE}_train.csv"])
def test_each_case_is_a_recording(cases, root, maps):
    dataset = Interaction(cases / root, maps)
    assert [(log.name, log.split) for log in dataset.logs] == [(f"{SITE}_train_{n}", "train") for n in "123"]
    assert len(set(select(dataset).tokens())) == 160
    scenes = [dataset.read(log) for log in dataset.logs]
    np.testing.assert_allclose(np.diff([scene.ego[0, 0] for scene in scenes]), 15)
    assert [len(scene.objects.track) for scene in scenes] == [0, 0, 80]
    assert scenes[2].objects.kind[:2].tolist() == [ObjectKind.VEHICLE, ObjectKind.PEDESTRIAN]
    assert not scenes[2].repairs
    assert len(scenes[0].route(0)) == 2 * (maps is None)


def test_cases_are_told_by_their_column_whatever_the_file_is_called(cases):
    path = (cases / f"train/{SITE}_train.csv").rename(cases / "train/vehicle_tracks_000.csv")
    assert len(Interaction(path, "none").logs) == 3


def test_inspect_recognises_cases_and_names_what_it_leaves_out(cases, cli):
    (cases / "test_multi-agent").mkdir()
    shutil.copy(cases / f"train/{SITE}_train.csv", cases / f"test_multi-agent/{SITE}_obs.csv")
    (cases / "pedestrian_tracks_009.csv").write_text("track_id")
    status, printed = cli("inspect", cases)
    assert status == 0 and "logs 3 splits train 3 frames 160" in " ".join(printed.split())
    assert "_obs.csv" in printed and "pedestrian_tracks_009.csv" in printed


def test_a_damaged_file_of_cases_is_named_and_the_others_are_used(cases):
    text = (cases / f"train/{SITE}_train.csv").read_text()
    (cases / f"{SITE}_val.csv").write_text(text[:-20])
    selection = select(Interaction(cases))
    assert len(selection) == 160
    assert "truncated" in selection.failures[f"{SITE}_val"]


def test_each_download_has_its_own_maps(tmp_path, home):
    write_interaction(tmp_path / "one")
    other = write_interaction(tmp_path / "two")
    with (other / f"maps/{SITE}.osm").open("a") as file:
        file.write("<!-- redrawn -->")
    for path in other.glob(f"*/{SITE}/*.csv"):
        path.rename(path.with_name(path.name.replace("_00", "_10")))
    with pytest.raises(InputError, match="different maps of one site"):
        Interaction(tmp_path)
    (other / f"maps/{SITE}.osm").rename(other / "maps/Other.osm")
    (other / f"recorded_trackfiles/{SITE}").rename(other / "recorded_trackfiles/Other")
    dataset = Interaction(tmp_path)
    assert [len(dataset.read(log).route(0)) for log in dataset.logs] == [2] * 4


def test_every_validation_list_counts_and_an_empty_one_is_refused(interaction_root):
    second = interaction_root / "validation-set-list_more.txt"
    second.write_text(f"{SITE}/vehicle_tracks_000.csv")
    assert [log.split for log in Interaction(interaction_root).logs] == ["val", "val"]
    second.write_text("<html>Not found</html>")
    with pytest.raises(InputError, match=r"more\.txt: names no vehicle_tracks"):
        Interaction(interaction_root)


def test_inspect_shows_each_dataset_under_a_root(interaction_root, town_root, cli):
    shutil.copytree(town_root, "town")
    status, printed = cli("inspect", ".")
    assert status == 0 and "NuPlan dataset" in printed and "Interaction dataset" in printed
