import math

import numpy as np
import pytest
import torch

from planner.support.errors import InputError
from planner.trainer import merge_metrics
from planner.trainer.aggregation import read_back, scalar


def test_nested_logs_with_missing_keys_and_mixed_leaves():
    logs = [
        {"a": {"b": {"c": 1}, "d": np.float32(2)}, "flag": True},
        {"a": {"b": {"c": torch.tensor([3.0], requires_grad=True)}}, "e": np.array(5)},
        {},
    ]
    assert merge_metrics(logs) == {"a": {"b": {"c": 2.0}, "d": 2.0}, "flag": 1.0, "e": 5.0}
    assert merge_metrics([]) == {}


def test_branches_of_one_name_both_survive():
    assert merge_metrics([{"loss": {"train": 1}}, {"loss": {"val": 2}}]) == {"loss": {"train": 1, "val": 2}}


def test_reducers_nest_and_cover_a_branch():
    logs = [{"a": {"x": n, "y": n}, "b": {"z": {"w": n}}, "c": n} for n in (1, 2, 6)]
    merged = merge_metrics(logs, {"a": {"x": max}, "b": sum}, default=np.median)
    assert merged == {"a": {"x": 6, "y": 2}, "b": {"z": {"w": 9}}, "c": 2}


@pytest.mark.parametrize("values", [(math.nan, 1), (1, math.nan)])
def test_nan_is_not_hidden(values):
    assert math.isnan(merge_metrics([{"a": value} for value in values], default=max)["a"])


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        ([{"a": {"b": 1}}, {"a": {"b": {"c": 1}}}], "'a/b' is a dictionary in one log and a number"),
        ([{"a": {"b": torch.zeros(2)}}], r"'a/b' must be a single number, but has shape \(2,\)"),
        ([{"a": "1"}], "'a' must be a single number"),
    ],
)
def test_errors_give_the_path(logs, message):
    with pytest.raises(InputError, match=message):
        merge_metrics(logs)


def test_a_leaf_on_a_device_keeps_its_dtype_and_is_read_back_exactly():
    assert scalar(torch.ones(1, device="meta"), "a").dtype == torch.float32
    leaves = [torch.tensor(2**24 + 1), torch.tensor(0.5).bfloat16(), 3.0, torch.tensor(True), torch.tensor(7)]
    assert repr(read_back(leaves)) == "[16777217.0, 0.5, 3.0, 1.0, 7.0]"
