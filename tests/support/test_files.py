import errno
import os
import stat

import pytest

from planner.support.files import write_json


def test_a_folder_is_synced_once_the_new_name_is_in_it(tmp_path, monkeypatch):
    path, synced, fsync = tmp_path / "new" / "a.json", {}, os.fsync

    def watched(descriptor):
        synced[os.fstat(descriptor).st_ino] = path.exists()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", watched)
    write_json(path, 1)
    assert synced == {
        tmp_path.stat().st_ino: False,
        path.stat().st_ino: False,
        path.parent.stat().st_ino: True,
    }


def test_a_folder_that_cannot_be_synced_is_no_error_but_a_failing_disk_is(tmp_path, monkeypatch):
    def failing(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", failing)
    code = errno.EINVAL
    write_json(tmp_path / "a.json", 1)
    assert (tmp_path / "a.json").read_text() == "1\n"
    code = errno.EIO
    with pytest.raises(OSError, match=r"a\.json"):
        write_json(tmp_path / "a.json", 2)
