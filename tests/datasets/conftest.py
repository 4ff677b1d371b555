import pytest

from tests.datasets.recordings import write_interaction


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty folder for stored indexes and maps."""
    monkeypatch.setenv("PLANNER_HOME", str(tmp_path / ".home"))
    return tmp_path / ".home"


@pytest.fixture(scope="session")
def real_logs(shared):
    return sorted((shared / "nuplan-real/logs").glob("*.db"))


@pytest.fixture
def interaction_root(tmp_path, home):
    return write_interaction(tmp_path / "INTERACTION v1, é=1")
