"""How long a run's planner took for a call."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from planner.runs.records import RecordFile


def planner_times(paths: Iterable[Path]) -> dict[str, float] | None:
    """In seconds. A scenario's first call is kept apart, as it sets the planner up and may compile kernels."""
    files = (RecordFile(path, verify=False) for path in paths)
    by_scenario = {
        (record["log_name"], record["scenario"]): file._array(index, "planner_time_s")
        for file in files
        for index, record in enumerate(file.records)
    }
    later = np.concatenate([np.empty(0), *(times[1:] for times in by_scenario.values())])
    if not len(later):
        return None
    median, p95, most = np.percentile(later, [50, 95, 100], overwrite_input=True).tolist()
    first = max(float(times[0]) for times in by_scenario.values())
    return {"median": median, "p95": p95, "max": most, "first_call_max": first}
