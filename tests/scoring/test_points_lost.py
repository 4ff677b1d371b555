import math
import random

import pytest

from planner.scoring.result import Metric, ScenarioScore, Violation
from planner.scoring.weights import metric_weights, points_lost


@pytest.mark.parametrize("mode", ["open_loop", "reactive"])
def test_the_points_lost_add_up_to_what_the_score_lacks(mode):
    draw, weights = random.Random(0), metric_weights(mode)
    for _ in range(200):
        scores = {name: draw.choice([0, 0.5, 1, 1, 1, draw.random()]) for name in weights}
        factor = math.prod(scores[name] for name, weight in weights.items() if not weight)
        mean = sum(scores[name] * weight for name, weight in weights.items() if weight) / sum(
            filter(None, weights.values())
        )
        lost = points_lost(scores)
        assert sum(lost.values()) == pytest.approx(1 - factor * mean)
        assert all(lost[name] == 0 for name in weights if scores[name] == 1)


def test_the_costliest_reason_comes_first():
    scores = dict.fromkeys(metric_weights("reactive"), 1.0) | {
        "ego_progress_along_expert_route": 0.92,
        "ego_is_comfortable": 0.0,
    }
    metrics = {
        name: Metric(name, score, {}, None, (Violation(name, 0, 0.0, name),) * (score < 1))
        for name, score in scores.items()
    }
    result = ScenarioScore(0.85, metrics)
    assert list(result.points_lost.values())[:3] == pytest.approx([0.125, 0.025, 0])
    assert result.reason == "ego_is_comfortable at 0.0 s; ego_progress_along_expert_route at 0.0 s"
