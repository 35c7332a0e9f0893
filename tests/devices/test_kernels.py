import pytest
import torch

from paceline.engine import pytree
from paceline.nn.tables import NgramEncoder
from tests.devices.benches import CUDA, MPS, on


@on(*CUDA, *MPS)
def test_ngrams_take_a_sparse_gradient_and_no_vector_for_each_entry(bench, folder):
    chance = torch.Generator().manual_seed(0)
    table, ids = torch.randn(50, 16, generator=chance), torch.randint(40, (4, 30), generator=chance)
    weights, encoder, kept = torch.rand(4, 30, generator=chance), NgramEncoder(50, 16, 0.0, 1.0), []
    encoder.load_state_dict({"table.weight": table})
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
        inputs = {"ngrams": ids.to(bench.kind), "weights": weights.to(bench.kind)}
        vectors = encoder.to(bench.kind)(inputs)["vector"]
    vectors.sum().backward()

    gradient, counts = encoder.table.weight.grad, torch.zeros(4, 50).scatter_add(1, ids, weights)
    assert gradient.is_sparse and max(kept, default=0) < 4 * 30 * 16
    torch.testing.assert_close(vectors.detach().cpu(), counts @ table)
    torch.testing.assert_close(gradient.to_dense().cpu(), counts.T @ torch.ones(4, 16))


@on(*CUDA)
def test_the_watch_for_waits_notices_a_read_and_a_plain_copy(bench, folder):
    def watched(work):
        with bench.forbidding_waits():
            work()

    device = torch.device("cuda")
    there = pytree.to_device(torch.ones(2), device)
    watched(lambda: pytree.to_device(torch.ones(2), device) + there)
    # The stand-in notes only what happens under a line of Paceline's.
    for wait in (lambda t: t.sum().item(), lambda t: t[t > 0], lambda t: torch.ones(2).to(device)):
        with pytest.raises(RuntimeError, match="synchronizing"):
            watched(lambda wait=wait: pytree.map_leaves(wait, there))
