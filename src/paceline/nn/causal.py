"""A pretrained causal language model: its training loss, and its scores with a key-value cache."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from paceline.nn.finetuning import Tunable


class CausalNetwork(Tunable):
    def nats(self, tokens: Tensor, targets: Tensor) -> Tensor:
        scores = self.model(input_ids=tokens, use_cache=False).logits
        return F.cross_entropy(scores.flatten(0, 1).float(), targets.flatten(), reduction="sum")

    def read(self, tokens: Tensor, cache: Any) -> tuple[Tensor, Tensor, Any]:
        """Log-probabilities [rows, time, words], the last layer's states, and the cache with these tokens."""
        outputs = self.model(input_ids=tokens, cache=cache, use_cache=True, output_hidden_states=True)
        return outputs.logits.log_softmax(-1), outputs.hidden_states[-1], outputs.cache

    def cache_of(self, tokens: Tensor) -> Any:
        """Without the output layer, which is up to half of the work."""
        return self.model.base_model(input_ids=tokens, use_cache=True).cache
