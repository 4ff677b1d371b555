"""Compares our results with what nuplan-devkit recorded."""

import numpy as np
import pytest

from planner.scoring.rules import RULES


def assert_same_scores(result, row):
    assert result.score == pytest.approx(row["score"], abs=1e-6)
    scores = {
        name: metric.score
        for name, metric in result.metrics.items()
        if metric.score is not None and name not in RULES
    }
    assert scores == pytest.approx({k: v for k, v in row["metrics"].items() if v is not None}, abs=1e-6)


def assert_equals_devkit(result, row, statistics, recorded):
    """`row` is from scores.json, `statistics` from statistics.json and `recorded` the scenario's arrays."""
    assert_same_scores(result, row)
    assert result.metrics.keys() - set(RULES) == statistics.keys()
    for name, expected in statistics.items():
        metric = result.metrics[name]
        assert [(key, type(value)) for key, value in metric.statistics.items() if "ratio" not in key] == [
            (key, type(value)) for key, value in expected.items() if "ratio" not in key
        ]
        assert metric.statistics == pytest.approx(expected, abs=1e-6, nan_ok=True), name
        assert (metric.series is not None) == (f"series_{name}" in recorded), name
        if metric.series is not None:
            np.testing.assert_allclose(metric.series, recorded[f"series_{name}"], 0, 1e-6, err_msg=name)
