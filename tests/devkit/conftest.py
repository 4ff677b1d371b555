import pytest


@pytest.fixture
def devkit_home(shared, tmp_path, monkeypatch):
    """The stand-in dataset where a devkit user keeps nuPlan mini, and a working folder."""
    mini = tmp_path / "dataset/nuplan-v1.1/splits/mini"
    mini.parent.mkdir(parents=True)
    mini.symlink_to(shared / "standin/logs")
    monkeypatch.setenv("NUPLAN_DATA_ROOT", str(tmp_path / "dataset"))
    monkeypatch.setenv("NUPLAN_MAPS_ROOT", str(shared / "standin/maps"))
    monkeypatch.setenv("NUPLAN_EXP_ROOT", str(tmp_path / "exp"))
    for name in ("NUPLAN_HYDRA_CONFIG_PATH", "NUPLAN_DATA_STORE", "NUM_NODES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path
