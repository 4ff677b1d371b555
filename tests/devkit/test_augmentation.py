import numpy as np
import pytest
from scipy.optimize import minimize

from planner.devkit.augmentation import (
    AgentDropout,
    GaussianNoise,
    HistoryNoise,
    KinematicNoise,
    PoseNoise,
)
from planner.devkit.smoother import smoothed
from planner.support.errors import InputError
from tests.devkit.samples import standin_vectors

STEP_S = 0.5


def drive(reference, controls):
    """The smoother's problem, written out plainly: states, cost, and the margins to the limits."""
    k, a = controls.reshape(2, -1)
    states = [np.append(reference[0], np.linalg.norm(reference[1, :2] - reference[0, :2]))]
    for control in zip(k, a, strict=True):
        slopes = [np.zeros(4)]
        for share in (0, 0.5, 0.5, 1):
            _, _, heading, v = states[-1] + share * STEP_S * slopes[-1]
            slopes.append(np.array([v * np.cos(heading), v * np.sin(heading), v * control[0], control[1]]))
        states.append(states[-1] + STEP_S * np.array([0, 1, 2, 2, 1]) @ slopes / 6)
    states = np.array(states)
    errors, v = (states[:, :3] - reference) ** 2, states[:, 3]
    lateral, yaw_rate = v[:-1] ** 2 * k, np.diff(states[:, 2]) / STEP_S
    cost = (errors @ [1, 1, 0.1]).sum() + len(k) / 4 * errors[-1] @ [1, 1, 40] + 0.06 * lateral @ lateral
    cost += 0.08 * (controls @ controls + (np.diff([k, a]) ** 2).sum() / STEP_S**2)
    shares = np.concatenate([k / 0.2, a / 4, v / 17.5 - 1, yaw_rate / 1.75, lateral / 4])
    return states[:, :3], cost, np.concatenate([1 - shares, 1 + shares])


@pytest.mark.parametrize("token", ["9d33203565f624d3", "4afeecc27e7c6971", "ca3acaeefbed061c"])
def test_the_smoother_finds_what_a_general_solver_does(shared, token):
    reference = np.vstack([[0.8, -0.9, 0.4], standin_vectors(shared, token).target[:8]])
    solution = minimize(
        lambda controls: drive(reference, controls)[1] / 100,
        np.zeros(16),
        method="SLSQP",
        constraints={"type": "ineq", "fun": lambda controls: drive(reference, controls)[2]},
        options={"ftol": 1e-10, "maxiter": 300},
    )
    assert solution.success
    np.testing.assert_allclose(smoothed(reference, STEP_S), drive(reference, solution.x)[0], atol=0.01)


def test_with_no_drive_the_noise_stays_and_so_does_the_target(shared):
    vectors = standin_vectors(shared, "4afeecc27e7c6971")
    moved = KinematicNoise(mean=(0, 80, 0), std=(0, 0, 0))(vectors, np.random.default_rng(0))
    np.testing.assert_allclose(moved.ego[-1], [0, 80, 0], atol=1e-4)
    np.testing.assert_array_equal(moved.target, vectors.target)


@pytest.mark.parametrize(
    ("step", "changes"),
    [
        (KinematicNoise(), {"ego", "target"}),
        (GaussianNoise(), {"ego", "target"}),
        (PoseNoise(uniform=True), {"ego"}),
        (HistoryNoise(), {"ego"}),
        (AgentDropout(rate=1), {"agents"}),
    ],
)
def test_each_step_changes_only_its_own_arrays(shared, step, changes):
    vectors = standin_vectors(shared, "4afeecc27e7c6971")
    varied = step(vectors, np.random.default_rng(0))
    before = standin_vectors(shared, "4afeecc27e7c6971")._asdict()
    assert {
        name for name, array in varied._asdict().items() if not np.array_equal(array, before[name])
    } == changes
    assert all(np.array_equal(array, before[name]) for name, array in vectors._asdict().items())
    assert [array.dtype for array in varied] == [array.dtype for array in vectors]


@pytest.mark.parametrize("known", [0, 1, 5])
def test_a_short_target_is_smoothed_as_far_as_it_goes(shared, known):
    vectors = standin_vectors(shared, "4afeecc27e7c6971")._replace(target_valid=np.arange(16) < known)
    for step in (KinematicNoise(), GaussianNoise()):
        varied = step(vectors, np.random.default_rng(0))
        assert np.isfinite(varied.target).all()
        np.testing.assert_array_equal(varied.target[known:], vectors.target[known:])


def test_a_bad_rate_is_named():
    with pytest.raises(InputError, match="rate=2"):
        AgentDropout(rate=2)
