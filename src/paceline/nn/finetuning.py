"""Which part of a pretrained model trains."""

import warnings
from typing import Any

from torch import nn

from paceline.errors import PacelineError, import_extra

RANK = 16


class Tunable(nn.Module):
    """A model from the transformers library. `tune` is none, all, adapters, or a number of last blocks."""

    is_pretrained = True
    is_hidden = False

    def __init__(self, model: Any, tune: str | int, rate: float = 1.0) -> None:
        super().__init__()
        self.model, self.tune, self.rate_scale = model, tune, rate
        _choose(model, tune)

    def train(self, mode: bool = True) -> "Tunable":
        """Adapters are too few to need dropout, which on a CPU takes a fifth of a step."""
        return super().train(mode and self.tune != "adapters")

    def merge_adapters(self) -> None:
        """Leaves the plain architecture, which is faster and which transformers can save."""
        for name, module in list(self.model.named_modules()) if self.tune == "adapters" else ():
            if hasattr(module, "lora_A"):
                module.merge()
                self.model.set_submodule(name, module.get_base_layer())
        vars(self.model).pop("peft_config", None)


def _choose(model: Any, tune: str | int) -> None:
    model.requires_grad_(tune == "all")
    if tune == "adapters":
        _add_adapters(model)
    elif isinstance(tune, int):
        writes = model.config.is_encoder_decoder and model.get_output_embeddings() is not None
        for stack in (model.get_encoder(), model.get_decoder()) if writes else (model,):
            for block in _blocks(stack)[-tune:]:
                block.requires_grad_(True)


def _add_adapters(model: Any) -> None:
    peft = import_extra("peft", "pretrained", "Tuning with adapters")
    try:
        with warnings.catch_warnings(action="ignore"):  # it warns of GPT-2's transposed layers
            peft.inject_adapter_in_model(
                peft.LoraConfig(r=RANK, lora_alpha=RANK, target_modules="all-linear"), model
            )
    except ValueError:
        raise PacelineError(
            f"A {model.config.model_type} model has no linear layers to put adapters on. Set its tune to "
            "all, or to a number of blocks."
        ) from None


def _blocks(model: nn.Module) -> list[nn.Module]:
    """A transformer's layers or a convolutional network's stages: its largest list of modules."""
    lists = [module for module in model.modules() if isinstance(module, nn.ModuleList)]
    return list(max(lists, key=lambda blocks: sum(p.numel() for p in blocks.parameters()), default=[model]))
