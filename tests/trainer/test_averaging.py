import pytest
import torch

from planner.support.checkpoint_file import save_checkpoint
from planner.support.errors import InputError
from tests.trainer.ranks import run_on
from tests.trainer.toys import Points, Regression, assert_same_run, assert_same_weights, saved, trainer


def fit(folder, task=None, until_step=None, hook=None, **settings):
    settings = {"max_steps": 30, "ema": 0.6, "resume": True, "val_check_interval": 7} | settings
    task = task or Regression(noisy=True)
    return trainer(folder, **settings).fit(task, Points(80), Points(9), until_step=until_step, hook=hook)


class Watcher:
    """Keeps the first layer's weights at the start, and after each step."""

    steps = range(1, 31)

    def __init__(self, task):
        self.task, self.weights = task, []

    def __call__(self, pause):
        self.weights.append(self.task.model[0].weight.detach().clone())


def test_the_average_is_saved_and_used_and_leaves_the_course_of_training_alone(tmp_path):
    plain, averaged = Watcher(Regression(noisy=True)), Watcher(Regression(noisy=True))
    fit(tmp_path / "plain", plain.task, hook=plain, ema=None)
    result = fit(tmp_path / "ema", averaged.task, hook=averaged)
    expected, *later = [*plain.weights, plain.task.model[0].weight.detach()]
    for step, weight in enumerate(later, 1):
        torch.testing.assert_close(averaged.weights[step - 1], expected)
        decay = min(0.6, step / (step + 10))
        expected = decay * expected + (1 - decay) * weight
    stored = saved(tmp_path / "ema")
    assert step == 30 and not torch.allclose(expected, weight, rtol=0, atol=1e-4)
    torch.testing.assert_close(stored["model"]["0.weight"], expected)
    assert averaged.task.model[0].weight.equal(stored["model"]["0.weight"])
    assert stored["training"]["unaveraged"]["0.weight"].equal(weight)
    tested = trainer(tmp_path / "test").test(
        Regression(True), Points(9), tmp_path / "ema/checkpoints/last.pt"
    )
    assert tested["test/loss"] == result.metrics["val/loss"]


def in_parts(folder):
    fit(folder / "whole")
    for step in (3, 7, 20, None):
        fit(folder / "parts", until_step=step)


@pytest.mark.parametrize("processes", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_it_resumes_exactly(tmp_path, processes):
    run_on(processes, in_parts, tmp_path) if processes > 1 else in_parts(tmp_path)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_turning_it_off_goes_on_from_the_optimisers_weights(tmp_path):
    fit(tmp_path / "plain", ema=None)
    fit(tmp_path / "mixed", until_step=10)
    fit(tmp_path / "mixed", ema=None, accept_changed_settings=True)
    assert_same_weights(tmp_path / "plain", tmp_path / "mixed")


def test_an_earlier_releases_training_takes_it_up_only_on_request(tmp_path):
    fit(tmp_path, until_step=10, ema=None)
    earlier = saved(tmp_path)
    del earlier["training"]["unaveraged"], earlier["training"]["settings"]["trainer.ema"]
    save_checkpoint(tmp_path / "checkpoints/last.pt", earlier)
    with pytest.raises(InputError, match=r"trainer\.ema"):
        fit(tmp_path)
    assert fit(tmp_path, accept_changed_settings=True).steps == 30
