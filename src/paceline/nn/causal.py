"""A pretrained causal language model: its training loss, and inference with a key-value cache."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from paceline.nn.finetuning import TunableModel


class CausalNetwork(TunableModel):
    def nats(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """Return the summed cross-entropy of the targets."""
        logits = self.model(input_ids=tokens, use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), reduction="sum")

    def read(self, tokens: Tensor, cache: Any) -> tuple[Tensor, Tensor, Any]:
        """Return log-probabilities [rows, time, vocabulary], the last hidden states and the updated cache."""
        outputs = self.model(input_ids=tokens, cache=cache, use_cache=True, output_hidden_states=True)
        return outputs.logits.log_softmax(-1), outputs.hidden_states[-1], outputs.cache

    def prefill_cache(self, tokens: Tensor) -> Any:
        """Return the tokens' key-value cache, skipping the output layer, which is up to half of the work."""
        return self.model.base_model(input_ids=tokens, use_cache=True).cache
