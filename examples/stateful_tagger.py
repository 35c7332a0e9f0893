"""Tag each token of a stream with the token before it. Kill it at any time; the same command resumes.

python examples/stateful_tagger.py runs/tagger
"""

import sys

import torch
from torch import nn

import paceline


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Embedding(10, 32), nn.Dropout(0.1))
        self.lstm, self.output = nn.LSTM(32, 32, batch_first=True), nn.Linear(32, 10)

    def step(self, batch, carry):
        tags, tokens = batch  # the first tag of a window can only be known from the carry
        states, carry = self.lstm(self.embed(tokens), carry)
        scores, tags = self.output(states).flatten(0, 1), tags.flatten()
        loss = nn.functional.cross_entropy(scores, tags, reduction="sum")
        return {"loss": (loss, len(tags)), "accuracy": ((scores.argmax(1) == tags).sum(), len(tags))}, carry


torch.manual_seed(0)
train, valid = (paceline.token_windows(torch.randint(10, (n,)), batch_size=8, window=5) for n in (4000, 2000))
settings = {"train.optimizer.lr": 0.01, "checkpoint.every": 25}
run = paceline.fit(Tagger(), train, valid=valid, out=sys.argv[1], epochs=2, overrides=settings)
print(f"Accuracy {run.valid['accuracy']:.3f}, resumed from step {run.resumed_from_step}")
