import pytest
import torch

from planner.models import sparse

RELATIONS, WIDTH = 3, 2


def problem(nodes, edges, device="cpu"):
    torch.manual_seed(0)
    ends, relation = torch.randint(max(nodes, 1), (2, edges)), torch.randint(RELATIONS, (edges,))
    values = torch.randn(nodes, WIDTH).double(), torch.randn(WIDTH, RELATIONS * WIDTH).double()
    return ends.to(device), relation.to(device), [value.to(device).requires_grad_() for value in values]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("nodes", "edges"), [(0, 0), (3, 0), (11, 40)])
def test_it_equals_a_message_for_each_edge_also_in_parts(nodes, edges, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    monkeypatch.setattr(sparse, "_FLOATS_IN_CACHE", 4 * RELATIONS * WIDTH)
    ends, relation, (values, weight) = problem(nodes, edges, device)
    ours = sparse.Adjacency(ends, relation, nodes, RELATIONS).convolve(values, weight)
    messages = torch.einsum("oei,ei->eo", weight.view(WIDTH, RELATIONS, WIDTH)[:, relation], values[ends[0]])
    plain = torch.zeros_like(values).index_add(0, ends[1], messages)
    gradients = (torch.autograd.grad(result.sin().sum(), (values, weight)) for result in (ours, plain))
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*gradients)


def test_a_loss_may_hold_its_gradient():
    ends, relation, inputs = problem(5, 12)
    assert torch.autograd.gradgradcheck(sparse.Adjacency(ends, relation, 5, RELATIONS).convolve, inputs)
