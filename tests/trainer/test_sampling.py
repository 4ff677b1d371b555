from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

from planner.support.errors import InputError
from planner.trainer import TrainerConfig
from planner.trainer.data_loaders import SampleLoader


class Places:
    def __init__(self, count, **per_sample):
        self.count = count
        vars(self).update(per_sample)

    def __len__(self):
        return self.count

    def batch(self, indices, seeds):
        return list(zip(indices.tolist(), seeds.tolist(), strict=True))


def steps(samples, rank=0, size=1, split="train", epoch=0, start=0, **config):
    group = SimpleNamespace(rank=rank, size=size, is_main=True, device=torch.device("cpu"))
    loader = SampleLoader(samples, split, TrainerConfig(**config), group, 0, lambda plan, *_: plan)
    plan = loader.steps(epoch, start)
    return [plan[step] for step in range(len(plan))]


def indices(plan):
    return [index for step in plan for batch in step for index, _ in batch]


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=50), *[st.integers(1, 4)] * 3)
def test_a_step_has_the_same_samples_and_seeds_however_it_is_shared_out(sizes, size, batch, accumulate):
    whole = steps(Places(len(sizes)), batch_size=batch * size * accumulate)
    config = {"batch_size": batch, "accumulate_batches": accumulate, "max_batch_weight": 25}
    by_rank = [steps(Places(len(sizes), sizes=sizes), rank, size, **config) for rank in range(size)]
    assert sorted(indices(whole)) == list(range(len(sizes)))
    for [expected], *shares in zip(whole, *by_rank, strict=True):
        parts = [part for share in shares for part in share]
        assert sorted(pair for part in parts for pair in part) == sorted(expected)
        assert all(0 < len(part) <= batch for part in parts)
        assert all(len(part) == 1 or sum(sizes[index] for index, _ in part) <= 25 for part in parts)


def test_ranks_get_equal_loads():
    sizes = np.array([100, 1, 100, 1, 50, 2, 50, 2])
    loads = [sizes[indices(steps(Places(8, sizes=sizes), rank, 2, shuffle=False))].sum() for rank in (0, 1)]
    assert loads == [153, 153]


def test_epochs_differ_and_seeking_lands_on_the_same_steps():
    assert indices(steps(Places(20), epoch=0)) != indices(steps(Places(20), epoch=1))
    assert steps(Places(20), start=8, batch_size=4) == steps(Places(20), batch_size=4)[2:]


def test_weights_set_the_odds_in_training_only():
    samples = Places(9000, weights=np.tile([0, 1, 3], 3000))
    shares = np.bincount(np.array(indices(steps(samples, batch_size=9000))) % 3) / 9000
    assert shares[0] == 0
    assert shares[1:] == pytest.approx([0.25, 0.75], abs=0.02)
    assert indices(steps(samples, split="val", batch_size=9000)) == list(range(9000))


def test_limits():
    assert len(indices(steps(Places(20), batch_size=3, limit_train_batches=2))) == 6
    assert len(indices(steps(Places(20), batch_size=3, limit_train_batches=0.5))) == 10
    assert len(indices(steps(Places(20), batch_size=3, drop_last=True))) == 18
    assert len(indices(steps(Places(20), split="val", batch_size=3, drop_last=True))) == 20
    assert indices(steps(Places(20), split="val", limit_val_batches=0.2)) == [0, 5, 10, 15]


@pytest.mark.parametrize(
    ("samples", "config", "message"),
    [
        (Places(0), {}, "holds no samples"),
        (Places(3, sizes=[1, 2]), {}, r"Places.sizes has shape \(2,\)"),
        (Places(2, weights=[0, 0]), {}, "all zero"),
        (Places(2, weights=[1, np.nan]), {}, "finite"),
        (Places(3), {"drop_last": True}, "leaves nothing"),
        (Places(3), {"max_batch_weight": 5}, "trainer.max_batch_weight"),
    ],
)
def test_unusable_samples_are_explained(samples, config, message):
    with pytest.raises(InputError, match=message):
        steps(samples, **config)
