"""What a planner gains by declaring `self_contained`, which a subclass does not inherit."""

from functools import partial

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


class Loading(Standing):
    self_contained = True

    def __init__(self, weights, keeps_the_name=False):
        self.checkpoint = weights if keeps_the_name else None


@pytest.mark.parametrize("keeps_the_name", [False, True])
@pytest.mark.parametrize("weights", ["{home}/saved/weights", "~/saved/weights", "{home}/saved", "~/saved"])
def test_its_run_does_not_continue_after_its_weights_change(tmp_path, monkeypatch, weights, keeps_the_name):
    monkeypatch.setenv("HOME", str(tmp_path))
    (file := tmp_path / "saved" / "weights").parent.mkdir()
    planner = {"mine": partial(Loading, weights.format(home=tmp_path), keeps_the_name)}
    file.write_text("first")
    simulate([episode()], planner, tmp_path / "run")
    if weights.endswith("weights"):
        simulate([episode()], planner, tmp_path / "run")
    file.write_text("second")
    with pytest.raises(InputError, match="output_dir"):
        simulate([episode()], planner, tmp_path / "run")


def test_nor_with_a_checkpoint_that_is_no_file(tmp_path):
    planner = {"mine": partial(Loading, "hub/name", keeps_the_name=True)}
    simulate([episode()], planner, tmp_path)
    with pytest.raises(InputError, match="resume=true"):
        simulate([episode()], planner, tmp_path)


class Keys(dict):
    __getattr__ = dict.__getitem__


class Configured(Standing):
    def __init__(self):
        self.model = Keys()


class Lazy(Standing):
    @property
    def model(self):
        raise RuntimeError("not loaded yet")


@pytest.mark.parametrize("kind", [Configured, Lazy])
def test_recording_a_planner_runs_no_code_of_its_model(tmp_path, kind):
    (run,) = simulate([episode()], kind, tmp_path)
    assert len(list(run)) == 1
