"""The supervised network, which passes inputs through their encoders and a shared trunk to the heads."""

import math
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from paceline.config.heads import pretrained_sources
from paceline.config.schema import Config
from paceline.engine.task import Batch, Carry, Totals
from paceline.nn.trunk import MlpTrunk
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.models.network.encoders import BLOCKS, build_encoder
from paceline.rows.models.network.heads import HeadContext, build_head
from paceline.rows.models.network.pretrained import WeightSource
from paceline.run.warm_start import ClassMaps


class SupervisedTask(nn.Module):
    """The encoders, trunk and heads that a config describes, with their training loss."""

    def __init__(
        self, config: Config, preprocessor: Preprocessor, origin: WeightSource, training: bool = True
    ) -> None:
        super().__init__()
        trunk = config.trunk
        separate_inputs = [name for name, codecs in preprocessor.inputs.items() if not codecs[0].block]
        self.prefixes = [f"{name}/" for name in separate_inputs]
        self._source_of = pretrained_sources(config.heads)
        encoder_of = {
            name: build_encoder(
                config.inputs[name], preprocessor.inputs[name], origin, name in self._source_of.values()
            )
            for name in separate_inputs
        }
        encoders = dict(
            zip(_make_module_names(separate_inputs, taken=BLOCKS), encoder_of.values(), strict=True)
        )
        for block, build in BLOCKS.items():
            if codecs := [codec for _, codec in preprocessor.codecs() if codec.block == block]:
                encoders[block] = build(codecs, trunk)
        self.prefixes += [""] * (len(encoders) - len(separate_inputs))
        self.encoders, self.encoder_of = nn.ModuleDict(encoders), encoder_of

        self.members = math.lcm(
            trunk.members, *(getattr(encoder, "views", 1) for encoder in encoders.values())
        )
        width = sum(encoder.width for encoder in encoders.values())  # type: ignore[misc]
        gives_logits = any(getattr(head, "layer", None) == "none" for head in config.heads.values())
        self.trunk = MlpTrunk(width, trunk.hidden, self.members, trunk.dropout, ends_linear=gives_logits)
        two_views = any(hasattr(encoder, "views") for encoder in encoders.values())
        context = HeadContext(
            self.trunk.width, self.members, two_views, origin.fresh, training, encoder_of, self._source_of
        )
        self.head_of = {
            name: build_head(name, settings, preprocessor.heads[name], context)
            for name, settings in config.heads.items()
        }
        self.heads = nn.ModuleDict(
            dict(zip(_make_module_names(config.heads), self.head_of.values(), strict=True))
        )
        self.head_weights = {name: settings.weight for name, settings in config.heads.items()}
        self._mixup_input = next(
            (n for n, e in encoder_of.items() if getattr(getattr(e, "augment", None), "mixup", 0)), None
        )
        self._freezes_statistics = config.freeze.statistics

    def train(self, mode: bool = True) -> "SupervisedTask":
        """Set the mode, but keep frozen modules in eval mode so that their batch statistics stay fixed."""
        super().train(mode)
        for module in self.encoders.modules() if mode else ():
            trainable = [parameter.requires_grad for parameter in module.parameters()]
            if self._freezes_statistics or (trainable and not any(trainable)):
                module.eval()
        return self

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return each head's outputs and each encoder's extras, such as attention, as `COLUMN/part`."""
        x, outputs = self._encode(batch)
        for name, head in self.head_of.items():
            head_outputs = head(x, self._get_head_arrays(name, batch, outputs))
            outputs |= {f"{name}/{part}": value for part, value in head_outputs.items()}
        return {name: value for name, value in outputs.items() if not name.endswith("/states")}

    def embed(self, batch: Batch) -> Tensor:
        """Return the trunk's output as [rows, width], with its submodels concatenated."""
        return self._encode(batch)[0].transpose(0, 1).flatten(1)

    def step(self, batch: Batch, carry: Carry) -> tuple[Totals, Carry]:
        """Return the summed loss and its count, both in total and for each head."""
        x, encoded = self._encode(batch)
        totals: dict[str, tuple[Any, Any]] = {}
        total_loss = None
        for name, head in self.head_of.items():
            arrays = self._get_head_arrays(name, batch, encoded)
            loss = torch.dot(
                head.losses(x, arrays), self._compute_row_weights(batch, arrays["share"], partner=False)
            )
            if self._mixup_input:
                partners = {part: array.roll(1, 0) for part, array in arrays.items()}
                loss = loss + torch.dot(
                    head.losses(x, partners),
                    self._compute_row_weights(batch, partners["share"], partner=True),
                )
            totals[f"{name}/loss"] = (loss, arrays["share"].sum())
            loss = loss if self.head_weights[name] == 1 else loss * self.head_weights[name]
            total_loss = loss if total_loss is None else total_loss + loss
        return {"loss": (total_loss, x.shape[1]), **totals}, None

    def class_maps(self, preprocessor: Preprocessor, previous: Preprocessor) -> ClassMaps:
        """Return each output layer's new and old indices of the classes that a warm start can copy."""
        maps = {}
        for module_name, (name, codec) in zip(self.heads, preprocessor.heads.items(), strict=True):
            old, layer = previous.heads.get(name), getattr(self.heads[module_name], "layer", None)
            if old and old.learnt_labels() and codec.learnt_labels() and hasattr(layer, "weight"):
                old_ids = torch.tensor(codec.output_ids_in(old))
                maps[f"heads.{module_name}.layer."] = (
                    torch.nonzero(old_ids >= 0)[:, 0],
                    old_ids[old_ids >= 0],
                )
        return maps

    def _get_head_arrays(self, name: str, batch: Batch, encoded: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a head's arrays from the batch, with the encoder's states if its decoder needs them."""
        arrays = select_arrays(batch, f"{name}/")
        if source := self._source_of.get(name):
            arrays |= {"states": encoded[f"{source}/states"], "real": batch[f"{source}/words"] > 0}
        elif source := getattr(self.head_of[name], "source", None):
            arrays |= {"states": encoded[f"{source}/states"], "real": batch[f"{source}/positions"] > 0}
        return arrays

    def _compute_row_weights(self, batch: Batch, row_weights: Tensor, partner: bool) -> Tensor:
        """Return the rows' loss weights, split between each row's label and its mixup partner's."""
        if not self._mixup_input:
            return row_weights
        mixup_weights = self.encoder_of[self._mixup_input].augment.blend(batch[f"{self._mixup_input}/draws"])  # type: ignore[union-attr,operator]
        return row_weights * (mixup_weights if partner else 1 - mixup_weights)

    def _encode(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """Run the encoders and the trunk. Return the trunk's output and the encoders' extra outputs."""
        vectors: list[Tensor] = []
        extras: dict[str, Tensor] = {}
        for prefix, encoder in zip(self.prefixes, self.encoders.values(), strict=True):
            arrays = select_arrays(batch, prefix)
            is_cached = "features" in arrays and not hasattr(encoder, "frozen")
            outputs = {"vector": arrays["features"]} if is_cached else encoder(arrays)
            vector = outputs.pop("vector")
            vectors.append(
                vector[None] if vector.ndim == 2 else vector.repeat(self.members // vector.shape[0], 1, 1)
            )
            extras |= {prefix + part: value for part, value in outputs.items()}
        if len(vectors) > 1:
            views = max(vector.shape[0] for vector in vectors)
            vectors = [torch.cat([vector.expand(views, -1, -1) for vector in vectors], 2)]
        return self.trunk(vectors[0]), extras


def select_arrays(batch: Batch, prefix: str) -> dict[str, Tensor]:
    """Return the batch's arrays that lie directly under `prefix`, without it in their keys."""
    return {key[len(prefix) :]: array for key, array in batch.items() if key[: key.rfind("/") + 1] == prefix}


def _make_module_names(columns: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Return a unique name for each column that is valid in an `nn.ModuleDict`."""
    used, names = {*taken, *dir(nn.ModuleDict())}, []
    for column in columns:
        name = re.sub(r"\W", "_", column)
        while not name or name in used:
            name += "_"
        used.add(name)
        names.append(name)
    return names
