"""Inputs through their encoders and a shared trunk to any number of heads."""

import math
import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from paceline.config.heads import pretrained_sources
from paceline.config.schema import Config
from paceline.engine.task import Batch, Carry, Totals
from paceline.nn.trunk import Trunk
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.models.network.encoders import BLOCKS, build_encoder
from paceline.rows.models.network.heads import Socket, build_head
from paceline.rows.models.network.pretrained import Origin
from paceline.run.warm_start import ClassMaps


class SupervisedTask(nn.Module):
    def __init__(self, config: Config, layout: Layout, origin: Origin, training: bool = True) -> None:
        super().__init__()
        trunk = config.trunk
        own = [name for name, codecs in layout.inputs.items() if not codecs[0].block]
        self.prefixes = [f"{name}/" for name in own]
        self._source_of = pretrained_sources(config.heads)
        built = {
            name: build_encoder(
                config.inputs[name], layout.inputs[name], origin, name in self._source_of.values()
            )
            for name in own
        }
        encoders = dict(zip(_module_names(own, taken=BLOCKS), built.values(), strict=True))
        for block, build in BLOCKS.items():
            if codecs := [codec for _, codec in layout.codecs() if codec.block == block]:
                encoders[block] = build(codecs, trunk)
        self.prefixes += [""] * (len(encoders) - len(own))
        self.encoders, self.encoder_of = nn.ModuleDict(encoders), built

        self.members = math.lcm(
            trunk.members, *(getattr(encoder, "views", 1) for encoder in encoders.values())
        )
        width = sum(encoder.width for encoder in encoders.values())  # type: ignore[misc]
        gives_scores = any(getattr(head, "layer", None) == "none" for head in config.heads.values())
        self.trunk = Trunk(width, trunk.hidden, self.members, trunk.dropout, ends_linear=gives_scores)
        two_views = any(hasattr(encoder, "views") for encoder in encoders.values())
        socket = Socket(
            self.trunk.width, self.members, two_views, origin.fresh, training, built, self._source_of
        )
        self.head_of = {
            name: build_head(name, own, layout.heads[name], socket) for name, own in config.heads.items()
        }
        self.heads = nn.ModuleDict(dict(zip(_module_names(config.heads), self.head_of.values(), strict=True)))
        self.head_weights = {name: settings.weight for name, settings in config.heads.items()}
        self._mixed = next(
            (n for n, e in built.items() if getattr(getattr(e, "augment", None), "mixup", 0)), None
        )
        self._keeps_statistics = config.freeze.statistics

    def train(self, mode: bool = True) -> "SupervisedTask":
        """What is frozen does not learn new statistics either."""
        super().train(mode)
        for module in self.encoders.modules() if mode else ():
            trainable = [parameter.requires_grad for parameter in module.parameters()]
            if self._keeps_statistics or (trainable and not any(trainable)):
                module.eval()
        return self

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Each head's scores and each encoder's attention, as `COLUMN/part`."""
        x, outputs = self._shared(batch)
        for name, head in self.head_of.items():
            own = head(x, self._for_head(name, batch, outputs))
            outputs |= {f"{name}/{part}": value for part, value in own.items()}
        return {name: value for name, value in outputs.items() if not name.endswith("/states")}

    def embed(self, batch: Batch) -> Tensor:
        """[rows, width]: what the heads read, with the trunk's members side by side."""
        return self._shared(batch)[0].transpose(0, 1).flatten(1)

    def step(self, batch: Batch, carry: Carry) -> tuple[Totals, Carry]:
        x, encoded = self._shared(batch)
        totals: dict[str, tuple[Any, Any]] = {}
        whole = None
        for name, head in self.head_of.items():
            arrays = self._for_head(name, batch, encoded)
            loss = torch.dot(head.losses(x, arrays), self._shares(batch, arrays["share"], partner=False))
            if self._mixed:
                partners = {part: array.roll(1, 0) for part, array in arrays.items()}
                loss = loss + torch.dot(
                    head.losses(x, partners), self._shares(batch, partners["share"], partner=True)
                )
            totals[f"{name}/loss"] = (loss, arrays["share"].sum())
            loss = loss if self.head_weights[name] == 1 else loss * self.head_weights[name]
            whole = loss if whole is None else whole + loss
        return {"loss": (whole, x.shape[1]), **totals}, None

    def class_maps(self, layout: Layout, before: Layout) -> ClassMaps:
        """For a warm start from a model with the layout `before`."""
        maps = {}
        for module_name, (name, codec) in zip(self.heads, layout.heads.items(), strict=True):
            old, layer = before.heads.get(name), getattr(self.heads[module_name], "layer", None)
            if old and old.class_names() and codec.class_names() and hasattr(layer, "weight"):
                there = torch.tensor([old.id_of(label) for label in codec.class_names()])
                maps[f"heads.{module_name}.layer."] = (torch.nonzero(there >= 0)[:, 0], there[there >= 0])
        return maps

    def _for_head(self, name: str, batch: Batch, encoded: dict[str, Tensor]) -> dict[str, Tensor]:
        arrays = own_arrays(batch, f"{name}/")
        if source := self._source_of.get(name):
            arrays |= {"states": encoded[f"{source}/states"], "real": batch[f"{source}/words"] > 0}
        return arrays

    def _shares(self, batch: Batch, shares: Tensor, partner: bool) -> Tensor:
        if not self._mixed:
            return shares
        blend = self.encoder_of[self._mixed].augment.blend(batch[f"{self._mixed}/draws"])  # type: ignore[union-attr,operator]
        return shares * (blend if partner else 1 - blend)

    def _shared(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        vectors: list[Tensor] = []
        attention: dict[str, Tensor] = {}
        for prefix, encoder in zip(self.prefixes, self.encoders.values(), strict=True):
            arrays = own_arrays(batch, prefix)
            is_known = "features" in arrays and not hasattr(encoder, "frozen")
            outputs = {"vector": arrays["features"]} if is_known else encoder(arrays)
            vector = outputs.pop("vector")
            vectors.append(
                vector[None] if vector.ndim == 2 else vector.repeat(self.members // vector.shape[0], 1, 1)
            )
            attention |= {prefix + part: value for part, value in outputs.items()}
        if len(vectors) > 1:
            views = max(vector.shape[0] for vector in vectors)
            vectors = [torch.cat([vector.expand(views, -1, -1) for vector in vectors], 2)]
        return self.trunk(vectors[0]), attention


def own_arrays(batch: Batch, prefix: str) -> dict[str, Tensor]:
    return {key[len(prefix) :]: array for key, array in batch.items() if key[: key.rfind("/") + 1] == prefix}


def _module_names(columns: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """The columns' names, as far as torch allows them for modules."""
    used, names = {*taken, *dir(nn.ModuleDict())}, []
    for column in columns:
        name = re.sub(r"\W", "_", column)
        while not name or name in used:
            name += "_"
        used.add(name)
        names.append(name)
    return names
