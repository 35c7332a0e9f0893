"""Models from the transformers library, as encoders."""

from typing import Any

import torch
from torch import Tensor, nn


class Backbone(nn.Module):
    """The part that is not trained stays in evaluation mode."""

    is_hidden = False

    def __init__(self, model: Any, tune: str | int, rate: float) -> None:
        super().__init__()
        self.model, self.rate_scale = model, rate
        model.requires_grad_(tune == "all")
        if isinstance(tune, int):
            for block in _blocks(model)[-tune:]:
                block.requires_grad_(True)


class TextBackbone(Backbone):
    @property
    def width(self) -> int:
        return int(self.model.config.hidden_size)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        ids = inputs["words"].long()
        real = ids > 0
        ids = torch.where(real, ids - 1, self.model.config.pad_token_id or 0)
        encoder = self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model
        states = encoder(input_ids=ids, attention_mask=real.long()).last_hidden_state
        return {"vector": _unit((states * real[..., None]).sum(1))}


class ImageBackbone(Backbone):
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


def _blocks(model: nn.Module) -> list[nn.Module]:
    """A transformer's layers or a convolutional network's stages: its largest list of modules."""
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    return list(max(lists, key=lambda blocks: sum(p.numel() for p in blocks.parameters()), default=[model]))
