import copy

import torch

from paceline.nn.convolutional import avoid_narrow_strides


def test_a_narrow_strided_convolution_has_the_gradients_of_its_float64_twin():
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(4, 8, 1, stride=2).to(memory_format=torch.channels_last)
    twin = copy.deepcopy(layer).double()  # which oneDNN does not run
    avoid_narrow_strides(layer)
    x = torch.randn(32, 4, 15, 16).contiguous(memory_format=torch.channels_last).requires_grad_()
    actual, expected = (
        torch.autograd.grad(model(pixels).square().sum(), [x, model.weight])
        for model, pixels in ((layer, x), (twin, x.double()))
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4, check_dtype=False)
