import errno
import resource
from pathlib import Path

import pytest
import torch

from planner.support.errors import InputError
from planner.trainer import load_checkpoint
from tests.trainer.ranks import started
from tests.trainer.toys import Points, Regression, Scripted, ranked_steps, saved, trainer

SCORES = [5, 4, 4 - 1e-12, 6, 7, 4.5, 8, 9]  # at steps 2, 4, ... 16; epochs end at 8 and 16


def fit_scripted(folder, **settings):
    settings = {"max_epochs": 2, "val_check_interval": 0.25, "monitor": "val/score"} | settings
    return trainer(folder, **settings).fit(Scripted(SCORES), Points(32))


@pytest.mark.parametrize(
    ("settings", "kept", "best"),
    [
        ({"save_top_k": -1}, [2, 4, 6, 8, 10, 12, 14, 16], 6),
        ({"save_top_k": -1, "checkpoint_on": "epoch_end"}, [8, 16], 8),
        ({"save_top_k": 3}, [4, 6, 12], 6),
        ({"save_top_k": 1, "monitor_mode": "max"}, [16], 16),
        ({"save_top_k": 0}, [], None),
    ],
)
def test_which_validations_are_kept(tmp_path, settings, kept, best):
    fit_scripted(tmp_path, **settings)
    assert ranked_steps(tmp_path) == kept
    assert (saved(tmp_path)["step"], saved(tmp_path, "last-previous.pt")["step"]) == (16, 14)
    if best:
        assert saved(tmp_path, "best.pt")["step"] == best
        assert saved(tmp_path, "best.pt")["metrics"] == {"val/score": SCORES[best // 2 - 1]}
    else:
        assert not (tmp_path / "checkpoints" / "best.pt").exists()


def test_weights_only_spares_the_last(tmp_path):
    fit_scripted(tmp_path, save_weights_only=True)
    assert saved(tmp_path).keys() - saved(tmp_path, "best.pt").keys() == {"training"}


def test_periodic_saves_rewrite_only_the_last_two(tmp_path):
    trainer(tmp_path, checkpoint_every_steps=3).fit(Regression(), Points(32), Points(4))
    assert (ranked_steps(tmp_path), saved(tmp_path, "last-previous.pt")["step"]) == ([8], 6)


def flip_a_weight_bit(path):
    data = bytearray(path.read_bytes())
    data[data.index(load_checkpoint(path)["model"]["0.weight"].numpy().tobytes())] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "cannot be read"),
        (lambda path: path.write_bytes(path.read_bytes()[:-99]), "damaged"),
        (flip_a_weight_bit, "checksum"),
        (lambda path: torch.save({"weight": torch.zeros(1)}, path), "not a planner checkpoint"),
        (lambda path: torch.save(torch.nn.Linear(1, 1), path), "does not load as tensors"),
        (lambda path: torch.save(load_checkpoint(path) | {"version": 99}, path), "upgrade planner"),
    ],
)
def test_unusable_files_are_named_with_the_cause(tmp_path, spoil, message):
    trainer(tmp_path).fit(Regression(), Points(4))
    spoil(tmp_path / "checkpoints" / "last.pt")
    with pytest.raises(InputError, match=f"last.pt: .*{message}"):
        saved(tmp_path)


def fit_with_little_room(folder, room):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    trainer(folder, max_epochs=3, resume=True).fit(Regression(width=4000), Points(8), Points(4))


@pytest.mark.slow
def test_a_full_disk_leaves_the_earlier_checkpoints_whole(tmp_path):
    trainer(tmp_path, max_epochs=2).fit(Regression(width=4000), Points(8), Points(4))
    folder = tmp_path / "checkpoints"
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    with started(1, fit_with_little_room, tmp_path, len(before["last.pt"]) // 2) as ranks:
        [error] = ranks.outcomes()
    assert (error.errno, Path(error.filename)) == (errno.EFBIG, folder / "last.pt")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
