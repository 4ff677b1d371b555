import pytest

from planner.datasets.catalog import DATASETS, dataset_class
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


def test_different_logs_of_one_name_are_refused(tmp_path):
    touch(tmp_path, "one/a.db", "two/a.db")
    (tmp_path / "two/a.db").write_text("another log")
    with pytest.raises(InputError, match="different logs of one name"):
        found(tmp_path)


@pytest.mark.parametrize("name", DATASETS)
def test_every_dataset_refuses_an_empty_folder(tmp_path, name):
    (tmp_path / "a/b/c").mkdir(parents=True)
    with pytest.raises(InputError, match="check the key `data`"):
        dataset_class(name)(root=tmp_path / "a/b/c", maps="none")


def test_a_mistyped_dataset_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean argoverse"):
        dataset_class("argoverse2")
