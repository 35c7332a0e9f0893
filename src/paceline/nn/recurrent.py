"""A single recurrent layer. Stacks are built from these, since `nn.LSTM`'s dropout hides its random state."""

import warnings

import torch
from torch import Tensor, nn

from paceline.nn.kernels.dropout import dropout

State = tuple[Tensor, ...]
"""A state is (h, c) for an LSTM and (h,) for a GRU, each [rows, hidden]."""


class RecurrentLayer(nn.Module):
    """One LSTM or GRU layer, with optional dropout on its hidden-to-hidden weights."""

    def __init__(self, inputs: int, hidden: int, kind: str = "lstm", weight_drop: float = 0.0) -> None:
        super().__init__()
        self.kind, self.hidden, self.weight_drop = kind, hidden, weight_drop
        gates, bound = (4 if kind == "lstm" else 3) * hidden, hidden**-0.5
        self.input_weight = nn.Parameter(torch.empty(gates, inputs).uniform_(-bound, bound))
        self.hidden_weight = nn.Parameter(torch.empty(gates, hidden).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(gates))
        # An LSTM's second bias would only double the first one's learning rate. A GRU's is gated.
        self.hidden_bias: Tensor
        if kind == "lstm":
            self.register_buffer("hidden_bias", torch.zeros(gates), persistent=False)
        else:
            self.hidden_bias = nn.Parameter(torch.zeros(gates))

    def zero_state(self, rows: int) -> State:
        return (self.bias.new_zeros(rows, self.hidden),) * (2 if self.kind == "lstm" else 1)

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Return the outputs and the final state. `x` and the outputs are [time, rows, width]."""
        # cuDNN takes only a contiguous state.
        initial_state = [part[None].contiguous() for part in state or self.zero_state(x.shape[1])]
        hidden_weight = dropout(self.hidden_weight, self.weight_drop, self.training)
        weights = [self.input_weight, hidden_weight, self.bias, self.hidden_bias]
        if x.is_cuda:  # cuDNN copies the weights into one block, which a dropped matrix needs anyway
            # Under mixed precision, the warning comes from the module that overrides autocast.
            warnings.filterwarnings("ignore", "RNN module weights are not part of", module=r"paceline\.")
        # These are has_biases, num_layers, dropout, train, bidirectional and batch_first.
        options = (True, 1, 0.0, torch.is_grad_enabled(), False, False)
        if self.kind == "lstm":
            output, *final_state = torch.lstm(x, initial_state, weights, *options)
        else:
            output, *final_state = torch.gru(x, initial_state[0], weights, *options)
        return output, tuple(part[0] for part in final_state)
