import hashlib
import json
from collections import Counter

from planner.datasets.filter import ScenarioFilter
from planner.datasets.nuplan import NuPlan
from planner.datasets.selection import Needs, select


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
