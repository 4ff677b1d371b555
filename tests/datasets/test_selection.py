import hashlib
import json
from collections import Counter

import pytest

from planner.datasets.nuplan import NuPlan
from planner.datasets.selection.filter import ScenarioFilter
from planner.datasets.selection.select import Needs, select
from planner.datasets.selection.splits import Split
from planner.datasets.selection.tokens import token_text
from planner.support.errors import InputError
from tests.datasets.recordings import later_log


def test_filters_select_what_the_devkit_selects(shared):
    dataset = NuPlan(shared / "standin")
    cases = json.loads((shared / "golden/filters.json").read_text())["cases"]
    assert len(cases) == 17
    for case in cases:
        scenarios = list(select(dataset, ScenarioFilter(**case["filter"])))
        tokens = sorted(scenario.token for scenario in scenarios)
        assert Counter(scenario.type for scenario in scenarios) == case["types"], case["filter"]
        assert hashlib.sha256(",".join(tokens).encode()).hexdigest() == case["sha256"], case["filter"]


def test_the_listed_scenarios_can_be_simulated_in_every_mode(shared):
    listed = json.loads((shared / "standin/scenarios.json").read_text())
    wanted = ScenarioFilter(scenario_tokens=[row["token"] for row in listed])
    selection = select(NuPlan(shared / "standin"), wanted, Needs.simulation(future_s=8))
    assert {(s.token, s.type, s.log.name) for s in selection} == {
        (row["token"], row["scenario_type"], row["log_name"]) for row in listed
    }
    assert {len(scenario.frames) for scenario in selection} <= {150, 151}


@pytest.fixture(scope="module")
def standin(shared):
    return NuPlan(shared / "standin")


def tokens_of(dataset, seed=0, **fields):
    return [scenario.token for scenario in select(dataset, ScenarioFilter(**fields), seed=seed)]


def test_shuffling_follows_the_seed(standin):
    first, again, other = (
        tokens_of(standin, seed, limit_total_scenarios=9, shuffle=True) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert len(set(first)) == 9


def test_what_was_asked_for_and_is_absent_is_named(standin):
    held, absent = tokens_of(standin, limit_total_scenarios=3), [f"{n:016x}" for n in range(7)]
    names = [*(f"{log.name}.db" for log in standin.logs), "elsewhere"]
    selection = select(standin, ScenarioFilter(scenario_tokens=absent + held, log_names=names))
    assert [scenario.token for scenario in selection] == held
    assert (selection.missing_tokens, selection.missing_logs) == (tuple(absent), ("elsewhere",))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("log_names", "elsewhere"),
        ("map_names", "atlantis"),
        ("scenario_types", "unknown"),
        ("scenario_tokens", "0" * 16),
        ("ego_displacement_minimum_m", 1e4),
        ("ego_start_speed_threshold", 99.0),
        ("ego_stop_speed_threshold", 99.0),
    ],
)
def test_the_key_that_empties_the_set_is_named(standin, key, value):
    with pytest.raises(InputError, match=f"Nothing to do: scenario_filter.{key} "):
        tokens_of(standin, limit_total_scenarios=2, **{key: value})


def test_short_logs_and_empty_sides_say_what_to_change(real_logs):
    with pytest.raises(InputError, match=r"data\.trim_scenes=2 .* use 0"):
        select(NuPlan(real_logs, "none"))
    with pytest.raises(InputError, match=r"data\.split=test"):
        select(NuPlan(real_logs, "none"), split=Split("test", "draw"))


def test_frames_without_history_or_future_are_skipped_before_the_limits(real_logs):
    dataset = NuPlan(real_logs[0], "none", trim_scenes=0)
    selection = select(dataset, needs=Needs(2.0, 8.0))
    assert (selection.anchors.frame.tolist(), selection.skipped) == (list(range(40, 1380 - 160)), 200)
    assert len(select(dataset, ScenarioFilter(limit_total_scenarios=50), Needs(2.0, 8.0))) == 50
    for scenario in select(dataset, needs=Needs.simulation(future_s=8.0)):
        assert scenario.frames[0] >= 44
        assert scenario.frames[-1] + 160 < 1380


def test_scenes_without_a_goal_can_be_dropped(real_logs):
    dataset = NuPlan(real_logs, "none", trim_scenes=0)
    selection = select(dataset, ScenarioFilter(remove_invalid_goals=True))
    ((drive, _),) = selection.by_drive()
    routes = dataset.read(drive.entry.log).routes
    assert len(set(routes.of_frame[selection.anchors.frame])) == 1
    assert routes.goal[routes.of_frame[selection[0].anchor], 0] > 0


def test_a_token_set_keeps_scenarios_that_it_covers(standin, tmp_path):
    first, second = select(standin, ScenarioFilter(limit_total_scenarios=2))
    path, tokens = tmp_path / "set.json", standin.frames(first.log).token[first.frames]
    for listed, share, kept in ((tokens, 1.0, True), (tokens[:80], 0.3, True), (tokens[:80], 0.6, False)):
        path.write_text(json.dumps(list(map(token_text, listed))))
        fields = {"token_set_path": path, "fraction_in_token_set_threshold": share}
        if kept:
            assert tokens_of(standin, scenario_tokens=[first.token, second.token], **fields) == [first.token]
        else:
            with pytest.raises(InputError, match="token_set_path"):
                tokens_of(standin, scenario_tokens=[first.token, second.token], **fields)


def test_single_frames_cannot_be_simulated(standin):
    with pytest.raises(InputError, match="expand_scenarios"):
        select(standin, ScenarioFilter(expand_scenarios=True), Needs.simulation())


def test_a_limit_is_met_when_logs_share_their_tokens(real_logs, tmp_path, home):
    for seconds, name in enumerate("abc"):
        later_log(real_logs[0], tmp_path / f"{name}.db", seconds)
    selection = select(NuPlan(tmp_path, "none", trim_scenes=0), ScenarioFilter(limit_total_scenarios=1000))
    assert len({(scenario.log.name, scenario.token) for scenario in selection}) == 1000
