"""Small models that between them have every input, head, encoder and optimizer.

Each function writes its data into a folder, and gives a config whose `data.train` can also be predicted.
"""

from pathlib import Path

from torch import nn
from torch.nn import functional as F

from tests import samples, tiny_models

_WORDS = {"embedding": 8, "hidden": 8}
_SHORT = {"steps": 3, "epochs": None, "batch_size": 8, "clip": 1.0}


class OwnLstm(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.embedding, self.lstm = nn.Embedding(words, 4), nn.LSTM(4, 4)
        self.widen = nn.Linear(4, 4)

    def forward(self, ids):
        return self.lstm(self.widen(self.embedding(ids.T)))[0].mean(0)


class OwnLoss(nn.Module):
    """CUDA's autocast refuses this loss."""

    def forward(self, scores, labels):
        return F.binary_cross_entropy(scores.sigmoid(), labels, reduction="none").sum(1)


def _tickets(folder):
    return samples.write_csv(folder / "tickets.csv", samples.tickets(24))


def _products(folder):
    photos = sorted(Path(samples.write_pictures(folder / "pictures", each=8)).glob("*/*.png"))
    rows = [
        {"photo": photo, "colour": photo.parent.name} | ticket
        for photo, ticket in zip(photos, samples.tickets(24), strict=True)
    ]
    return samples.write_csv(folder / "products.csv", rows)


def every_head(folder):
    config = samples.every_kind_config(
        _tickets(folder), **_SHORT, optimizer={"type": "muon"}, average_from=0.3
    )
    config["inputs"]["body"]["encoder"] = {"type": "lstm", "layers": 2, "word_dropout": 0.1, **_WORDS}
    for name in ("body", "story"):
        config["inputs"][name]["encoder"]["sparse"] = False
    config["heads"]["topic"] |= {"class_weights": "balanced", "smoothing": 0.1}
    config["heads"]["team"] |= {"loss": "l2"}
    return config


def blend(folder):
    config = samples.blend_config(_tickets(folder), **_SHORT)
    del config["inputs"]["body"]  # whose gradient is sparse
    return config


def sparse_text(folder):
    config = samples.text_config(_tickets(folder), **_SHORT, accumulate=2)
    config["inputs"] = {
        "body": {"encoder": {"type": "hybrid", "ngrams": {"width": 8}, "lstm": _WORDS | {"sparse": True}}},
        "title": {"type": "text", "encoder": {"type": "ngrams", "width": 8}},
        "story": {"type": "document", "encoder": {"type": "hierarchical", "pooling": "max", **_WORDS}},
    }
    return config


def resnet_and_own_classes(folder):
    return samples.text_config(_products(folder), **_SHORT) | {
        "inputs": {
            "body": {"encoder": {"type": f"{__name__}:OwnLstm"}},
            "photo": {"type": "image", "size": 12, "encoder": {"type": "resnet", "channels": [4, 8]}},
        },
        "heads": {"tags": {"type": "multilabel", "loss": f"{__name__}:OwnLoss"}},
    }


def pictures(folder):
    pictures = samples.write_pictures(folder / "pictures", each=8)
    return samples.picture_config(pictures, **_SHORT, optimizer={"type": "sgd", "momentum": 0.9})


def pretrained(folder):
    text = {"type": "pretrained", "name": str(samples.write_bert(folder / "bert")), "tune": 1}
    frozen = {"type": "pretrained", "name": str(samples.write_resnet(folder / "resnet"))}
    inputs = {
        "body": {"encoder": text},
        "photo": {"type": "image", "size": 16, "encoder": frozen},
    }
    return samples.text_config(_products(folder), **_SHORT) | {"inputs": inputs, "heads": ["colour"]}


def spans(folder):
    return samples.spans_config(
        samples.write_jsonl(folder / "requests.jsonl", samples.requests(32)), **_SHORT
    )


def pretrained_titles(folder):
    return tiny_models.titles_config(folder, rows=24, **_SHORT)


def pretrained_language(folder):
    return tiny_models.causal_config(folder, tiny_models.write_llama, **_SHORT | {"batch_size": 2})


def lstm_language(folder):
    corpus = samples.write_corpus(folder / "corpus.txt", lines=42)
    config = samples.language_config(corpus, **_SHORT, optimizer={"type": "muon"})
    config["language"]["model"] |= {"weight_drop": 0.1, "embedding_dropout": 0.1, "locked_dropout": True}
    config["language"]["model"] |= {"activation_penalty": 1.0, "slowness_penalty": 1.0}
    return config


def gru_language(folder):
    corpus = samples.write_corpus(folder / "corpus.txt", lines=42)
    config = samples.language_config(corpus, **_SHORT, optimizer={"type": "sgd"})
    model = {"type": "gru", "hidden": 8, "tied": False, "normalize": False, "sparse": True}
    return config | {"language": {"window": 8, "sampled_words": None, "model": model}}


DENSE = [every_head, blend, resnet_and_own_classes, pictures, lstm_language]
"""A CUDA step of these must never make the host wait."""
GENERATORS = [pretrained_titles, pretrained_language]
"""These have no ONNX export."""
MODELS = [*DENSE, *GENERATORS, sparse_text, pretrained, spans, gru_language]
