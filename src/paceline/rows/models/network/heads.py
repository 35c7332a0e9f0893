"""The output layer and the training loss of each kind of head.

A head takes the trunk's output [submodels, rows, width] and its column's arrays.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.config import heads
from paceline.config.encoders import Custom
from paceline.config.user_config import to_dotted_key
from paceline.errors import PacelineError
from paceline.nn.decoder import PointerGenerator
from paceline.nn.seq2seq import Seq2SeqDecoder
from paceline.nn.trunk import SubmodelLinear
from paceline.rows.columns.heads.crf import forward_backward
from paceline.rows.columns.heads.multilabel import MultiLabels
from paceline.rows.columns.heads.spans import SpanLabels
from paceline.rows.columns.heads.text import LstmTextLabels
from paceline.rows.columns.heads.text_pretrained import PretrainedTextLabels
from paceline.rows.models.network.encoders import build_custom, load_word_vectors

MAX_LOG = 15.0
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class HeadContext:
    """Describes the rest of the network to a head that is being built."""

    width: int
    members: int
    has_two_views: bool
    fresh: bool
    """This is false if saved weights will be loaded next."""
    training: bool
    encoders: dict[str, Any]
    """This maps each input's name to its encoder."""
    sources: dict[str, str]
    """This maps each head with a pretrained decoder to the input whose model has that decoder."""


def build_head(name: str, settings: heads.Head, codec: Any, context: HeadContext) -> Any:
    return NETWORKS[settings.type](name, settings, codec, context)


class LogitLayer(nn.Module):
    """The base of heads that compute logits with one layer. Each subclass adds its loss."""

    class_weights: Tensor | None

    def __init__(self, name: str, settings: Any, codec: Any, context: HeadContext) -> None:
        super().__init__()
        self.settings, self.has_two_views = settings, context.has_two_views
        width, outputs = context.width, codec.width()
        self.layer: nn.Module
        if isinstance(settings.layer, Custom):
            self.layer = build_custom(
                settings.layer.type, inputs=width, outputs=outputs, **settings.layer.arguments
            )
        elif settings.layer == "linear":
            self.layer = SubmodelLinear(context.members, width, outputs)
        elif width == outputs:
            self.layer = nn.Identity()
        else:
            raise PacelineError(
                f"{to_dotted_key(('heads', name, 'layer'))}: with no layer, the trunk must give the head's "
                f"{outputs} scores, but it gives {width} numbers. Give the head a layer, "
                "or end the trunk at that width."
            )
        # It is in a list, so that a loss that is a module adds nothing to the saved weights.
        self._custom_loss: list[Callable[[Tensor, Tensor], Tensor]] = []
        if context.training and ":" in settings.loss:
            self._custom_loss.append(build_custom(settings.loss))
        weights = codec.class_weights(settings) if codec.class_names() else None
        self.register_buffer(
            "class_weights", None if weights is None else torch.from_numpy(weights), persistent=False
        )

    def forward(self, x: Tensor, arrays: Tensors) -> Tensors:
        """Return the submodels' mean logits and, with two views, half of the difference between the views."""
        logits = self.to_scores(self._compute_logits(x))
        if not self.has_two_views:
            return {"scores": logits.mean(0)}
        # Submodels alternate between the views. Validation decides how far to lean towards the second.
        return {"scores": logits.mean(0), "contrast": (logits[1::2] - logits[0::2]).mean(0) / 2}

    def to_scores(self, logits: Tensor) -> Tensor:
        """Return the layer's outputs on the scale that the ensemble combines."""
        return logits

    def losses(self, x: Tensor, arrays: Tensors) -> Tensor:
        """Return each row's loss, averaged over the submodels."""
        logits, labels = self._compute_logits(x), arrays["labels"]
        submodels = len(logits)
        if submodels > 1:
            labels = labels.expand(submodels, *labels.shape).flatten(0, 1)
        losses = self.row_losses(logits.flatten(0, 1), labels)
        return losses.view(submodels, -1).mean(0) if submodels > 1 else losses

    def _compute_logits(self, x: Tensor) -> Tensor:
        """Return float32 logits of shape [submodels, rows, outputs]."""
        if isinstance(self.layer, SubmodelLinear):
            return self.layer(x).float()
        return self.layer(x.flatten(0, 1)).float().unflatten(0, (x.shape[0], -1))

    def row_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return one loss for each row of logits."""
        raise NotImplementedError

    def custom_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Apply the user's loss function, and check that it returns one loss for each row."""
        losses = self._custom_loss[0](logits, labels)
        if getattr(losses, "shape", None) != (len(logits),):
            raise PacelineError(
                f'The loss "{self.settings.loss}" must return one number for each row. Do not reduce it.'
            )
        return losses


class CategoryLayer(LogitLayer):
    def row_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        loss, smoothing, classes = self.settings.loss, self.settings.smoothing, logits.shape[1]
        if self._custom_loss:
            losses = self.custom_losses(logits, labels)
        elif loss == "cross_entropy":
            losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        else:
            targets = F.one_hot(labels, classes) * (1 - smoothing) + smoothing / classes
            losses = _compute_error(logits, targets, loss).mean(1)
        return losses if self.class_weights is None else losses * self.class_weights[labels]


class MultilabelLayer(LogitLayer):
    def __init__(
        self, name: str, settings: heads.MultilabelHead, codec: MultiLabels, context: HeadContext
    ) -> None:
        super().__init__(name, settings, codec, context)
        # Most labels are rare, which should not take an epoch to learn.
        if isinstance(self.layer, SubmodelLinear):
            label_rates = (np.array(codec.counts) + 1) / (codec.labelled_rows + 2)
            self.layer.bias.data.copy_(torch.logit(torch.from_numpy(label_rates), 1e-4))

    def row_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        loss, smoothing, weights = self.settings.loss, self.settings.smoothing, self.class_weights
        if self._custom_loss:
            return self.custom_losses(logits, labels)
        targets = labels * (1 - smoothing) + smoothing / 2 if smoothing else labels
        if loss == "cross_entropy":
            return F.binary_cross_entropy_with_logits(
                logits, targets, reduction="none", pos_weight=weights
            ).sum(1)
        distances = _compute_error(logits, targets, loss)
        return (distances if weights is None else distances * (1 + (weights - 1) * labels)).mean(1)


class NumberLayer(LogitLayer):
    """It gives a z-score, or under a Poisson or Tweedie loss the log of the ratio to the labels' mean."""

    def __init__(self, name: str, settings: heads.NumberHead, codec: Any, context: HeadContext) -> None:
        super().__init__(name, settings, codec, context)
        self._mean_in_stds = codec.mean / codec.spread

    def to_scores(self, logits: Tensor) -> Tensor:
        return (
            (logits.clamp(max=MAX_LOG).exp() - 1) * self._mean_in_stds
            if self.settings.tweedie_power
            else logits
        )

    def row_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        if self._custom_loss:
            return self.custom_losses(logits[:, 0], labels)
        if power := self.settings.tweedie_power:
            ratios = (1 + labels / self._mean_in_stds).clamp(min=0)
            logs = logits[:, 0].clamp(-MAX_LOG, MAX_LOG)
            if power == 1:
                return 2 * (torch.xlogy(ratios, ratios) - ratios * (logs + 1) + logs.exp())
            a, b = 1 - power, 2 - power
            return 2 * (ratios**b / (a * b) - ratios * (a * logs).exp() / a + (b * logs).exp() / b)
        if self.settings.loss == "quantile":
            errors = logits[:, 0] - labels
            return errors.relu() - self.settings.quantile * errors
        return _compute_error(logits[:, 0], labels, self.settings.loss)


class TextDecoder(nn.Module):
    """A text head that trains a pointer-generator decoder from scratch."""

    def __init__(
        self, name: str, settings: heads.TextHead, codec: LstmTextLabels, context: HeadContext
    ) -> None:
        super().__init__()
        self.beams, self.typical_words = settings.beams, codec.typical_words
        self.decoder = PointerGenerator(
            context.width,
            len(codec.vocabulary),
            len(codec.spellings),
            settings.embedding,
            settings.hidden,
            settings.dropout,
            min(settings.max_words, codec.longest),
            codec.repeats,
            codec.stutters,
        )
        if context.fresh and settings.vectors:
            load_word_vectors(self.decoder.words, settings.vectors, codec.vocabulary)

    def forward(self, x: Tensor, arrays: Tensors) -> Tensors:
        source, state = self.decoder.read(x.mean(0), arrays["source"], arrays["slots"])
        outputs = {"written": self.decoder.write(source, state, self.beams)}
        return outputs | (
            {"nats": self.decoder.nats(source, state, arrays["labels"])} if "labels" in arrays else {}
        )

    def losses(self, x: Tensor, arrays: Tensors) -> Tensor:
        """Return each row's loss. All words weigh the same, and a typical row weighs like a class label."""
        source, state = self.decoder.read(x.mean(0), arrays["source"], arrays["slots"])
        return self.decoder.nats(source, state, arrays["labels"]) / self.typical_words


class PretrainedDecoder(nn.Module):
    """A text head that uses the decoder of its input's pretrained model."""

    def __init__(
        self, name: str, settings: heads.TextHead, codec: PretrainedTextLabels, context: HeadContext
    ) -> None:
        super().__init__()
        source, self.typical_tokens = context.sources[name], codec.typical_tokens
        index = [head for head, head_source in context.sources.items() if head_source == source].index(name)
        self.writer = Seq2SeqDecoder(context.encoders[source].model, index, codec.decoding(settings.beams))
        self._choose_beam = codec.select_consensus_beam

    def forward(self, x: Tensor, arrays: Tensors) -> Tensors:
        source = arrays["states"], arrays["real"]
        losses = {"nats": self.writer.nats(*source, arrays["labels"])} if "labels" in arrays else {}
        return {"written": self._generate(*source)} | losses

    def _generate(self, states: Tensor, mask: Tensor) -> Tensor:
        """Generate each row's text. Of several beams, choose the one that agrees most with the others."""
        if (beams := self.writer.write(states, mask)).shape[1] == 1:
            return beams[:, 0]
        beam_losses, beams = self.writer.beam_losses(states, mask, beams).cpu(), beams.cpu()
        pairs = zip(beams, beam_losses.numpy(), strict=True)
        return torch.stack(
            [row_beams[self._choose_beam(row_beams.numpy(), losses)] for row_beams, losses in pairs]
        )

    def losses(self, x: Tensor, arrays: Tensors) -> Tensor:
        return self.writer.nats(arrays["states"], arrays["real"], arrays["labels"]) / self.typical_tokens


class SpanTagger(nn.Module):
    """A spans head: one layer from each token's state to its tags, trained as a CRF."""

    def __init__(self, name: str, settings: heads.SpansHead, codec: SpanLabels, context: HeadContext) -> None:
        super().__init__()
        self.source, self.loss_scale = codec.source, codec.loss_scale
        self.layer = SubmodelLinear(1, context.encoders[codec.source].width, codec.tag_count())
        self.layer.bias.data[0] = math.log(codec.tag_count())  # most tokens are outside any span

    def forward(self, x: Tensor, arrays: Tensors) -> Tensors:
        return {"tags": self.layer(arrays["states"]).float()}

    def losses(self, x: Tensor, arrays: Tensors) -> Tensor:
        """Return each row's negative log-likelihood.

        Its gradient is the marginals less the true tags, so autograd need not follow the recursion.
        """
        logits, is_real = self.layer(arrays["states"].transpose(0, 1)).float(), arrays["real"].T
        tags = arrays["labels"].T[..., None]
        with torch.no_grad():
            # The recursion is many tiny operations, on which NumPy has a third of torch's overhead.
            library: Any = np if logits.is_cpu else torch
            results = forward_backward(library.asarray(logits.softmax(2)), library.asarray(is_real), library)
            weights, marginals, log_partition = map(torch.asarray, results)
            nats = log_partition - weights.gather(2, tags).log().sum((0, 2))
            gradient = marginals.scatter_(2, tags, marginals.gather(2, tags) - 1)
        linear = (logits * gradient).sum((0, 2))
        return (nats + linear - linear.detach()) * self.loss_scale


def _build_text_head(name: str, settings: heads.TextHead, codec: Any, context: HeadContext) -> nn.Module:
    return (PretrainedDecoder if name in context.sources else TextDecoder)(name, settings, codec, context)


def _compute_error(logits: Tensor, targets: Tensor, loss: str) -> Tensor:
    """Return the elementwise absolute error for "l1", and otherwise the squared error."""
    return (logits - targets).abs() if loss == "l1" else (logits - targets).square()


NETWORKS: dict[str, Callable[[str, Any, Any, HeadContext], nn.Module]] = {
    "category": CategoryLayer,
    "multilabel": MultilabelLayer,
    "number": NumberLayer,
    "text": _build_text_head,
    "spans": SpanTagger,
}
"""This maps a head's type to the function that builds its module."""
