import pytest
import torch

from planner.devkit.layers import PairSum


def formula(sources, destinations, encoder, weight, offsets, source, destination):
    pairs = (sources[source] + destinations[destination] + (offsets @ encoder.T).relu() @ weight.T).relu()
    return torch.zeros_like(destinations).index_add(0, destination, pairs)


def problem(pairs):
    torch.manual_seed(pairs)
    learned = [torch.randn(shape, requires_grad=True) for shape in ((50, 12), (7, 12), (9, 3), (12, 9))]
    places = 10 * torch.randn(pairs, 2)
    offsets = torch.cat([places, torch.ones(pairs, 1)], dim=1)
    return learned, offsets, (torch.randint(50, (pairs,)), torch.randint(7, (pairs,)))


@pytest.mark.parametrize("pairs", [0, 1, 5000])
def test_the_sum_and_its_gradients_are_those_of_the_formula(pairs):
    learned, offsets, ends = problem(pairs)
    ours = PairSum.apply(*learned, offsets, *ends)
    exact = formula(*(values.double() for values in (*learned, offsets)), *ends).float()
    by_total = torch.randn(12, 7).T
    results = ([total, *torch.autograd.grad(total, learned, by_total)] for total in (ours, exact))
    for got, wanted in zip(*results, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=1e-5 * wanted.abs().max().item())


def test_a_nan_offset_spoils_its_own_destination_alone():
    learned, offsets, (source, destination) = problem(100)
    offsets[40, 0] = torch.nan
    spoiled = PairSum.apply(*learned, offsets, source, destination).isnan().any(dim=1)
    assert spoiled.nonzero().tolist() == [[destination[40]]]
