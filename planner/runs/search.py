"""The results at or below a path that the user names."""

from pathlib import Path

from planner.datasets.find_files import name_left_out, walk
from planner.runs.run import HISTORY, MANIFEST, baselines_first


def results_in(path: Path) -> list[Path]:
    """The runs and the training folders, at any depth."""
    closed: list[str] = []
    folders = walk(path, closed, {"simulation_log"}) if path.is_dir() else ()
    found = {
        folder.resolve(): folder
        for folder, names in reversed(list(folders))
        if {MANIFEST, HISTORY} & set(names)
    }
    name_left_out(closed, "they cannot be opened")
    return sorted(found.values(), key=baselines_first)
