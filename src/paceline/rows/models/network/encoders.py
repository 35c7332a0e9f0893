"""Builders for the encoder of each kind of input.

An encoder has a `width`, takes its column's arrays, and returns a dict with the `vector` and any attention.
"""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from paceline import notices
from paceline.config import encoders, inputs
from paceline.data.word_vectors import read_vectors
from paceline.errors import PacelineError
from paceline.nn.convolutional import CnnBackbone, ResNetBackbone, avoid_narrow_strides
from paceline.nn.hierarchical import HierarchicalEncoder
from paceline.nn.pixels import Augmentation, ImageEncoder
from paceline.nn.sequences import HybridEncoder, LstmEncoder, WordVectors
from paceline.nn.tables import CategoryEncoder, IdentityEncoder, NgramEncoder, NumberEncoder
from paceline.nn.tagging import TokenEncoder
from paceline.rows.models.network.pretrained import WeightSource, build_image_backbone, build_text_backbone


def build_custom(path: str, **arguments: Any) -> Any:
    """Import the class named `module:Class`, also from the working folder, and call it with `arguments`."""
    module_name, _, name = path.partition(":")
    sys.path.append(os.getcwd())  # as `python script.py` would find it; the command's own path does not
    try:
        found: Any = importlib.import_module(module_name)
        for part in name.split("."):
            found = getattr(found, part)
    except (ImportError, AttributeError, ValueError) as error:
        raise PacelineError(
            f'Cannot import "{path}": {error}. Put the module in the working folder or on PYTHONPATH.'
        ) from None
    finally:
        sys.path.pop()
    try:
        return found(**arguments)
    except TypeError as error:
        raise PacelineError(
            f'Cannot build "{path}": {error}. It is called with the keywords '
            f"{', '.join(arguments) or 'none'}."
        ) from error


def build_encoder(settings: inputs.Input, codecs: list[Any], origin: WeightSource, writes: bool) -> nn.Module:
    """Build an input's encoder. With `writes`, its pretrained model's decoder serves a text head."""
    if writes:
        return build_text_backbone(settings.encoder, codecs[1], origin, writes)  # type: ignore[union-attr,arg-type]
    return ENCODERS[settings.type](settings, codecs, origin)


def load_word_vectors(table: nn.Embedding, location: str, vocabulary: list[str]) -> None:
    """Initialize an embedding from a file of word vectors, for the words that the file has."""
    ids, vectors = read_vectors(location, vocabulary)
    if vectors.shape[1] != table.embedding_dim:
        raise PacelineError(
            f"{location}: these vectors have {vectors.shape[1]} numbers, and the embedding is set to "
            f"{table.embedding_dim}. Leave the embedding out of the config."
        )
    table.weight.data[torch.from_numpy(ids)] = torch.from_numpy(vectors)
    notices.inform(f"{len(ids):,} of {len(vocabulary):,} words start from the given vectors.")


class CustomEncoder(nn.Module):
    """Wraps a user's encoder, which takes one tensor and returns [rows, width]."""

    def __init__(self, settings: encoders.Custom, part: str, example: Tensor, **sizes: int) -> None:
        super().__init__()
        self.module, self.part = build_custom(settings.type, **sizes, **settings.arguments), part
        self.width = _infer_width(self.module, example, settings.type)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        x = inputs[self.part]
        return {"vector": self.module(x if x.is_floating_point() else x.long())}


def _build_vector_encoder(settings: inputs.VectorInput, codecs: list[Any], origin: WeightSource) -> nn.Module:
    width, custom = len(codecs[0].means), settings.encoder
    return (
        CustomEncoder(custom, "vector", torch.zeros(2, width), width=width)
        if custom
        else IdentityEncoder(width)
    )


def _build_text_input(settings: inputs.TextInput, codecs: list[Any], origin: WeightSource) -> nn.Module:
    return _build_text_encoder(settings.encoder, codecs, origin)


def _build_text_encoder(encoder: encoders.TextEncoder, codecs: list[Any], origin: WeightSource) -> Any:
    if tagger := encoders.tagger_of(encoder):
        backbone = None
        if isinstance(encoder, encoders.PretrainedText):
            backbone = build_text_backbone(encoder, codecs[1], origin, writes=False)
        sizes = tagger.model_dump(
            include={"embedding", "hidden", "layers", "dropout", "word_dropout", "rate"}
        )
        return TokenEncoder(torch.from_numpy(codecs[0].counts_by_id()), backbone=backbone, **sizes)
    match encoder:
        case encoders.Ngrams():
            return NgramEncoder(len(codecs[0].hashes), encoder.width, encoder.dropout, encoder.rate)
        case encoders.Lstm():
            return LstmEncoder(
                _build_word_embedding(encoder, codecs[0], origin), encoder.hidden, encoder.layers
            )
        case encoders.Hybrid():
            ngrams = _build_text_encoder(encoder.ngrams, codecs[:1], origin)
            return HybridEncoder(ngrams, _build_text_encoder(encoder.lstm, codecs[1:], origin))
        case encoders.Hierarchical():
            words = _build_word_embedding(encoder, codecs[0], origin)
            return HierarchicalEncoder(words, encoder.hidden, encoder.pooling == "attention")
        case encoders.PretrainedText():
            return build_text_backbone(encoder, codecs[1], origin, writes=False)
        case encoders.Custom():
            return CustomEncoder(
                encoder, "words", torch.ones(2, 8, dtype=torch.long), words=len(codecs[0].vocabulary)
            )


def _build_image_encoder(
    settings: inputs.ImageInput, codecs: list[Any], origin: WeightSource
) -> ImageEncoder:
    shape, encoder = (*settings.height_and_width, settings.channels), settings.encoder
    network: Any
    match encoder:
        case encoders.Cnn():
            network = CnnBackbone(
                shape, encoder.channels, encoder.depth, encoder.pool_first, encoder.dense, encoder.scale
            )
        case encoders.ResNet():
            network = ResNetBackbone(shape, encoder.channels, encoder.depth)
        case encoders.Pretrained():
            network = build_image_backbone(encoder, codecs[1], origin)
        case encoders.Custom():
            network = build_custom(encoder.type, channels=settings.channels, **encoder.arguments)
    avoid_narrow_strides(network)
    if isinstance(network, CnnBackbone | ResNetBackbone):
        width = network.width
    else:
        example = torch.zeros(1, len(codecs[0].means), *shape[:2])
        width = _infer_width(network, example, getattr(encoder, "name", encoder.type))
    return ImageEncoder(
        network, width, codecs[0].means, codecs[0].spreads, Augmentation(**settings.augment.plain())
    )


def _build_word_embedding(encoder: encoders.WordEncoder, codec: Any, origin: WeightSource) -> WordVectors:
    words = WordVectors(
        len(codec.vocabulary),
        encoder.embedding,
        encoder.dropout,
        encoder.word_dropout,
        encoder.sparse,
        encoder.rate,
    )
    if origin.fresh and encoder.vectors:
        load_word_vectors(words, encoder.vectors, codec.vocabulary)
    return words


def _infer_width(module: Any, example: Tensor, name: str) -> int:
    """Return an encoder's output width, found by running it on an example."""
    if not isinstance(module, nn.Module):
        raise PacelineError(f'"{name}" is not an nn.Module. Make it one.')
    try:
        with torch.no_grad():
            output = module.eval()(example)
    except (ValueError, RuntimeError) as error:
        raise PacelineError(
            f'Encoder "{name}" cannot read an input of shape {list(example.shape)}: {error} Change the '
            "input's size."
        ) from error
    if not isinstance(output, Tensor) or output.ndim != 2:
        raise PacelineError(
            f'Encoder "{name}" must return one tensor of shape [rows, width]. Pool its output.'
        )
    module.train()
    return output.shape[1]


ENCODERS: dict[str, Callable[[Any, list[Any], WeightSource], nn.Module]] = {
    "vector": _build_vector_encoder,
    "text": _build_text_input,
    "document": _build_text_input,
    "image": _build_image_encoder,
}
"""This maps an input's type to the function that builds its encoder."""
BLOCKS: dict[str, Callable[[list[Any], inputs.Trunk], nn.Module]] = {
    "numbers": lambda codecs, trunk: NumberEncoder(
        sum(len(codec.scales) for codec in codecs), trunk.number_bins, trunk.column_width
    ),
    "categories": lambda codecs, trunk: CategoryEncoder([codec.size for codec in codecs], trunk.column_width),
}
"""One encoder reads all the columns whose codecs name the same block."""
