"""The HTML report of runs, and pictures of rollouts and samples."""

from typing import Any

from planner.report.page import write_report

__all__ = ["write_gif", "write_report"]


def __getattr__(name: str) -> Any:
    if name != "write_gif":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from planner.report.gif import write_gif  # matplotlib takes longer to import than a report to write

    return write_gif
