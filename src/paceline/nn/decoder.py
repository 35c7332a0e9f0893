"""A pointer-generator LSTM, which attends to a source text and copies from it (See, Liu and Manning, 2017).

It outputs slots, the ids of an extended vocabulary: ids below `writable` are output vocabulary words, and
`writable + i` is word i of the source.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.nn.kernels.dropout import dropout
from paceline.nn.kernels.pooling import MASKED
from paceline.nn.recurrent import RecurrentLayer, State
from paceline.nn.sequences import UNKNOWN, BiLSTM

END = 2
POSITIONS = 16


class EncodedSource(NamedTuple):
    """The encoded source text that the decoder attends to and copies from."""

    states: Tensor  # [rows, words, width]
    keys: Tensor
    slots: Tensor  # [rows, words], 0 for padding
    ids: Tensor


class PointerGenerator(nn.Module):
    """Generates a short text, word by word, from its vocabulary or by copying from the source.

    `repeats` allows a word to occur twice. `stutters` also allows it twice in a row, and repeated bigrams.
    """

    def __init__(
        self,
        inputs: int,
        words: int,
        writable: int,
        embedding: int,
        hidden: int,
        dropout: float,
        max_words: int,
        repeats: bool,
        stutters: bool,
    ) -> None:
        super().__init__()
        self.writable, self.dropout, self.max_words, self.repeats = writable, dropout, max_words, repeats
        self.stutters = stutters
        self.words, self.positions = nn.Embedding(words, embedding), nn.Embedding(POSITIONS, embedding)
        for table in (self.words, self.positions):
            nn.init.normal_(table.weight, std=0.3)
        self.reader, self.start = BiLSTM(embedding, hidden), nn.Linear(inputs, 2 * hidden)
        self.lstm = RecurrentLayer(embedding + 2 * hidden, hidden)
        self.key, self.mix = nn.Linear(2 * hidden, hidden + 1), nn.Linear(3 * hidden, hidden)
        self.output = nn.Linear(hidden, writable + 1)
        self.output.is_hidden = False  # type: ignore[assignment]

    def read(self, vector: Tensor, ids: Tensor, slots: Tensor) -> tuple[EncodedSource, State]:
        """Encode the source words, and compute the decoder's initial state from the row's `vector`."""
        if self.training:  # some rows lose most of their words, which teaches copying words never seen
            drop_rates = torch.rand(len(ids), 1, device=ids.device) ** 3
            ids = torch.where(torch.rand(ids.shape, device=ids.device) < drop_rates, UNKNOWN, ids)
        position_buckets = (
            2 * torch.arange(1, ids.shape[1] + 1, device=ids.device).float().log2() + 0.01
        ).long()
        x = self.words(ids.T) + self.positions(position_buckets.clamp(max=POSITIONS - 1))[:, None]
        states = self.reader(dropout(x, self.dropout, self.training), slots.T > 0).transpose(0, 1)
        states = dropout(states, self.dropout, self.training)
        return EncodedSource(states, self.key(states), slots, ids), tuple(
            self.start(vector).tanh().chunk(2, 1)
        )

    def nats(self, source: EncodedSource, state: State, labels: Tensor) -> Tensor:
        """Return the summed cross-entropy of each row's labels, with teacher forcing."""
        previous = torch.cat([torch.full_like(labels[:, :1], END), labels[:, :-1]], 1)
        vocab_probs, copy_probs, _ = self._compute_probs(source, state, previous)
        generated_probs = vocab_probs.gather(2, labels.clamp(max=self.writable - 1)[..., None])[..., 0] * (
            labels < self.writable
        )
        probs = generated_probs + (copy_probs * (source.slots[:, None] == labels[..., None])).sum(2)
        return -((probs + 1e-12).log() * (labels > 0)).sum(1)

    def write(self, source: EncodedSource, state: State, beams: int) -> Tensor:
        """Generate slots [rows, words], greedily or by a beam search that ranks by mean log-probability."""
        if beams > 1:
            source = EncodedSource(*(part.repeat_interleave(beams, 0) for part in source))
            state = tuple(part.repeat_interleave(beams, 0) for part in state)
        generated = torch.full_like(source.slots[:, :1], END)
        done = generated[:, 0] != END
        beam_scores = torch.where(
            torch.arange(generated.shape[0], device=done.device) % beams == 0, 0.0, MASKED
        )
        for step in range(self.max_words):
            probs, state = self._decode_step(source, state, generated, first=step == 0)
            if beams == 1:
                chosen = torch.where(done, END, probs.argmax(1))
            else:
                log_probs = (probs + 1e-30).log().masked_fill(done[:, None], MASKED)
                log_probs[:, END] *= ~done
                lengths = ((generated[:, 1:] != END).sum(1) + 1)[:, None]
                candidates = beam_scores[:, None] + log_probs
                best = (candidates / lengths).view(-1, beams * log_probs.shape[1]).topk(beams).indices
                beam_offsets = torch.arange(0, len(generated), beams, device=done.device)[:, None]
                parents = (beam_offsets + best // log_probs.shape[1]).flatten()
                chosen = (best % log_probs.shape[1]).flatten()
                beam_scores = candidates[parents, chosen]
                generated = generated[parents]
                state = tuple(p[parents] for p in state)
            generated, done = torch.cat([generated, chosen[:, None]], 1), chosen == END
            if not torch.onnx.is_in_onnx_export() and done.all():
                break
        return generated[::beams, 1:] if beams > 1 else generated[:, 1:]

    def _decode_step(
        self, source: EncodedSource, state: State, generated: Tensor, first: bool
    ) -> tuple[Tensor, State]:
        """Return the next slot's probabilities, with banned slots at zero, and the new state."""
        vocab_probs, copy_probs, state = self._compute_probs(source, state, generated[:, -1:])
        probs = torch.cat([vocab_probs[:, 0], torch.zeros_like(copy_probs[:, 0])], 1).scatter_add(
            1, source.slots, copy_probs[:, 0]
        )
        slots = torch.arange(probs.shape[1], device=probs.device)
        allowed = probs * (slots > (END if first else UNKNOWN))
        return allowed.scatter(1, self._find_banned_slots(generated), 0.0), state

    def _find_banned_slots(self, generated: Tensor) -> Tensor:
        """Return the slots that the repetition rules ban from coming next, padded with 0."""
        banned = generated * (generated != END)
        if not self.repeats:
            return banned
        if self.stutters:
            return torch.zeros_like(generated[:, :1])
        last = generated[:, -1:]  # ban the last word, and any word that has already followed it
        return torch.cat([banned[:, -1:], banned[:, 1:] * (generated[:, :-1] == last)], 1)

    def _compute_probs(
        self, source: EncodedSource, state: State, previous: Tensor
    ) -> tuple[Tensor, Tensor, State]:
        """Return the probabilities of generating each word and of copying each position, and the state."""
        # The source states at the previous word's positions tell the decoder how far it has copied.
        matches = (source.slots[:, None] == previous[..., None]).to(source.states.dtype)
        source_context = matches @ source.states / matches.sum(2, keepdim=True).clamp(min=1)
        copied_ids = source.ids.gather(1, (previous - self.writable).clamp(min=0))
        x = self.words(torch.where(previous < self.writable, previous, copied_ids))
        x = torch.cat([dropout(x, self.dropout, self.training), source_context], 2)
        outputs, state = self.lstm(x.transpose(0, 1), state)
        outputs = outputs.transpose(0, 1)
        queries = F.pad(outputs, (0, 1), value=1.0)
        attention_logits = (queries @ source.keys.transpose(1, 2)).float()
        attention = attention_logits.masked_fill(source.slots[:, None] == 0, MASKED).softmax(2)
        mixed = self.mix(torch.cat([outputs, attention @ source.states], 2)).tanh()
        logits = self.output(dropout(mixed, self.dropout, self.training)).float()
        # Unlike `1 - sigmoid`, a softmax keeps the small side of a confident gate accurate.
        gates = F.pad(logits[..., -1:], (1, 0)).softmax(2)
        return gates[..., :1] * logits[..., :-1].softmax(2), gates[..., 1:] * attention, state
