"""Small made-up data sets whose labels follow from their inputs, and quick configs for them."""

import csv
import json
import random
from pathlib import Path

import numpy as np
from PIL import Image

from paceline.rows.models.registry import MEMBERS

TOPICS = {
    "card": ("billing", "card declined payment visa charge"),
    "refund": ("billing", "refund money back return credit"),
    "login": ("account", "login password locked reset sign"),
    "profile": ("account", "profile name photo address change"),
}
FILLER = ["please", "help", "my", "the", "is", "not", "today", "again", "why", "it", "now", "still"]
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


def tickets(rows=120, seed=0):
    """Text, a document, a number, a category, a date and a vector, with a label for every kind of head."""
    chance, made = random.Random(seed), []
    for i in range(rows):
        topic = list(TOPICS)[i % len(TOPICS)]
        team, words = TOPICS[topic]

        def sentence(words=words):
            parts = chance.sample(words.split(), 2) + chance.sample(FILLER, chance.randint(1, 6))
            chance.shuffle(parts)
            return " ".join(parts)

        size, plan, body = round(chance.uniform(1, 9), 2), chance.choice(["free", "pro"]), sentence()
        made.append(
            {
                "body": body,
                "story": " ".join(sentence().capitalize() + "." for _ in range(chance.randint(1, 4))),
                "size": size,
                "plan": plan,
                "opened": f"2024-{chance.randint(1, 12):02d}-{chance.randint(1, 28):02d}",
                "point": json.dumps([round(chance.gauss(i % 4, 1), 2) for _ in range(3)]),
                "topic": topic,
                "team": team,
                "tags": "|".join([team, *(["paying"] if plan == "pro" else [])]),
                "hours": round(2 * size + 5 * (plan == "pro") + chance.gauss(0, 0.1), 2),
                "title": " ".join(body.split()[:2]),
            }
        )
    return made


def sales(stores=6, days=140, seed=0, lift=0.5):
    """Daily units with a weekly season. A promotion raises them by the share `lift`."""
    random, rows = np.random.default_rng(seed), []
    for store in range(stores):
        for day, date in enumerate(np.datetime64("2024-01-01") + np.arange(days)):
            promotion = int(random.random() < 0.15)
            usual = 40 * (1 + store) * (1 + 0.3 * np.sin(2 * np.pi * day / 7 + store)) * (1 + day / 2000)
            units = round(usual * (1 + lift * promotion) * random.lognormal(0, 0.05))
            rows.append({"store": f"s{store}", "date": str(date), "promotion": promotion, "units": units})
    return rows


def unrelated(rows):
    """Return the tickets with made-up words added, so that no two are near-duplicates."""
    chance = random.Random(0)
    words = (" ".join("".join(chance.choices("bcdfghklm", k=6)) for _ in range(3)) for _ in rows)
    return [row | {"body": f"{row['body']} {added}"} for row, added in zip(rows, words, strict=True)]


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def write_corpus(path, lines=200, seed=0):
    chance = random.Random(seed)
    parts = (["the cat", "a dog", "my bird"], ["sees", "likes", "chases"], ["the ball", "a mouse", "nothing"])
    path.write_text("".join(" ".join(map(chance.choice, parts)) + "\n" for _ in range(lines)))
    return str(path)


def write_pictures(folder, each=12, seed=0):
    """A folder per class, of noisy colours in mixed sizes."""
    chance = np.random.default_rng(seed)
    for label, colour in COLOURS.items():
        (folder / label).mkdir(parents=True)
        for i in range(each):
            pixels = np.array(colour) + chance.normal(0, 20, (12 + i % 3, 12, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / label / f"{i}.png")
    return str(folder)


QUIET = {"log": {"every": 2, "tensorboard": False}, "machine": {"threads": 1, "device": "cpu"}}
_WORDS = {"embedding": 8, "hidden": 8}


def every_kind_config(train, **train_settings):
    """Every type of head, and every type of input but images, with dropout."""
    return QUIET | {
        "data": {"train": train, "valid": 0.2},
        "inputs": {
            "body": {"type": "text", "encoder": {"type": "hybrid", "ngrams": {"width": 8}, "lstm": _WORDS}},
            "story": {"type": "document", "encoder": {"type": "hierarchical", **_WORDS}},
            "size": {"type": "number"},
            "plan": {"type": "category"},
            "opened": {"type": "date"},
            "point": {"type": "vector"},
        },
        "heads": {
            "topic": {"type": "category"},
            "team": {"type": "category"},
            "tags": {"type": "multilabel"},
            "hours": {"type": "number"},
            "title": {"type": "text", "source": "body", **_WORDS},
        },
        "trunk": {"hidden": [16], "members": 2, "dropout": 0.1},
        "train": {"epochs": 2, "batch_size": 16} | train_settings,
    }


EVERY_MEMBER = {"members": list(MEMBERS), "extra_trees": {"trees": 3}} | {
    name: {"rounds": 8, "rate": 0.3} for name in ("trees", "feature_trees", "deep_trees")
}


def blend_config(train, **train_settings):
    """Three members in folds, on every kind of input and head that they all serve."""
    return QUIET | {
        "data": {"train": train, "folds": 3},
        "inputs": {
            "body": {"type": "text", "encoder": {"type": "ngrams", "width": 2, "vocabulary": 60}},
            "size": {"type": "number"},
            "plan": {"type": "category"},
            "opened": {"type": "date"},
            "point": {"type": "vector"},
        },
        "heads": {"topic": {"type": "category"}, "tags": {"type": "multilabel"}, "hours": {"type": "number"}},
        "trunk": {"hidden": [4], "members": 2, "dropout": 0.1, "number_bins": 2, "column_width": 2},
        "blend": {"members": ["network", "trees", "linear"], "trees": {"rounds": 12, "rate": 0.3}},
        "train": {"epochs": 2, "batch_size": 16} | train_settings,
    }


def text_config(train, **train_settings):
    return QUIET | {
        "data": {"train": train, "valid": 0.2},
        "inputs": {"body": {"type": "text", "encoder": {"type": "lstm", **_WORDS}}},
        "heads": ["topic", "team"],
        "train": {"epochs": 2, "batch_size": 16} | train_settings,
    }


def picture_config(folder, **train_settings):
    augment = {"crop": 0.1, "flip": True, "jitter": 0.2, "erase": 0.3, "mixup": 0.2}
    return QUIET | {
        "data": {"train": folder, "valid": 0.2},
        "inputs": {"image": {"size": 12, "augment": augment, "encoder": {"type": "cnn", "channels": [4, 8]}}},
        "heads": ["label"],
        "train": {"epochs": 2, "batch_size": 8} | train_settings,
    }


def language_config(train, **train_settings):
    return QUIET | {
        "data": {"train": train, "valid": 0.1},
        "language": {"window": 8, "sampled_words": 4, "model": {"hidden": 16, "dropout": 0.1}},
        "train": {"epochs": 2, "batch_size": 6} | train_settings,
    }


def write_tokenizer(folder, words):
    """Gives the size of the vocabulary. Only from a file do transformers 4 and 5 build one alike."""
    from transformers import BertTokenizerFast

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    BertTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    return len(tokens)


def write_bert(folder):
    """A tiny random model that knows the tickets' words."""
    import torch
    from transformers import BertConfig, BertModel

    words = [*FILLER, *(word for _, text in TOPICS.values() for word in text.split())]
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=write_tokenizer(folder, words), **sizes)).save_pretrained(folder)
    return folder


def write_resnet(folder):
    import torch
    from transformers import ResNetConfig, ResNetModel

    torch.manual_seed(0)
    ResNetModel(ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])).save_pretrained(folder)
    return folder


def requests(rows=120, seed=0):
    """Raw texts with an intent, the spans of a person and a city, and an order number that some lack."""
    random, made = np.random.default_rng(seed), []
    for _ in range(rows):
        first, last, city = (
            "".join(random.choice(["ka", "lo", "mi", "zu", "té"], 3)).title() for _ in range(3)
        )
        intent, order = random.choice(["ship", "cancel"]), f"A{random.integers(10_000, 99_999)}"
        order = order if random.random() < 0.7 else None
        opening = " ".join(random.choice([*FILLER, "🎉"], random.integers(1, 4)))
        text = f"{opening} {intent} {f'#{order}' if order else 'it'} for {first} {last}, in {city}."
        places = {
            "person": (text.index(" for ") + 5, text.index(",")),
            "city": (text.index(", in") + 5, len(text) - 1),
        }
        entities = [{"start": start, "end": end, "label": label} for label, (start, end) in places.items()]
        made.append({"text": text, "entities": entities, "intent": str(intent), "order": order})
    return made


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def spans_config(train, encoder=None, **train_settings):
    tagger = {"type": "tagger", "embedding": 16, "hidden": 16, "window": 16}
    return QUIET | {
        "data": {"train": str(train), "valid": 0.25},
        "inputs": {"text": {"encoder": encoder | {"tagger": tagger} if encoder else tagger}},
        "heads": {"entities": {"type": "spans"}, "intent": {}, "order": {}},
        "train": {"steps": 120, "epochs": None, "batch_size": 16} | train_settings,
    }
