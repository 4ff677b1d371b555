import gc
import pickle
import signal
import subprocess
import sys
import time
import weakref
from contextlib import suppress
from functools import partial

import numba
import numpy as np
import pytest

from planner.evaluation.run_planner import LoadedPlanner
from planner.planners import PLANNERS
from planner.scene.scene import LightStatus, ObjectKind
from planner.scoring.rollout import MODES, Rollout
from planner.simulation import LQR, Plan, PlanError, Simulation, Traffic
from planner.support.errors import InputError
from tests.simulation.worlds import JUNCTION, StraightOn, episode, run_episodes, straight_on, thing

THINGS = (thing(30, speed=5), thing(20, 9, 1, ObjectKind.PEDESTRIAN), thing(-20, 3.5, 6))


def observations_of(some_episode, mode):
    simulation = Simulation([some_episode], mode)
    seen = simulation.reset()
    while following := simulation.step([straight_on(seen[-1])]):
        seen += following
    return seen, simulation.results()[0]


def test_history_is_the_log_up_to_the_present_whatever_the_jitter():
    logged = episode(THINGS, light=LightStatus.RED, jitter_us=5000)
    seen, _ = observations_of(logged, "open_loop")
    assert [observation.step for observation in seen] == list(range(60))
    for observation in seen[::7]:
        history, expected = observation.history, logged.scene.take(observation.step + np.arange(23))
        for field in ("time_us", "ego", "objects", "lights", "routes"):
            np.testing.assert_equal(getattr(history, field), getattr(expected, field))
        assert history.time_us[-1] == observation.time_us
        np.testing.assert_equal(observation.objects, history.objects.take(np.array([22])))
        assert logged.lane_map.lanes.id[observation.red_lanes].tolist() == list(JUNCTION)


def test_history_is_as_long_as_asked_for_and_as_the_log_allows():
    class Remembering(StraightOn):
        history_s = 3.0

    assert LoadedPlanner(Remembering).history_s == 3.0
    assert len(Simulation([episode(history_s=3.0)]).reset()[0].history) == 31
    seen, _ = observations_of(episode(past=2), "nonreactive")
    assert [len(seen[step].history) for step in (0, 1, 40)] == [3, 4, 23]


def test_reactive_history_holds_the_logged_past_and_then_the_simulation():
    logged = episode([*THINGS, thing(10, 20)])
    seen, rollout = observations_of(logged, "reactive")
    history = seen[5].history
    np.testing.assert_equal(history.objects.take(np.arange(17)), logged.scene.objects.take(np.arange(5, 22)))
    np.testing.assert_equal(history.objects.take(np.arange(17, 23)), rollout.objects.take(np.arange(6)))
    np.testing.assert_equal(history.ego[17:], rollout.ego[:6, :7])


@pytest.mark.parametrize("mode", MODES)
def test_a_planner_cannot_alter_the_run_through_its_inputs_or_its_last_plan(mode):
    class Vandal:
        spoilt = np.zeros(1)

        def plan(self, observation):
            plan, history = straight_on(observation), observation.history
            for array in (
                self.spoilt,
                observation.ego,
                *observation.objects,
                *history.objects,
                *history.lights,
            ):
                array[:] = 0
            history.ego[:], history.time_us[:], observation.route[:] = 0, 0, 0
            self.spoilt = plan.states
            return plan

    shared_episode = episode(THINGS, light=LightStatus.RED)
    (spoilt,), (clean,) = (
        run_episodes([shared_episode], Vandal, mode),
        run_episodes([episode(THINGS, light=2)], StraightOn, mode),
    )
    for field in ("time_us", "ego", "objects", "lights", "plans", "route"):
        np.testing.assert_equal(getattr(spoilt, field), getattr(clean, field))


def test_episodes_of_different_lengths_leave_the_batch_and_reset_starts_over():
    simulation = Simulation([episode(steps=1), episode(THINGS, steps=4), episode(steps=2)], "reactive")
    records = []
    for _ in range(2):
        observations, running = simulation.reset(), []
        with pytest.raises(InputError, match="stepped to its end"):
            simulation.results()
        with pytest.raises(InputError, match="0 plans for 3"):
            simulation.step([])
        while observations:
            running.append(simulation.running)
            observations = simulation.step([straight_on(observation) for observation in observations])
        assert running == [[0, 1, 2], [1, 2], [1], [1]]
        records.append([(rollout.ego, rollout.objects) for rollout in simulation.results()])
    assert [len(ego) for ego, _ in records[0]] == [1, 4, 2]
    np.testing.assert_equal(*records)


def test_planner_times_may_be_an_array_and_a_wrong_count_moves_nothing():
    simulation = Simulation([episode(steps=1)] * 2)
    plans = [straight_on(observation) for observation in simulation.reset()]
    with pytest.raises(InputError, match="1 values of planner_time_s for 2 plans"):
        simulation.step(plans, [0.1])
    simulation.step(plans, np.array([0.1, 0.2]))
    assert [rollout.planner_time_s.tolist() for rollout in simulation.results()] == [[0.1], [0.2]]


def hang(plan):
    while True:
        try:
            time.sleep(10)
        except Exception:
            continue


def return_late(plan):
    with suppress(BaseException):
        time.sleep(10)
    return plan


FAULTS = {
    "division by zero": lambda plan: 1 / 0,
    "exit": lambda plan: sys.exit(3),
    "longer than its limit of 0.5 s": hang,
    "the planner took longer": return_late,
    "at step 3, the planner returned a NoneType": lambda plan: None,
    "NaN": lambda plan: Plan(plan.time_us, plan.states * np.nan),
    "two poses or more": lambda plan: Plan(plan.time_us[:1], plan.states[:1]),
    "too short: it ends": lambda plan: Plan(plan.time_us[0] + np.arange(17), plan.states),
    "after the present": lambda plan: Plan(plan.time_us[1:], plan.states[1:]),
    "do not increase": lambda plan: Plan(plan.time_us[::-1], plan.states),
    "shape": lambda plan: Plan(plan.time_us, plan.states[:, :2]),
    "arrays of numbers": lambda plan: Plan(plan.time_us, "fast"),
    "too large": lambda plan: Plan(plan.time_us, plan.states + 1e307 * np.arange(17)[:, None]),
}


class Faulty:
    """Fails at step 3 of the episodes that start at y = 1."""

    def __init__(self, fault):
        self.fault = fault

    def plan(self, observation):
        plan = straight_on(observation)
        return self.fault(plan) if observation.step == 3 and observation.ego[1] == 1 else plan


class FaultyBatch(Faulty):
    def plan_batch(self, observations):
        return [self.plan(observation) for observation in observations]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Faulty, FaultyBatch])
@pytest.mark.parametrize("reason", FAULTS)
def test_a_faulty_planner_fails_its_scenario_alone(kind, reason):
    good, bad = episode(steps=8), episode(steps=8, at=(0, 1))
    handler, timer = signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)  # pytest's own
    first, failed, last = run_episodes([good, bad, good], partial(kind, FAULTS[reason]), time_limit_s=0.5)
    assert reason in str(pickle.loads(pickle.dumps(failed)))
    np.testing.assert_equal([first.ego, last.ego], [run_episodes([good], StraightOn)[0].ego] * 2)
    assert signal.getsignal(signal.SIGALRM) == handler
    left_s, interval_s = signal.getitimer(signal.ITIMER_REAL)
    assert (left_s > 1, interval_s) == (timer[0] > 1, 0)


def test_a_batch_planner_must_answer_every_observation():
    class Silent:
        def plan_batch(self, observations):
            return []

    for error in run_episodes([episode(), episode()], Silent):
        assert isinstance(error, PlanError)
        assert "0 plans for 1 observations" in str(error)


def test_a_planner_that_fails_only_on_batches_finishes_with_one_warning(caplog):
    class OneAtATime:
        def plan_batch(self, observations):
            (observation,) = observations
            return [straight_on(observation)]

    run_episodes([episode(steps=5), episode(steps=5, at=(0, 1))], partial(FaultyBatch, lambda plan: 1 / 0))
    assert not caplog.text  # there, one scenario is to blame
    assert [len(rollout) for rollout in run_episodes([episode(steps=3)] * 2, OneAtATime)] == [3, 3]
    assert caplog.text.count("OneAtATime failed on 2 scenarios together (ValueError: too many values") == 1


def test_compiling_does_not_count_against_the_time_limit():
    class Compiling(StraightOn):
        def plan(self, observation):
            with numba.core.compiler_lock.global_compiler_lock:
                time.sleep(0.7)
            return super().plan(observation)

    assert isinstance(run_episodes([episode(steps=1)], Compiling, time_limit_s=0.3)[0], Rollout)


def test_a_batch_planner_is_built_once_and_its_state_ends_with_each_run():
    built = []

    class Counting:
        def __init__(self):
            built.append(self)
            self.calls, self.sizes = weakref.WeakKeyDictionary(), set()

        def plan_batch(self, observations):
            self.sizes.add(len(observations))
            for observation in observations:
                assert self.calls.get(observation.key, 0) == observation.step
                self.calls[observation.key] = observation.step + 1
                observation.note("counted")
            return [straight_on(observation) for observation in observations]

    driver, same = LoadedPlanner(Counting, "mine"), episode(steps=5)
    rollouts = run_episodes([same, same], driver) + run_episodes([same], driver)
    gc.collect()
    assert [(r.planner, r.notes, len(r.planner_time_s)) for r in rollouts] == [
        ("mine", {"counted": 5}, 5)
    ] * 3
    assert [(planner.sizes, len(planner.calls)) for planner in built] == [({1, 2}, 0)]


def test_each_scenario_gets_a_new_planner():
    class Counting:
        calls = 0

        def plan(self, observation):
            assert self.calls == observation.step
            self.calls += 1
            return straight_on(observation)

    driver = LoadedPlanner(Counting)
    results = run_episodes([episode(), episode()], driver) + run_episodes([episode()], driver)
    assert all(isinstance(result, Rollout) for result in results)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Simulation([], "reactiv"), "Did you mean reactive"),
        (lambda: Simulation([], controller="pid"), "controller=pid"),
        (lambda: Simulation([], controller=LQR(r_lateral=0)), "controller.r_lateral=0"),
        (lambda: Traffic(decel_max=-1), "traffic.decel_max=-1"),
        (lambda: LoadedPlanner(object), "neither"),
        (lambda: run_episodes([], StraightOn, time_limit_s=0), "time_limit_s=0"),
        (lambda: episode(steps=0), "two or more"),
        (lambda: PLANNERS.choose("pdm_close"), "Did you mean pdm_closed"),
        (lambda: PLANNERS.choose("idm")(headway_time=float("nan")), "planner.headway_time=nan"),
        (lambda: PLANNERS.choose("simple")(sampling_time=0), "planner.sampling_time=0"),
        (lambda: PLANNERS.choose("pdm_closed")(speed_limit_fraction=()), "planner.speed_limit_fraction"),
        (lambda: PLANNERS.choose("pdm_closed")(proposal_steps=90), "planner.proposal_steps=90"),
    ],
)
def test_bad_settings_are_refused_by_name(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_rule_based_planners_import_nothing_heavy():
    code = (
        "import sys; from planner.planners import PLANNERS\n"
        "[PLANNERS.choose(name)() for name in ('log_future', 'simple', 'idm', 'pdm_closed')]\n"
        "print([name for name in ('torch', 'shapely', 'scipy.signal', 'pyproj') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
