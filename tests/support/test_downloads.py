import hashlib
from importlib.util import find_spec

import pytest

from planner import InputError
from planner.support.downloads import PinnedFile

CONTENT = b"scenario_types: [stationary]\n" * 200
FILE = PinnedFile("some/one", "abc", "their_package/config/list.yaml", hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def kept(mirror, tmp_path):
    mirror.serve(FILE, CONTENT)
    return tmp_path / "home/downloads/list.yaml"


def test_a_file_is_fetched_once(mirror, kept):
    assert FILE.fetch() == FILE.fetch() == kept
    assert kept.read_bytes() == CONTENT
    assert mirror.asked == ["/some/one/abc/their_package/config/list.yaml"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda mirror: mirror.serve(FILE, CONTENT + b"#"), "SHA-256 is wrong"),
        (lambda mirror: setattr(mirror, "cuts_off", True), "IncompleteRead"),
        (lambda mirror: mirror.files.clear(), "404"),
        (lambda mirror: mirror.stop(), "Connection refused"),
    ],
    ids=["changed", "half-written", "gone", "dead server"],
)
def test_a_failed_download_says_what_to_put_where_and_leaves_nothing(mirror, kept, fault, cause):
    fault(mirror)
    with pytest.raises(InputError, match=cause) as refused:
        FILE.fetch()
    assert FILE.url in str(refused.value) and f"Save that file as {kept}." in str(refused.value)
    assert not list(kept.parent.iterdir())
    kept.write_bytes(CONTENT)
    assert FILE.fetch() == kept


def test_a_kept_file_that_has_changed_is_never_used(mirror, kept):
    FILE.fetch().write_bytes(CONTENT[:100])
    assert FILE.fetch().read_bytes() == CONTENT
    kept.write_bytes(CONTENT[:100])
    mirror.stop()
    with pytest.raises(InputError, match="in place of the changed file there"):
        FILE.fetch()


def test_an_installed_copy_serves_if_it_is_unchanged(mirror, kept, tmp_path, monkeypatch):
    installed = tmp_path / "site" / FILE.path
    installed.parent.mkdir(parents=True)
    installed.write_bytes(CONTENT)
    (tmp_path / "site/their_package/__init__.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr("planner.support.downloads.find_spec", find_spec)
    assert FILE.fetch() == installed and not mirror.asked
    installed.write_bytes(b"edited")
    assert FILE.fetch() == kept


def test_the_suite_cannot_reach_out():
    assert FILE.url.startswith("http://127.0.0.1:")
    with pytest.raises(InputError, match="Connection refused"):
        FILE.fetch()
