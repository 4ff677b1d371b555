import pytest
import torch

from planner.models.devkit_pairs import DenseSum, WalkedSum


def formula(sources, destinations, encoder, weight, offsets, source, destination):
    pairs = (sources[source] + destinations[destination] + (offsets @ encoder.T).relu() @ weight.T).relu()
    return torch.zeros_like(destinations).index_add(0, destination, pairs)


def problem(pairs, along_a_lane):
    torch.manual_seed(pairs)
    learned = [torch.randn(shape, requires_grad=True) for shape in ((50, 12), (7, 12), (9, 3), (12, 9))]
    places = (0.25 * torch.randn(pairs, 2)).cumsum(0) if along_a_lane else 10 * torch.randn(pairs, 2)
    offsets = torch.cat([places, torch.ones(pairs, 1)], dim=1)
    return learned, offsets, (torch.randint(50, (pairs,)), torch.randint(7, (pairs,)))


@pytest.mark.parametrize("function", [DenseSum, WalkedSum])
@pytest.mark.parametrize("along_a_lane", [True, False])
@pytest.mark.parametrize("pairs", [0, 1, 5000])
def test_the_sum_and_its_gradients_are_those_of_the_formula(function, along_a_lane, pairs):
    learned, offsets, ends = problem(pairs, along_a_lane)
    ours = function.apply(*learned, offsets, *ends)
    exact = formula(*(values.double() for values in (*learned, offsets)), *ends).float()
    by_total = torch.randn(12, 7).T
    results = ([total, *torch.autograd.grad(total, learned, by_total)] for total in (ours, exact))
    for got, wanted in zip(*results, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())


@pytest.mark.parametrize("function", [DenseSum, WalkedSum])
def test_a_nan_offset_spoils_its_own_destination_alone(function):
    learned, offsets, (source, destination) = problem(100, True)
    offsets[40, 0] = torch.nan
    spoiled = function.apply(*learned, offsets, source, destination).isnan().any(dim=1)
    assert spoiled.nonzero().tolist() == [[destination[40]]]
