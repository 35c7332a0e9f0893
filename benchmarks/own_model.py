"""`fit` against a plain loop, for a small transformer with a padding `collate_fn` and torch's AdamW.

    python -m benchmarks.own_model [WORKERS]

Both sides train on TREC's questions and validate after each epoch. They take three turns, each with a seed of
its own. The time of `fit` includes its checkpoints and report.
"""

import csv
import logging
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import paceline

EPOCHS, WIDTH = 3, 64


class Transformer(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, WIDTH), nn.Embedding(64, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.output = nn.Linear(WIDTH, 6)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        states = self.words(tokens) + self.places.weight[: tokens.shape[1]]
        return self.output(self.encoder(states, src_key_padding_mask=tokens == 0)[:, 0])

    def step(self, batch, carry):
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1], reduction="sum")
        return {"loss": (loss, len(batch[1]))}, None


def pad(rows):
    tokens, labels = zip(*rows, strict=True)
    return nn.utils.rnn.pad_sequence(tokens, batch_first=True), torch.tensor(labels)


def adamw(parameters):
    return torch.optim.AdamW(parameters, lr=1e-3)


def plain(model, train, valid, seed):
    optimizer, losses = adamw(model.parameters()), []
    for _ in range(EPOCHS):
        model.train()
        for tokens, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(tokens), labels).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            losses.append(sum(model.step(b, None)[0]["loss"][0].item() for b in valid) / len(valid.dataset))
    return min(losses)


def fit(model, train, valid, seed):
    with tempfile.TemporaryDirectory() as out:
        options = {"optimizer": adamw, "overrides": {"train.seed": seed}, "progress": False}
        return paceline.fit(model, train, valid=valid, out=out, epochs=EPOCHS, **options).valid["loss"]


def main() -> None:
    logging.getLogger("paceline").setLevel(logging.ERROR)
    words, labels, loaders = {"": 0}, {}, []
    for split in ("train", "test"):
        with open(Path(os.environ["PACELINE_DATA"], f"trec/{split}.csv"), encoding="utf-8") as file:
            rows = [
                (
                    torch.tensor([words.setdefault(word, len(words)) for word in row["question"].split()]),
                    labels.setdefault(row["coarse"], len(labels)),
                )
                for row in csv.DictReader(file)
            ]
        workers = int(sys.argv[1]) if sys.argv[1:] else 0
        loaders.append(DataLoader(rows, 32, shuffle=split == "train", collate_fn=pad, num_workers=workers))
    adamw(Transformer(1).parameters())  # the first optimizer imports much of torch
    results = {plain: [], fit: []}
    for seed in range(3):
        for side, turns in results.items():
            torch.manual_seed(seed)
            model, start = Transformer(len(words)), time.perf_counter()
            turns.append((side(model, *loaders, seed), time.perf_counter() - start))
    for side, turns in results.items():
        losses, seconds = zip(*turns, strict=True)
        print(
            f"{side.__name__}: {statistics.median(seconds):.2f} s of", *(f"{s:.2f}" for s in seconds), end=""
        )
        print("; validation loss", *(f"{loss:.3f}" for loss in losses))


if __name__ == "__main__":
    main()
