"""Each kind of head: its layer and its training loss.

A head takes the trunk's [members, rows, width] and its column's arrays.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.config import heads
from paceline.config.encoders import Custom
from paceline.config.user_config import dotted
from paceline.errors import PacelineError
from paceline.nn.decoder import Decoder
from paceline.nn.seq2seq import Writer
from paceline.nn.trunk import MemberLinear
from paceline.rows.columns.heads.multilabel import MultiLabels
from paceline.rows.columns.heads.text import Titles
from paceline.rows.columns.heads.text_pretrained import Generated
from paceline.rows.models.network.custom_code import build_own
from paceline.rows.models.network.encoders import start_from_vectors

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Socket:
    """What a head is built on."""

    width: int
    members: int
    has_two_views: bool
    fresh: bool
    """False if stored weights will follow."""
    training: bool
    encoders: dict[str, Any]
    """By input."""
    sources: dict[str, str]
    """For each head that a pretrained decoder writes: the input whose model has that."""


def build_head(name: str, settings: heads.Head, codec: Any, socket: Socket) -> Any:
    return NETWORKS[settings.type](name, settings, codec, socket)


class ScoreLayer(nn.Module):
    """One layer that gives a row's scores. Each kind of head adds its loss."""

    class_weights: Tensor | None

    def __init__(self, name: str, settings: Any, codec: Any, socket: Socket) -> None:
        super().__init__()
        self.settings, self.has_two_views = settings, socket.has_two_views
        width, outputs = socket.width, codec.width()
        self.layer: nn.Module
        if isinstance(settings.layer, Custom):
            self.layer = build_own(
                settings.layer.type, inputs=width, outputs=outputs, **settings.layer.arguments
            )
        elif settings.layer == "linear":
            self.layer = MemberLinear(socket.members, width, outputs)
        elif width == outputs:
            self.layer = nn.Identity()
        else:
            raise PacelineError(
                f"{dotted(('heads', name, 'layer'))}: with no layer, the trunk must give the head's "
                f"{outputs} scores, but it gives {width} numbers. Give the head a layer, "
                "or end the trunk at that width."
            )
        # In a list, so that a loss that is a module adds nothing to the weights that predicting needs.
        self._own_loss: list[Callable[[Tensor, Tensor], Tensor]] = []
        if socket.training and ":" in settings.loss:
            self._own_loss.append(build_own(settings.loss))
        weights = codec.class_weights(settings) if codec.class_names() else None
        self.register_buffer(
            "class_weights", None if weights is None else torch.from_numpy(weights), persistent=False
        )

    def forward(self, x: Tensor, arrays: Tensors) -> Tensors:
        scores = self._scores(x)
        if not self.has_two_views:
            return {"scores": scores.mean(0)}
        # Members take the views in turn. Validation decides how far to lean towards the second.
        return {"scores": scores.mean(0), "contrast": (scores[1::2] - scores[0::2]).mean(0) / 2}

    def losses(self, x: Tensor, arrays: Tensors) -> Tensor:
        """Each row's loss, averaged over the members."""
        scores, labels = self._scores(x), arrays["labels"]
        members = len(scores)
        if members > 1:
            labels = labels.expand(members, *labels.shape).flatten(0, 1)
        losses = self.row_losses(scores.flatten(0, 1), labels)
        return losses.view(members, -1).mean(0) if members > 1 else losses

    def _scores(self, x: Tensor) -> Tensor:
        if isinstance(self.layer, MemberLinear):
            return self.layer(x).float()
        return self.layer(x.flatten(0, 1)).float().unflatten(0, (x.shape[0], -1))

    def row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def own_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        losses = self._own_loss[0](scores, labels)
        if getattr(losses, "shape", None) != (len(scores),):
            raise PacelineError(
                f'The loss "{self.settings.loss}" must return one number for each row. Do not reduce it.'
            )
        return losses


class CategoryLayer(ScoreLayer):
    def row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        loss, smoothing, classes = self.settings.loss, self.settings.smoothing, scores.shape[1]
        if self._own_loss:
            losses = self.own_losses(scores, labels)
        elif loss == "cross_entropy":
            losses = F.cross_entropy(scores, labels, reduction="none", label_smoothing=smoothing)
        else:
            wanted = F.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes
            losses = _distance(scores, wanted, loss).mean(1)
        return losses if self.class_weights is None else losses * self.class_weights[labels]


class MultilabelLayer(ScoreLayer):
    def __init__(self, name: str, settings: heads.MultilabelHead, codec: MultiLabels, socket: Socket) -> None:
        super().__init__(name, settings, codec, socket)
        if isinstance(
            self.layer, MemberLinear
        ):  # most labels are rare, which should not take an epoch to learn
            shares = (np.array(codec.counts) + 1) / (codec.labelled_rows + 2)
            self.layer.bias.data.copy_(torch.logit(torch.from_numpy(shares), 1e-4))

    def row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        loss, smoothing, weights = self.settings.loss, self.settings.smoothing, self.class_weights
        if self._own_loss:
            return self.own_losses(scores, labels)
        wanted = labels * (1 - smoothing) + smoothing / 2 if smoothing else labels
        if loss == "cross_entropy":
            return F.binary_cross_entropy_with_logits(
                scores, wanted, reduction="none", pos_weight=weights
            ).sum(1)
        distances = _distance(scores, wanted, loss)
        return (distances if weights is None else distances * (1 + (weights - 1) * labels)).mean(1)


class NumberLayer(ScoreLayer):
    def row_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self._own_loss:
            return self.own_losses(scores[:, 0], labels)
        return _distance(scores[:, 0], labels, self.settings.loss)


class TextDecoder(nn.Module):
    def __init__(self, name: str, settings: heads.TextHead, codec: Titles, socket: Socket) -> None:
        super().__init__()
        self.beams, self.typical_words = settings.beams, codec.typical_words
        self.decoder = Decoder(
            socket.width,
            len(codec.vocabulary),
            len(codec.spellings),
            settings.embedding,
            settings.hidden,
            settings.dropout,
            min(settings.max_words, codec.longest),
            codec.repeats,
            codec.stutters,
        )
        if socket.fresh and settings.vectors:
            start_from_vectors(self.decoder.words, settings.vectors, codec.vocabulary)

    def forward(self, x: Tensor, arrays: Tensors) -> Tensors:
        source, state = self.decoder.read(x.mean(0), arrays["source"], arrays["slots"])
        outputs = {"written": self.decoder.write(source, state, self.beams)}
        return outputs | (
            {"nats": self.decoder.nats(source, state, arrays["labels"])} if "labels" in arrays else {}
        )

    def losses(self, x: Tensor, arrays: Tensors) -> Tensor:
        """Every word weighs the same, and a row of typical length weighs like a class label."""
        source, state = self.decoder.read(x.mean(0), arrays["source"], arrays["slots"])
        return self.decoder.nats(source, state, arrays["labels"]) / self.typical_words


class PretrainedDecoder(nn.Module):
    def __init__(self, name: str, settings: heads.TextHead, codec: Generated, socket: Socket) -> None:
        super().__init__()
        source, self.typical_tokens = socket.sources[name], codec.typical_tokens
        place = [head for head, own in socket.sources.items() if own == source].index(name)
        self.writer = Writer(socket.encoders[source].model, place, codec.decoding(settings.beams))
        self._most_agreed = codec.most_agreed

    def forward(self, x: Tensor, arrays: Tensors) -> Tensors:
        source = arrays["states"], arrays["real"]
        scored = {"nats": self.writer.nats(*source, arrays["labels"])} if "labels" in arrays else {}
        return {"written": self._written(*source)} | scored

    def _written(self, states: Tensor, real: Tensor) -> Tensor:
        if (beams := self.writer.write(states, real)).shape[1] == 1:
            return beams[:, 0]
        surprises, beams = self.writer.surprises(states, real, beams).cpu(), beams.cpu()
        pairs = zip(beams, surprises.numpy(), strict=True)
        return torch.stack([own[self._most_agreed(own.numpy(), surprise)] for own, surprise in pairs])

    def losses(self, x: Tensor, arrays: Tensors) -> Tensor:
        return self.writer.nats(arrays["states"], arrays["real"], arrays["labels"]) / self.typical_tokens


def _text_head(name: str, settings: heads.TextHead, codec: Any, socket: Socket) -> nn.Module:
    return (PretrainedDecoder if name in socket.sources else TextDecoder)(name, settings, codec, socket)


def _distance(scores: Tensor, wanted: Tensor, loss: str) -> Tensor:
    return (scores - wanted).abs() if loss == "l1" else (scores - wanted).square()


NETWORKS: dict[str, Callable[[str, Any, Any, Socket], nn.Module]] = {
    "category": CategoryLayer,
    "multilabel": MultilabelLayer,
    "number": NumberLayer,
    "text": _text_head,
}
"""By a head's type."""
