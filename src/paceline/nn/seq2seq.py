"""The decoder of a pretrained encoder-decoder. Ids are one higher than the model's, and 0 is padding."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Writer(nn.Module):
    def __init__(self, model: Any, place: int, decoding: dict[str, Any]) -> None:
        """`place` counts the writers on this model before it. `decoding` goes to a `GenerationConfig`."""
        super().__init__()
        self._model = [model]  # its weights are the encoder's to store
        config, own = model.config, type(model.generation_config)
        start = getattr(config, "decoder_start_token_id", None)
        start = (config.pad_token_id or 0) if start is None else start
        # Later writers are told apart by a second token, from the seldom used end of the vocabulary.
        opening = [start, config.vocab_size - place] if place else [start]
        self.register_buffer("opening", torch.tensor([opening]), persistent=False)
        self.decoding = own(decoder_start_token_id=start, pad_token_id=config.pad_token_id or 0, **decoding)
        if not place:  # or the lengths that it had for another job would fill in for those left unset
            model.generation_config = self.decoding

    def nats(self, states: Tensor, real: Tensor, labels: Tensor) -> Tensor:
        """The summed loss of each row's labels, with teacher forcing."""
        targets, opening = labels - 1, self._opening(len(labels))
        scores = self._model[0](
            encoder_outputs=(states,),
            attention_mask=real.long(),
            decoder_input_ids=torch.cat([opening, targets[:, :-1].clamp(min=0)], 1),
            use_cache=False,
        ).logits[:, opening.shape[1] - 1 :]
        losses = F.cross_entropy(
            scores.flatten(0, 1).float(), targets.flatten(), ignore_index=-1, reduction="none"
        )
        return losses.view_as(targets).sum(1)

    def write(self, states: Tensor, real: Tensor) -> Tensor:
        """[rows, beams, time], with the likeliest beam first."""
        from transformers.modeling_outputs import BaseModelOutput

        from paceline.nn.beam_cache import BeamCache

        opening, decoding = self._opening(len(states)), copy.copy(self.decoding)
        decoding.num_return_sequences = decoding.num_beams
        written = self._model[0].generate(
            encoder_outputs=BaseModelOutput(last_hidden_state=states),
            attention_mask=real.long(),
            decoder_input_ids=opening,
            generation_config=decoding,
            cache=BeamCache(),
        )[:, opening.shape[1] :]
        ends = (written == self.decoding.eos_token_id).long()
        return ((written + 1) * (ends.cumsum(1) == ends)).unflatten(0, (len(states), -1))

    def surprises(self, states: Tensor, real: Tensor, written: Tensor) -> Tensor:
        """Each beam's loss for a token. A search tells that only if it keeps every score of every step."""
        nats = torch.stack([self.nats(states, real, beam) for beam in written.unbind(1)], 1)
        return nats / (written > 0).sum(2)

    def _opening(self, rows: int) -> Tensor:
        return self.get_buffer("opening").expand(rows, -1)
