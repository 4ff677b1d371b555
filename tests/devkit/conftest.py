import json

import pytest

from planner import NuPlan, ScenarioFilter, load_episodes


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


@pytest.fixture(scope="session")
def devkit_maps(shared, tmp_path_factory):
    """A copy, since the devkit writes beside its maps."""
    folder = tmp_path_factory.mktemp("maps")
    for path in (shared / "standin/maps").rglob("*.*[a-z]"):
        copy = folder / path.relative_to(shared / "standin/maps")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(path.read_bytes())
    return folder


@pytest.fixture(scope="session")
def standin_episodes(shared):
    """By the names in scenarios.json."""
    names = {row["token"]: row["name"] for row in json.loads((shared / "standin/scenarios.json").read_text())}
    episodes = load_episodes(NuPlan(shared / "standin"), ScenarioFilter(scenario_tokens=tuple(names)))
    return {names[episode.scenario.token]: episode for episode in episodes}
