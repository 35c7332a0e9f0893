import copy

import pytest
import torch
from torch import nn

from paceline.config.training import AdamW, Muon, Sgd
from paceline.engine.optimizers import Optimizer, orthogonalize

# A scale on the device, with a flag to skip the step, takes another path through each optimizer.
each_path = pytest.mark.parametrize("on_device", [False, True], ids=["float scale", "tensor scale"])


def movements(settings, make_references, on_device):
    """Yield how far each parameter moves under our optimizer and under torch's, on the same gradients."""
    torch.manual_seed(0)
    # The matrices are tall, square (twice, so that they are stacked), wide, and nearly square.
    shapes = [(6, 16), (16, 16), (16, 16), (16, 5), (5, 7)]
    start = nn.ModuleList([nn.Embedding(9, 6), *(nn.Linear(*shape) for shape in shapes)])
    ours, theirs = copy.deepcopy(start), copy.deepcopy(start)
    optimizer = Optimizer(settings, ours)
    references = make_references(
        table=[theirs[0].weight],
        matrices=[layer.weight for layer in theirs[1:]],
        biases=[layer.bias for layer in theirs[1:]],
    )
    schedules = [torch.optim.lr_scheduler.ExponentialLR(reference, 0.9) for reference in references]
    for step in range(12):
        scale = 1 / (1 + step % 3)
        for our, their in zip(ours.parameters(), theirs.parameters(), strict=True):
            our.grad = torch.randn_like(our)
            their.grad = our.grad * scale
        optimizer.update(0.9**step, *((torch.tensor(scale), torch.zeros(())) if on_device else (scale,)))
        for stepper in (*references, *schedules):
            stepper.step()
    for name, initial in start.state_dict().items():
        yield name, ours.state_dict()[name] - initial, theirs.state_dict()[name] - initial


def decaying(matrices, biases):
    return [{"params": matrices}, {"params": biases, "weight_decay": 0.0}]


@each_path
def test_adamw_follows_torch(on_device):
    options = {"lr": 0.02, "betas": [0.8, 0.95], "eps": 1e-2, "weight_decay": 0.3}

    def references(table, matrices, biases):
        return [torch.optim.AdamW(decaying(table + matrices, biases), **options)]

    for _, ours, theirs in movements(AdamW(**options), references, on_device):
        torch.testing.assert_close(ours, theirs)


@each_path
@pytest.mark.parametrize("options", [{}, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.3}])
def test_sgd_follows_torch(options, on_device):
    def references(table, matrices, biases):
        return [torch.optim.SGD(decaying(table + matrices, biases), lr=0.02, **options)]

    for _, ours, theirs in movements(Sgd(lr=0.02, **options), references, on_device):
        torch.testing.assert_close(ours, theirs)


@each_path
@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this version of torch has no Muon")
def test_muon_follows_torch_on_hidden_matrices_and_adamw_on_the_rest(on_device):
    muon = Muon(weight_decay=0.3)

    def references(table, matrices, biases):
        return [
            torch.optim.Muon(matrices, muon.lr, 0.3, muon.momentum, ns_steps=muon.iterations),
            torch.optim.AdamW(decaying(table, biases), muon.adamw_lr, muon.betas, weight_decay=0.3),
        ]

    for name, ours, theirs in movements(muon, references, on_device):
        # Torch orthogonalises in bfloat16.
        tolerance = 0.03 if ours.ndim == 2 and name != "0.weight" else 1e-4
        assert (ours - theirs).norm() < tolerance * theirs.norm(), name


@pytest.mark.parametrize("settings", [AdamW(), Muon(momentum=0.9)])
def test_a_dead_unit_leaves_no_subnormal_moment(settings):
    layer = nn.Linear(4, 4)
    optimizer = Optimizer(settings, layer)
    for step in range(1000):
        for parameter in layer.parameters():
            parameter.grad = torch.ones_like(parameter)
            parameter.grad[0] = 0.0 if step else 1.0
        optimizer.update(1.0, 1.0)
    for moment in optimizer.state.values():
        assert moment[moment != 0].abs().min() >= torch.finfo().tiny


def test_a_faded_row_is_left_out_of_muons_products():
    matrix = torch.eye(4)[None] * torch.tensor([1, 1, 1, 1e-15])
    assert orthogonalize(matrix, 5)[0].diagonal().bool().tolist() == [True, True, True, False]
