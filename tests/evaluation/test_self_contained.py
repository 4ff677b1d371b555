"""What a planner gains by declaring `self_contained`, which a subclass does not inherit."""

import pytest

from planner import InputError, Plan, simulate
from planner.evaluation.run_planner import run_episodes
from tests.simulation.worlds import episode


class Standing:
    self_contained = True

    def plan(self, observation):
        return Plan.from_poses([observation.ego[:3]] * 2, observation.time_us, 8.0)


class Derived(Standing):
    pass


@pytest.mark.parametrize(("kind", "expected"), [(Standing, [0, 0, 1]), (Derived, [0, 1, 2])])
def test_only_its_scenarios_run_side_by_side(monkeypatch, kind, expected):
    steps, plan = [], Standing.plan
    monkeypatch.setattr(Standing, "plan", lambda self, seen: steps.append(seen.step) or plan(self, seen))
    list(run_episodes([episode(steps=5)] * 2, kind))
    assert steps[:3] == expected


def test_only_its_runs_continue_unasked(tmp_path):
    first, again = (simulate([episode()], Standing, tmp_path / "own")[0].score for _ in range(2))
    assert first == again
    simulate([episode()], Derived, tmp_path / "derived")
    with pytest.raises(InputError, match="resume=true"):
        simulate([episode()], Derived, tmp_path / "derived")
