"""The HTML report of runs, their tables for the terminal, and pictures of rollouts and samples."""

from planner.report.page import write_report

__all__ = ["write_report"]
