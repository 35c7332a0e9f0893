"""The choice of which parameters of a pretrained model are fine-tuned."""

import warnings
from typing import Any

from torch import nn

from paceline.errors import PacelineError, import_extra

LORA_RANK = 16


class TunableModel(nn.Module):
    """Wraps a transformers model. `tune` is "none", "all", "adapters" (LoRA) or a number of last blocks."""

    is_pretrained = True
    is_hidden = False

    def __init__(self, model: Any, tune: str | int, rate: float = 1.0) -> None:
        super().__init__()
        self.model, self.tune, self.rate_scale = model, tune, rate
        _set_trainable(model, tune)

    def train(self, mode: bool = True) -> "TunableModel":
        """Set the mode. Adapters stay in eval mode: they need no dropout, which is a fifth of a CPU step."""
        return super().train(mode and self.tune != "adapters")

    def merge_adapters(self) -> None:
        """Merge LoRA adapters into the base weights, which is faster and lets transformers save the model."""
        for name, module in list(self.model.named_modules()) if self.tune == "adapters" else ():
            if hasattr(module, "lora_A"):
                module.merge()
                self.model.set_submodule(name, module.get_base_layer())
        vars(self.model).pop("peft_config", None)


def _set_trainable(model: Any, tune: str | int) -> None:
    """Freeze every parameter except those that `tune` selects."""
    model.requires_grad_(tune == "all")
    if tune == "adapters":
        _add_adapters(model)
    elif isinstance(tune, int):
        has_decoder = model.config.is_encoder_decoder and model.get_output_embeddings() is not None
        for stack in (model.get_encoder(), model.get_decoder()) if has_decoder else (model,):
            for block in _find_blocks(stack)[-tune:]:
                block.requires_grad_(True)


def _add_adapters(model: Any) -> None:
    """Add LoRA adapters to all of the model's linear layers."""
    peft = import_extra("peft", "pretrained", "Tuning with adapters")
    try:
        with warnings.catch_warnings(action="ignore"):  # it warns of GPT-2's transposed layers
            peft.inject_adapter_in_model(
                peft.LoraConfig(r=LORA_RANK, lora_alpha=LORA_RANK, target_modules="all-linear"), model
            )
    except ValueError:
        raise PacelineError(
            f"A {model.config.model_type} model has no linear layers to put adapters on. Set its tune to "
            "all, or to a number of blocks."
        ) from None


def _find_blocks(model: nn.Module) -> list[nn.Module]:
    """Return a transformer's layers or a convolutional network's stages: its largest `ModuleList`."""
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    return list(max(lists, key=lambda blocks: sum(p.numel() for p in blocks.parameters()), default=[model]))
