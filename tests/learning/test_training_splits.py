"""What a training run draws, and where it may drive."""

import numpy as np
import pytest

from planner import Cache, ClosedLoop, InputError, RolloutTraining, Sampling, ScenarioFilter, train
from planner.cli.options import DataOptions
from planner.cli.overrides import options_from
from planner.learning import closed_loop
from planner.learning.dagger import states as reached
from planner.planners.ml import NetworkPlanner
from planner.trainer import TrainerConfig


@pytest.fixture
def fit(town, tmp_path):
    def fit(wanted=None, **driving):
        return train(
            tmp_path / "cache",
            tmp_path / "run",
            dataset=town,
            scenario_filter=wanted or ScenarioFilter(limit_total_scenarios=120),
            model_settings={"width": 8, "lane_blocks": 1, "fusion_layers": 1},
            trainer=TrainerConfig(max_steps=2, batch_size=4, resume=True),
            **driving,
        )

    return fit


@pytest.mark.slow
def test_it_practises_on_training_logs_and_is_examined_on_the_others(fit, monkeypatch):
    cut, driven = closed_loop.cut_episodes, {closed_loop: set(), reached: set()}
    for module, logs in driven.items():

        def noting(dataset, scenarios, history_s, logs=logs):
            logs.update(scenario.log.name for scenario in scenarios)
            return cut(dataset, scenarios, history_s)

        monkeypatch.setattr(module, "cut_episodes", noting)
    rollouts = RolloutTraining(at_steps=(1,), scenarios=3)
    result = fit(closed_loop=ClosedLoop(scenarios=2), rollouts=rollouts)
    assert driven[reached] and driven[reached] <= set(result.train_logs)
    assert driven[closed_loop] and driven[closed_loop] <= set(result.val_logs) - set(result.train_logs)
    with pytest.raises(InputError, match="closed_loop/scenarios"):
        fit(closed_loop=ClosedLoop(scenarios=1), rollouts=rollouts)


def test_one_log_cannot_be_driven_on_both_sides(fit, town):
    one = ScenarioFilter(log_names=(town.logs[0].name,), limit_total_scenarios=20)
    with pytest.raises(InputError, match=r"closed_loop\.scenarios.*separate logs"):
        fit(one, closed_loop=ClosedLoop(scenarios=1))


def test_a_failed_validation_drive_scores_zero_and_says_why(fit, monkeypatch, caplog):
    monkeypatch.setattr(NetworkPlanner, "plan_batch", lambda *_: 1 / 0)
    metrics = fit(closed_loop=ClosedLoop(scenarios=2)).metrics
    assert (metrics["val/closed_loop/score"], metrics["val/closed_loop/failed"]) == (0, 2)
    assert "division by zero" in caplog.text


def test_full_balance_draws_every_type_equally_often(town_cache):
    contents = Cache(town_cache).contents
    _, types, counts = np.unique(contents.samples.type, return_inverse=True, return_counts=True)
    weights = Sampling(balance=1.0).draw_weights(contents, np.arange(len(contents)))
    assert len(set(counts)) > 1
    np.testing.assert_allclose(np.bincount(types, weights), 1)


@pytest.mark.parametrize("recipe", ["interaction", "interaction_policy"])
def test_the_interaction_recipes_leave_out_the_two_test_sites(recipe):
    sites = options_from(DataOptions, {"recipe": recipe}).scenario_filter.map_names
    assert sites and not {"DR_USA_Intersection_MA", "DR_DEU_Roundabout_OF"} & set(sites)
