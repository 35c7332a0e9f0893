"""Networks that wrap models from the transformers library, and the choice of what to fine-tune in them."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.errors import PacelineError, import_extra
from paceline.nn.kernels.pooling import MASKED

LORA_RANK = 16
BATCH_TOKENS = 8192
"""At inference an encoder takes at most this many padded tokens at once, unless one row has more."""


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


class TextBackbone(TunableModel):
    """Encodes a text, or a pair of texts, as one vector with a pretrained transformer.

    For a pair, the input `sides` holds each token's segment: 1, 2, or 0 for special tokens.
    """

    def __init__(
        self,
        model: Any,
        tune: str | int,
        rate: float,
        pooling: str,
        is_pair: bool,
        extra_outputs: tuple[str, ...],
    ) -> None:
        """`extra_outputs` may list `features` for the ensemble's other models and `states` for a decoder."""
        super().__init__(model, tune, rate)
        self.pooling, self.is_pair, self.extra_outputs = pooling, is_pair, extra_outputs
        self.width = int(model.config.hidden_size) * (3 if is_pair else 1)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Encode a batch. At inference, a large one is split into chunks to bound memory."""
        rows, length = inputs["words"].shape
        if torch.jit.is_tracing() or torch.is_grad_enabled() or rows * length <= BATCH_TOKENS:
            return self._encode(inputs)
        chunk_rows, chunks = max(1, BATCH_TOKENS // length), []
        lengths = (inputs["words"] > 0).sum(1).tolist()
        for start in range(0, rows, chunk_rows):
            longest = max(1, *lengths[start : start + chunk_rows])
            keys = ["words", "sides"] if self.is_pair else ["words"]
            chunk = self._encode({key: inputs[key][start : start + chunk_rows, :longest] for key in keys})
            if "states" in chunk:
                chunk["states"] = F.pad(chunk["states"], (0, 0, 0, length - longest))
            chunks.append(chunk)
        return {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def _encode(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the pooled vector and any extra outputs. A pair adds its difference and its product."""
        ids, config = inputs["words"].long(), self.model.config
        mask = ids > 0
        model_inputs = {
            "input_ids": torch.where(mask, ids - 1, config.pad_token_id or 0),
            "attention_mask": mask.long(),
        }
        if self.is_pair and getattr(config, "type_vocab_size", 0) > 1:
            model_inputs["token_type_ids"] = (((inputs["sides"] == 2).long().cumsum(1) > 0) & mask).long()
        encoder = self.model.get_encoder() if config.is_encoder_decoder else self.model
        states = encoder(**model_inputs).last_hidden_state
        vector = _standardize(_pool(states, mask, self.pooling))
        if self.is_pair:
            first, second = (_standardize(_pool(states, inputs["sides"] == side, "mean")) for side in (1, 2))
            vector = torch.cat([vector, (first - second).abs(), first * second / 2], 1)
        return {"vector": vector} | {
            name: states if name == "states" else vector for name in self.extra_outputs
        }


class FrozenAndTunedEncoder(nn.Module):
    """Stacks the vectors of a frozen encoder and a fine-tuned copy as two views, which validation weights."""

    views = 2

    def __init__(self, frozen: TextBackbone, tuned: TextBackbone) -> None:
        super().__init__()
        self.frozen, self.tuned, self.width = frozen, tuned, frozen.width

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        features = inputs["features"] if "features" in inputs else self.frozen(inputs)["vector"]
        tuned = self.tuned(inputs)["vector"]
        return {"vector": torch.stack([features.to(tuned.dtype), tuned]), "features": features}


class ImageBackbone(TunableModel):
    """Encodes an image as standardized, pooled features of a pretrained vision model.

    Early stages keep the colours and textures that the last one has learned to ignore.
    """

    pools_early_blocks = False

    def forward(self, pixels: Tensor) -> Tensor:
        model = getattr(self.model, "vision_model", self.model)
        outputs = model(pixel_values=pixels, output_hidden_states=True)
        last = outputs.last_hidden_state
        if last.ndim == 3:  # for a transformer, use the class token and the mean patches
            depth = len(outputs.hidden_states) - 1
            early = [outputs.hidden_states[depth * n // 12] for n in (3, 7) if self.pools_early_blocks]
            vectors = [last[:, 0], *(states[:, 1:].mean(1) for states in (last, *early))]
            return torch.cat([_standardize(vector) for vector in vectors], 1)
        stages = [*outputs.hidden_states[-5:-1], last]
        return torch.cat([_standardize(stage.mean((2, 3))) for stage in stages], 1)


def _standardize(x: Tensor) -> Tensor:
    """Scale each vector to zero mean and unit standard deviation."""
    return (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-6)


def _pool(states: Tensor, mask: Tensor, pooling: str) -> Tensor:
    """Pool token states over time. For "mean" this is the sum, since callers standardize the result."""
    if pooling == "first":
        return states[:, 0]
    if pooling == "max":
        return states.masked_fill(~mask[..., None], MASKED).amax(1)
    if pooling == "last":
        counts = mask.long().cumsum(1)
        mask = mask & (counts == counts[:, -1:])
    return (states * mask[..., None]).sum(1)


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
