import pytest

from planner.datasets import DATASETS
from planner.datasets.nuplan import NuPlan
from planner.support.errors import InputError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("log")


def found(root):
    return {log.name: log.split for log in NuPlan(root, "none").logs}


def test_logs_are_found_from_levels_above_with_their_splits(tmp_path):
    touch(tmp_path, "v1/splits/trainval/a.db", "v1/train_boston/b.db", "v1/val/c.DB", "v1/splits/mini/c.db")
    touch(tmp_path, "Thumbs.db", "v1/val/._c.db", "v1/sensor_blobs/x.db", "test_data/d.db")
    assert found(tmp_path) == {"a": None, "b": "train", "c": "val", "d": None}


def test_a_root_may_be_a_file_a_list_or_a_folder_of_links(tmp_path):
    touch(tmp_path, "one/a.db", "one/b.db", "two/c.db")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/two").symlink_to(tmp_path / "two")
    (tmp_path / "links/loop").symlink_to(tmp_path / "links")
    assert list(found(tmp_path / "one/b.db")) == ["b"]
    assert list(found([tmp_path / "two", str(tmp_path / "one"), tmp_path / "one/a.db"])) == ["a", "b", "c"]
    assert list(found(tmp_path / "links")) == ["c"]


@pytest.mark.parametrize("root", ["v1/maps", "v1/typo"])
def test_a_root_without_logs_names_nearby_folders_that_hold_some(tmp_path, root):
    touch(tmp_path, "v1/splits/trainval/a.db", "v1/maps/index.json")
    with pytest.raises(InputError, match=f"data.root=.*{root}.*nearby folders hold logs: .*splits/trainval"):
        found(tmp_path / root)


@pytest.mark.parametrize("other", ["another log", "LOG"])
def test_different_logs_of_one_name_are_refused(tmp_path, other):
    touch(tmp_path, "one/a.db", "two/a.db")
    (tmp_path / "two/a.db").write_text(other)
    with pytest.raises(InputError, match=r"one/a.db and .*two/a.db are different logs of one name"):
        found(tmp_path)


def test_a_copy_is_named_and_a_held_out_one_decides_the_side(tmp_path, caplog):
    touch(tmp_path, "train/a.db", "val/a.db")
    assert found(tmp_path) == {"a": "val"}
    assert "copies of other logs" in caplog.text and "train/a.db" in caplog.text


@pytest.mark.parametrize(
    ("folder", "side"),
    [
        ("test/boston", "test"),
        ("test_boston", "test"),
        ("Test-Vegas_2", "test"),
        ("test/us-ma-boston", "test"),
        ("val/las_vegas/1", "val"),
        ("val_singapore", "val"),
        ("validation", "val"),
        ("data/cache/public_set_boston_train", "train"),
        ("test/nuplan-v1.1/mini", None),
        ("test/trainval", None),
        ("latest", None),
    ],
)
def test_a_folders_side_is_the_same_from_any_root(tmp_path, folder, side):
    log = tmp_path / folder / "a.db"
    touch(tmp_path, log)
    for root in (log, *log.parents[: folder.count("/") + 2]):
        assert found(root) == {"a": side}


def test_a_project_folder_called_test_is_no_side_unless_the_others_lie_beside_it(tmp_path):
    touch(tmp_path, "test/mine/logs/a.db", "test_paris/b.db")
    roots = [tmp_path / "test/mine", tmp_path / "test_paris"]
    assert found(roots) == {"a": None, "b": None}
    assert found(tmp_path) == {"a": "test", "b": "test"}
    touch(tmp_path, "train/c.db", "train_paris/d.db")
    assert found(roots) == {"a": "test", "b": "test"}


def test_a_link_to_a_held_out_log_is_held_out(tmp_path):
    touch(tmp_path, "test/a.db", "picked/b.db")
    (tmp_path / "picked/a.db").symlink_to(tmp_path / "test/a.db")
    assert found(tmp_path / "picked") == {"a": "test", "b": None}


def test_every_download_under_a_root_is_found_or_named(tmp_path, caplog):
    touch(tmp_path, "a.db", "more/b.db", "zips/2024/nuplan-v1.1_val/data/cache/val/c.db")
    (tmp_path / "unmounted").symlink_to(tmp_path / "gone")
    assert found(tmp_path) == {"a": None, "b": None, "c": "val"}
    assert "unmounted (a link to nothing)" in caplog.text


@pytest.mark.parametrize(
    "folder", ["nuplan-maps-v1.0", "maps/nuplan-maps-v1.0", "nuplan-maps-v1.0/maps", "maps"]
)
def test_maps_are_found_as_they_were_unpacked(tmp_path, monkeypatch, folder):
    monkeypatch.delenv("NUPLAN_MAPS_ROOT", raising=False)
    home = tmp_path / "download"
    index = home / folder / "nuplan-maps-v1.0.json"
    touch(home, "data/cache/mini/a.db", index)
    for root, maps in ((tmp_path, None), (home / "data", None), (home, home), (home, home / index.name)):
        assert NuPlan(root, maps).map_index == index
    with pytest.raises(InputError, match=r"no nuplan-maps-v1\.1\.json"):
        NuPlan(home, index.with_name("nuplan-maps-v1.1.json"))


@pytest.mark.parametrize("name", [name for name in DATASETS if name != "generated"])
def test_every_dataset_refuses_an_empty_folder(tmp_path, name):
    (tmp_path / "a/b/c").mkdir(parents=True)
    with pytest.raises(InputError, match="check the key `data`"):
        DATASETS.choose(name)(root=tmp_path / "a/b/c", maps="none")


def test_a_mistyped_dataset_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean argoverse"):
        DATASETS.choose("argoverse2")
