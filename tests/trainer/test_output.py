import errno
import resource
from contextlib import closing

import pytest

from planner import InputError
from planner.trainer.loggers import MetricsLog
from tests.trainer.toys import Points, Regression, checkpoint_names, trainer


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_no_room_for_tensorboard_is_one_error_that_names_its_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Events take more room than lines of JSON, so theirs is the first file to reach the limit.
    history = MetricsLog(tmp_path / "metrics.jsonl", [], 0, 0)
    history.write(0, 0, {"train/a": 0})
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(OSError, match="tensorboard/train/events") as raised, closing(history):
            history.write(1, 0, {f"train/{number}": 0 for number in range(100)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG


def test_a_metrics_file_of_the_users_is_kept(tmp_path):
    (tmp_path / "metrics.jsonl").write_text(own := '{"accuracy": 0.9}\n')
    with pytest.raises(InputError, match=r"metrics\.jsonl: not a training's"):
        trainer(tmp_path).fit(Regression(), Points(8))
    assert (tmp_path / "metrics.jsonl").read_text() == own


def test_a_refused_resume_shows_where_long_values_differ(tmp_path):
    def fit(last):
        task = Regression()
        task.metadata = {"logs": [*map(str, range(100)), last]}
        trainer(tmp_path, resume=True).fit(task, Points(8))

    fit("old")
    with pytest.raises(InputError, match=r"was .*'99', 'old'. and is now .*'99', 'new'"):
        fit("new")


@pytest.mark.slow
def test_planner_train_does_not_validate_when_told_not_to(cli, town_cache, tmp_path):
    small = "model.width=16", "model.lane_blocks=1", "model.fusion_layers=1", "trainer.batch_size=2"
    keys = f"cache.path={town_cache}", "trainer.max_steps=1", "trainer.limit_val_batches=0", "output_dir=run"
    status, printed = cli("train", *small, *keys)
    assert status == 0, printed
    assert checkpoint_names(tmp_path / "run") == {"last.pt"}
