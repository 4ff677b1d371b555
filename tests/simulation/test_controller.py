import numpy as np
import pytest

from planner.planners.log_future import LogFuturePlanner
from planner.scene.scene import STEERING
from planner.scoring.score import score_rollout
from planner.simulation import LQR, Plan
from planner.simulation.controller import fit_for, fit_profiles
from tests.simulation.worlds import StraightOn, episode, run_episodes, straight_on


def planning(plan):
    return lambda: type("Custom", (), {"plan": staticmethod(plan)})()


@pytest.mark.parametrize("speed", [0.0, 8.0])
def test_a_straight_or_standing_plan_is_held_exactly(speed):
    (rollout,) = run_episodes([episode(speed=speed, jitter_us=300)], StraightOn)
    np.testing.assert_allclose(rollout.ego[:, 3], speed, atol=1e-9)
    assert not rollout.ego[:, [1, 2, STEERING]].any()
    result = score_rollout(rollout)
    assert result.metrics["ego_is_comfortable"].score == 1
    assert result.score > 0.98


@pytest.mark.parametrize("steps", [1, 2, 3, 40])
@pytest.mark.parametrize("on_jerk", [True, False])
def test_the_banded_fits_solve_the_least_squares_problems(steps, on_jerk):
    rng = np.random.default_rng(steps)
    poses = np.cumsum(rng.normal([0.6, 0.1, 0.0], [0.1, 0.1, 0.02], (steps + 1, 3)), axis=0)
    _, speeds, curvatures, _ = fit = fit_for(steps)._replace(poses=poses)
    fit_profiles(fit, LQR(), steps - 2 if on_jerk else 1)

    integral = np.tril(np.full((steps, steps), 0.1))
    integral[:, 0] = 1  # the unknowns are the first value and the rates
    rates = np.eye(steps)[1:]
    penalty = np.diff(rates, axis=0)
    penalty[:-1] = penalty[:-1] if on_jerk else rates[:-2]
    heading, moves = poses[:-1, 2:], np.diff(poses, axis=0)
    model = np.vstack([0.1 * np.cos(heading) * integral, 0.1 * np.sin(heading) * integral, 1e-2 * penalty])
    wanted = np.concatenate([moves[:, 0], moves[:, 1], np.zeros(len(penalty))])
    np.testing.assert_allclose(speeds, integral @ np.linalg.lstsq(model, wanted)[0], atol=1e-9)

    model = np.vstack([0.1 * speeds[:, None] * integral, 0.1 * rates, 1e-5 * np.eye(steps)[:1]])
    wanted = np.concatenate([moves[:, 2], np.zeros(steps)])
    np.testing.assert_allclose(curvatures, integral @ np.linalg.lstsq(model, wanted)[0], atol=1e-9)


def test_gains_change_how_fast_the_tracker_answers():
    faster = planning(lambda observation: straight_on(observation, 10.0))
    speeds = [
        run_episodes([episode()], faster, controller=controller)[0].ego[10, 3]
        for controller in (LQR(r_longitudinal=100), "lqr")
    ]
    assert 8 < speeds[0] < 8.3 < 9 < speeds[1] < 10


def test_perfect_tracking_derives_velocities_from_poses():
    radius_m, speed = 20.0, 5.0

    def circle(observation):
        angle = observation.ego[2] + speed / radius_m * np.arange(81) / 10
        poses = np.column_stack([radius_m * np.sin(angle), radius_m * (1 - np.cos(angle)), angle])
        return Plan.from_poses(poses, observation.time_us, 0.1)

    (rollout,) = run_episodes([episode(steps=150)], planning(circle), controller="perfect")
    np.testing.assert_allclose(np.unwrap(rollout.ego[:, 2]), np.arange(150) / 40, atol=1e-9)
    np.testing.assert_allclose(np.hypot(rollout.ego[:, 0], rollout.ego[:, 1] - radius_m), radius_m)
    np.testing.assert_allclose(rollout.ego[1:, 3:5], [[speed, 0]] * 149, atol=1e-3)


def test_perfect_tracking_replays_the_expert_to_the_end_of_a_log():
    logged = episode(future=0, steps=23)
    (rollout,) = run_episodes([logged], LogFuturePlanner, controller="perfect")
    np.testing.assert_allclose(rollout.ego[:, :7], logged.expert.states[:-1], atol=1e-9)


def test_perfect_tracking_refuses_an_absurd_speed():
    rocket = planning(lambda observation: straight_on(observation, 60.0))
    assert "60 m/s" in str(run_episodes([episode()], rocket, controller="perfect")[0])
