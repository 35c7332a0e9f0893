"""The decoder of a pretrained encoder-decoder. Ids are one higher than the model's, and 0 is padding."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Seq2SeqDecoder(nn.Module):
    """Scores and generates one text head's output with a pretrained model's decoder."""

    def __init__(self, model: Any, index: int, decoding: dict[str, Any]) -> None:
        """`index` is this head's position among those on `model`. `decoding` fills a `GenerationConfig`."""
        super().__init__()
        self._model = [model]  # in a list, because the encoder stores these weights
        config, config_class = model.config, type(model.generation_config)
        start = getattr(config, "decoder_start_token_id", None)
        start = (config.pad_token_id or 0) if start is None else start
        # Later heads are identified by a second start token, from the rarely used end of the vocabulary.
        prefix = [start, config.vocab_size - index] if index else [start]
        self.register_buffer("opening", torch.tensor([prefix]), persistent=False)
        self.decoding = config_class(
            decoder_start_token_id=start, pad_token_id=config.pad_token_id or 0, **decoding
        )
        if not index:  # otherwise the model's lengths for another task would fill in the unset ones
            model.generation_config = self.decoding

    def nats(self, states: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        """Return the summed cross-entropy of each row's labels, with teacher forcing."""
        targets, prefix = labels - 1, self._expand_prefix(len(labels))
        logits = self._model[0](
            encoder_outputs=(states,),
            attention_mask=mask.long(),
            decoder_input_ids=torch.cat([prefix, targets[:, :-1].clamp(min=0)], 1),
            use_cache=False,
        ).logits[:, prefix.shape[1] - 1 :]
        losses = F.cross_entropy(
            logits.flatten(0, 1).float(), targets.flatten(), ignore_index=-1, reduction="none"
        )
        return losses.view_as(targets).sum(1)

    def write(self, states: Tensor, mask: Tensor) -> Tensor:
        """Generate token ids of shape [rows, beams, time], with the most likely beam first."""
        from transformers import DynamicCache, EncoderDecoderCache
        from transformers.modeling_outputs import BaseModelOutput

        class BeamCache(EncoderDecoderCache):
            """Reorders only the self-attention cache, since a row's beams share their source's keys."""

            def reorder_cache(self, beam_idx: Any) -> None:
                self.self_attention_cache.reorder_cache(beam_idx)

        prefix, decoding = self._expand_prefix(len(states)), copy.copy(self.decoding)
        decoding.num_return_sequences = decoding.num_beams
        generated = self._model[0].generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            attention_mask=mask.long(),
            decoder_input_ids=prefix,
            generation_config=decoding,
            cache=BeamCache(DynamicCache(), DynamicCache()),
        )[:, prefix.shape[1] :]
        is_eos = (generated == self.decoding.eos_token_id).long()
        return ((generated + 1) * (is_eos.cumsum(1) == is_eos)).unflatten(0, (len(states), -1))

    def beam_losses(self, states: Tensor, mask: Tensor, generated: Tensor) -> Tensor:
        """Return each beam's mean loss per token. Beam search gives it only by keeping all its logits."""
        losses = torch.stack([self.nats(states, mask, beam) for beam in generated.unbind(1)], 1)
        return losses / (generated > 0).sum(2)

    def _expand_prefix(self, rows: int) -> Tensor:
        """Return the decoder's start tokens, repeated for each row."""
        return self.get_buffer("opening").expand(rows, -1)
