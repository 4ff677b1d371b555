"""A generated town with traffic and an expert driver, written in nuPlan's file format."""

from dataclasses import asdict
from pathlib import Path

import numpy as np

from planner.datasets.town.config import TownConfig
from planner.datasets.town.generated_log import simulate_log
from planner.datasets.town.layout import MAP_NAME, build_town
from planner.datasets.town.log_file import write_log
from planner.datasets.town.map_file import write_map
from planner.support.errors import InputError
from planner.support.files import read_json, write_json

__all__ = ["TownConfig", "generate_log", "generate_map", "generate_town"]

_TOWN = 2  # rises when the same settings give other roads, whose map would not fit the logs that are there


def generate_town(root: str | Path, config: TownConfig = TownConfig()) -> None:  # noqa: B008
    """Write `root/maps` and `root/logs`. Equal settings give equal files."""
    root = Path(root).expanduser()
    generate_map(root, config)
    for index in range(config.logs):
        generate_log(root, config, index)


def generate_map(root: Path, config: TownConfig) -> None:
    """Write `root/maps` alone."""
    _claim(root, config)
    rng = np.random.default_rng([config.seed, 0, 1])
    lane_map = build_town(config).network.lane_map(MAP_NAME, posted=1.0, wobble_m=0.0, rng=rng)
    write_map(root / "maps", lane_map, config.vertex_spacing_m)


def generate_log(root: Path, config: TownConfig, index: int) -> Path:
    """Write one log and return its path. Logs are independent, so processes can share the work."""
    _claim(root, config)
    rng = np.random.default_rng([config.seed, 1 + index])
    return write_log(root / "logs", simulate_log(build_town(config), config, rng), config.seed, index, rng)


def _claim(root: Path, config: TownConfig) -> None:
    """The town's map has a real map's name, so never write among another dataset's files."""
    marker = root / "town.json"
    settings = {key: value for key, value in asdict(config).items() if key != "logs"} | {"town": _TOWN}
    if not any(root.glob("maps/*")) and not any(root.glob("logs/*")):
        write_json(marker, settings)
    elif not marker.exists() or read_json(marker) != settings:
        raise InputError(
            f"{root}: holds maps or logs that these settings did not make in this release. Choose another folder."
        )
