"""Models from the transformers library, as encoders."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.nn.finetuning import Tunable
from paceline.nn.kernels.pooling import MASKED

BATCH_TOKENS = 8192
"""The most tokens, with padding, that an encoder reads at once when it predicts, unless one row has more."""


class TextBackbone(Tunable):
    """Of a pair of texts, `sides` tells each token's: 1, 2, or 0 for the marks between them."""

    def __init__(
        self, model: Any, tune: str | int, rate: float, pooling: str, is_pair: bool, gives: tuple[str, ...]
    ) -> None:
        """`gives` may name `features` for a blend, and `states` for a decoder."""
        super().__init__(model, tune, rate)
        self.pooling, self.is_pair, self.gives = pooling, is_pair, gives
        self.width = int(model.config.hidden_size) * (3 if is_pair else 1)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        rows, length = inputs["words"].shape
        if torch.jit.is_tracing() or torch.is_grad_enabled() or rows * length <= BATCH_TOKENS:
            return self._encode(inputs)
        step, chunks = max(1, BATCH_TOKENS // length), []
        lengths = (inputs["words"] > 0).sum(1).tolist()
        for start in range(0, rows, step):
            longest = max(1, *lengths[start : start + step])
            parts = ["words", "sides"] if self.is_pair else ["words"]
            chunk = self._encode({part: inputs[part][start : start + step, :longest] for part in parts})
            if "states" in chunk:
                chunk["states"] = F.pad(chunk["states"], (0, 0, 0, length - longest))
            chunks.append(chunk)
        return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _encode(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        ids, config = inputs["words"].long(), self.model.config
        real = ids > 0
        given = {
            "input_ids": torch.where(real, ids - 1, config.pad_token_id or 0),
            "attention_mask": real.long(),
        }
        if self.is_pair and getattr(config, "type_vocab_size", 0) > 1:
            given["token_type_ids"] = (((inputs["sides"] == 2).long().cumsum(1) > 0) & real).long()
        encoder = self.model.get_encoder() if config.is_encoder_decoder else self.model
        states = encoder(**given).last_hidden_state
        vector = _unit(_pooled(states, real, self.pooling))
        if self.is_pair:
            first, second = (_unit(_pooled(states, inputs["sides"] == side, "mean")) for side in (1, 2))
            vector = torch.cat([vector, (first - second).abs(), first * second / 2], 1)
        return {"vector": vector} | {name: states if name == "states" else vector for name in self.gives}


class BesideFrozen(nn.Module):
    """An encoder as it came and a tuned copy, as two views. Validation then decides how far to trust each."""

    views = 2

    def __init__(self, frozen: TextBackbone, tuned: TextBackbone) -> None:
        super().__init__()
        self.frozen, self.tuned, self.width = frozen, tuned, frozen.width

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        features = inputs["features"] if "features" in inputs else self.frozen(inputs)["vector"]
        tuned = self.tuned(inputs)["vector"]
        return {"vector": torch.stack([features.to(tuned.dtype), tuned]), "features": features}


class ImageBackbone(Tunable):
    def forward(self, pixels: Tensor) -> Tensor:
        model = getattr(self.model, "vision_model", self.model)
        states = model(pixel_values=pixels, output_hidden_states=True)
        last = states.last_hidden_state
        if last.ndim == 3:  # a transformer's first token, and its patches
            return torch.cat([_unit(last[:, 0]), _unit(last[:, 1:].mean(1))], 1)
        # Early stages know the colours and textures that the last one has learnt to ignore.
        stages = [*states.hidden_states[-5:-1], last]
        return torch.cat([_unit(stage.mean((2, 3))) for stage in stages], 1)


def _unit(x: Tensor) -> Tensor:
    return (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-6)


def _pooled(states: Tensor, real: Tensor, pooling: str) -> Tensor:
    if pooling == "first":
        return states[:, 0]
    if pooling == "max":
        return states.masked_fill(~real[..., None], MASKED).amax(1)
    if pooling == "last":
        counts = real.long().cumsum(1)
        real = real & (counts == counts[:, -1:])
    return (states * real[..., None]).sum(1)
