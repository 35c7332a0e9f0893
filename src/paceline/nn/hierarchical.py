"""A hierarchical document encoder, which pools words into sentences and sentences into a document."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from paceline.nn.kernels.choice import can_use_kernel
from paceline.nn.sequences import AttentionPool, BiLSTM, WordVectors, group_by_length


class PooledBiLSTM(nn.Module):
    """A bidirectional LSTM followed by attention pooling or max pooling."""

    def __init__(self, inputs: int, hidden: int, attention: bool) -> None:
        super().__init__()
        self.lstm, self.attention = BiLSTM(inputs, hidden), AttentionPool(2 * hidden) if attention else None

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the pooled vectors and the attention weights, which are None with max pooling."""
        if self.attention is None:
            return self.lstm.pooled(x, mask), None
        return self.attention(self.lstm(x, mask), mask)


class HierarchicalEncoder(nn.Module):
    def __init__(self, words: WordVectors, hidden: int, attention: bool) -> None:
        super().__init__()
        self.words, self.width = words, 2 * hidden
        self.word_level = PooledBiLSTM(words.embedding_dim, hidden, attention)
        self.sentence_level = PooledBiLSTM(2 * hidden, hidden, attention)

    def forward(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return each document's vector, and any attention weights of its sentences and words."""
        documents = inputs["sentences"]  # [rows, sentences, words]
        encode = self.read_grouped if can_use_kernel(documents) else self.read_padded
        vectors, word_weights = encode(documents.flatten(0, 1))
        mask = (documents[:, :, 0] > 0).T
        vectors = (
            vectors.reshape(documents.shape[0], documents.shape[1], -1).transpose(0, 1) * mask[..., None]
        )
        vector, sentence_weights = self.sentence_level(vectors, mask)
        if word_weights is None:
            return {"vector": vector}
        return {
            "vector": vector,
            "sentence_attention": sentence_weights.T,
            "word_attention": word_weights.reshape(documents.shape) * mask.T[..., None],
        }

    def read_padded(self, sentences: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return each sentence's vector and its words' attention weights, from one padded batch."""
        vectors, weights = self.word_level(self.words(sentences.T), sentences.T > 0)
        return vectors, None if weights is None else weights.T

    def read_grouped(self, sentences: Tensor) -> tuple[Tensor, Tensor | None]:
        """Compute the same as `read_padded`, skipping empty sentences and grouping the rest by length."""
        lengths, order = (sentences > 0).sum(1).sort(descending=True, stable=True)
        sizes = [size for size in lengths.tolist() if size]
        groups = [sentences[order[start:stop], : sizes[start]].T for start, stop in group_by_length(sizes)]
        # One look-up serves all groups, since each would make a gradient as large as the whole table.
        embedded = self.words(torch.cat([ids.flatten() for ids in groups])).split(
            [ids.numel() for ids in groups]
        )
        encoded = [
            self.word_level(x.view(*ids.shape, -1), ids > 0) for x, ids in zip(embedded, groups, strict=True)
        ]

        def unsort(parts: list[Tensor]) -> Tensor:
            """Join the groups' results in the original order, with zeros for empty sentences."""
            joined = torch.cat(parts)
            return joined.new_zeros(len(sentences), joined.shape[1]).index_copy(
                0, order[: len(sizes)], joined
            )

        vectors = unsort([vectors for vectors, _ in encoded])
        if self.word_level.attention is None:
            return vectors, None
        return vectors, unsort([F.pad(w.detach().T, (0, sentences.shape[1] - len(w))) for _, w in encoded])
