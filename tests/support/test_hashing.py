import subprocess
import sys

import numpy as np
import pytest

from planner.support.errors import InputError
from planner.support.hashing import bytes_to_hash, file_digest
from tests.files import edit_in_place, opened, settle


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PLANNER_HOME", str(tmp_path / "home"))


def counting(path, size):
    np.arange(size // 4, dtype="<u4").tofile(path)
    settle()
    return path


@pytest.mark.parametrize(("size", "digest"), [(70_000, "b4ff82c4f27f2497"), (5 << 20, "33d3f9bc8e97d08b")])
def test_files_up_to_16_mb_keep_the_digest_that_stored_runs_know(tmp_path, size, digest):
    assert file_digest(counting(tmp_path / "file", size)) == digest


@pytest.mark.parametrize("size", [70_000, 5 << 20, 20 << 20])
def test_an_edit_of_one_byte_is_noticed_though_size_and_time_stay(tmp_path, size):
    path = counting(tmp_path / "file", size)
    before, middle = file_digest(path), np.array([9000, 9001], "<u4").tobytes()
    edit_in_place(path, middle, b"\xff" + middle[1:])
    settle()
    assert file_digest(path) != before
    edit_in_place(path, b"\xff" + middle[1:], middle)
    assert file_digest(path) == before


def test_a_large_file_is_read_by_the_first_process_alone(tmp_path):
    path = counting(tmp_path / "file.bin", 20 << 20)
    assert bytes_to_hash(path) == 20 << 20
    code = f"from planner.support.hashing import *; print(file_digest(Path({str(path)!r})))"
    first = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    with opened(".bin") as names:
        assert (bytes_to_hash(path), file_digest(path)) == (0, first)
    assert not names
    (record,) = tmp_path.glob("home/digests/*")
    record.write_text("[")
    assert bytes_to_hash(path) == 20 << 20


def test_what_cannot_be_read_is_named(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match=f"{path.name}: cannot be read"):
            file_digest(path)
