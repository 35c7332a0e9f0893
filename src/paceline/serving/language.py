"""Serve a language model."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from paceline.language.trained import TrainedLanguage
from paceline.serving.bodies import MAX_TOKENS, Body, Limits, Prompt, RequestError, RowsBody
from paceline.serving.service import Answer, Json, Submit, finite_or_none, object_schema

TURN_SECONDS = 0.03
QUICK_CHARACTERS = 500
EXAMPLE_TOKENS = {"word": 3, "bpe": 4, "char": 12}
_END = object()


class LanguageService:
    """Score and generate text in short turns, so that concurrent requests share the model."""

    batch_rows = 1

    def __init__(self, model: TrainedLanguage, limits: Limits) -> None:
        self.routes: dict[str, type[Body]] = {"predict": RowsBody, "generate": Prompt}
        self._model, self._long_text_lock = model, asyncio.Lock()

    async def respond(self, body: RowsBody | Prompt, submit: Submit) -> Json | AsyncIterator[Json]:
        """Return the generated text, a stream of it, or the predictions for each token of the rows."""
        if isinstance(body, Prompt) and body.stream:
            return self._stream(body, submit)
        steps = self._generate(body) if isinstance(body, Prompt) else self._score_rows(body)
        outputs: list[Any] = []
        is_slow = _is_long(body)
        # The scores of a long text stay in memory until it ends, so such texts are scored one at a time.
        async with (
            self._long_text_lock if is_slow and isinstance(body, RowsBody) else contextlib.nullcontext()
        ):
            while not outputs or outputs[-1] is not _END:
                outputs += await submit(steps, 1, bool(outputs) or is_slow)
        if isinstance(body, Prompt):
            return {"prompt": body.prompt, "text": "".join(outputs[:-1])}
        return {"predictions": [token for tokens in outputs[:-1] for token in tokens]}

    def answer(self, jobs: list[Iterator[Any]]) -> list[Answer]:
        """Advance each job by one turn, and return what it produced."""
        return list(map(_run_one_turn, jobs))

    def schemas(self) -> tuple[Json, Json]:
        """Return the JSON schemas of an input row and of one token's prediction."""
        token = {
            "row": {"type": "integer", "description": "The row that this token is from, counted from 0."},
            "token": {"type": "string"},
            "predicted": {"type": "string"},
            "log_probability": {"type": ["number", "null"]},
        }
        return object_schema({"text": {"type": "string"}}), object_schema(token)

    def form(self) -> Json:
        """Return the demo page's form, with an example prompt that the model generates."""
        opening = "".join(
            self._model.continuation("", EXAMPLE_TOKENS[self._model.tokenizer.kind], 0.5, seed=0)
        )
        return {"fields": [], "heads": [], "example": {"prompt": " ".join(opening.split())}}

    async def _stream(self, body: Prompt, submit: Submit) -> AsyncIterator[Json]:
        """Yield the text as it is generated. The first event also holds warnings, and the last has `done`."""
        steps = self._generate(body)
        outputs = await submit(steps, 1, _is_long(body))  # This rejects a prompt that is too long.
        warning = await asyncio.to_thread(self._model.describe_unknown_tokens, body.prompt)
        event: Json = {"warnings": [{"field": "prompt", "message": warning}] if warning else []}
        while outputs[-1] is not _END:
            yield event | {"text": "".join(outputs)}
            event, outputs = {}, await submit(steps, 1, True)
        yield event | {"text": "".join(outputs[:-1]), "done": True}

    def _score_rows(self, body: RowsBody) -> Iterator[list[Json]]:
        """Validate every row's text, and then yield its per-token predictions in chunks."""
        texts, tokens_left = [], MAX_TOKENS
        for i, row in enumerate(body.rows):
            text, field = row.get("text"), f"rows[{i}].text"
            if not isinstance(text, str):
                raise RequestError(field, "a language model reads this field, as a string. Send one.")
            tokens_left -= _count_tokens(self._model, text, field, tokens_left)
            texts.append(text)
        for i, text in enumerate(texts):
            for part in self._model.predictions([text]):
                tokens = zip(*part.values(), strict=True)
                yield [
                    {"row": i} | dict(zip(part, map(finite_or_none, token), strict=True)) for token in tokens
                ]

    def _generate(self, body: Prompt) -> Iterator[str]:
        """Check the prompt's length, and then yield its continuation in fragments."""
        _count_tokens(self._model, body.prompt, "prompt", MAX_TOKENS)
        yield from self._model.continuation(**body.model_dump(exclude={"stream"}))


def _is_long(body: RowsBody | Prompt) -> bool:
    return len(body.prompt if isinstance(body, Prompt) else str(body.rows)) > QUICK_CHARACTERS


def _run_one_turn(steps: Iterator[Any]) -> list[Any]:
    """Return the items that `steps` yields in `TURN_SECONDS`, followed by `_END` if it finishes."""
    outputs, deadline = [], time.monotonic() + TURN_SECONDS
    for step in steps:
        outputs.append(step)
        if time.monotonic() > deadline:
            return outputs
    return [*outputs, _END]


def _count_tokens(model: TrainedLanguage, text: str, field: str, tokens_left: int) -> int:
    """Return the number of tokens in `text`, and reject invalid Unicode or more than `tokens_left`."""
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise RequestError(field, "it holds half of a surrogate pair. Send valid Unicode.") from None
    if size > 100 * tokens_left or (count := len(model.tokenizer.encode(text))) > tokens_left:
        raise RequestError(
            field, f"with it the request has more than {MAX_TOKENS:,} tokens. Send less at a time.", 413
        )
    return count
