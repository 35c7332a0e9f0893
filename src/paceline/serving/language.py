"""A language model as a service."""

from paceline.language.model import LanguageModel
from paceline.language.trained import TrainedLanguage
from paceline.serving.bodies import MAX_TOKENS, Body, Prompt, Refusal, Rows
from paceline.serving.service import Answer, Json, finite, object_of


class LanguageService:
    batch_rows = 1

    def __init__(self, model: TrainedLanguage) -> None:
        self.routes: dict[str, type[Body]] = {"predict": Rows, "generate": Prompt}
        self._model, self._face = model, LanguageModel(model)

    def answer(self, bodies: list[Rows | Prompt]) -> list[Answer]:
        (body,) = bodies
        return [self._generated(body) if isinstance(body, Prompt) else self._scored(body)]

    def schemas(self) -> tuple[Json, Json]:
        token = {
            "row": {"type": "integer", "description": "The row that this token is from, counted from 0."},
            "token": {"type": "string"},
            "predicted": {"type": "string"},
            "log_probability": {"type": ["number", "null"]},
        }
        return object_of({"text": {"type": "string"}}), object_of(token)

    def form(self) -> Json:
        return {"inputs": {}, "heads": []}

    def _scored(self, body: Rows) -> Json:
        texts, room = [], MAX_TOKENS
        for i, row in enumerate(body.rows):
            if not isinstance(text := row.get("text"), str):
                raise Refusal(f"rows[{i}].text", "a language model reads this field, as a string. Send one.")
            room -= _count_tokens(self._model, text, f"rows[{i}].text", room)
            texts.append(text)
        tokens = (
            {"row": i} | own for i, text in enumerate(texts) if text for own in self._face.predict(text)
        )
        return {"predictions": [{name: finite(value) for name, value in token.items()} for token in tokens]}

    def _generated(self, body: Prompt) -> Json:
        _count_tokens(self._model, body.prompt, "prompt", MAX_TOKENS)
        return {"prompt": body.prompt, "text": self._face.generate(**body.model_dump())}


def _count_tokens(model: TrainedLanguage, text: str, field: str, room: int) -> int:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise Refusal(field, "it holds half of a surrogate pair. Send valid Unicode.") from None
    if size > 100 * room or (count := len(model.tokenizer.encode(text))) > room:
        raise Refusal(
            field, f"with it the request has more than {MAX_TOKENS:,} tokens. Send less at a time.", 413
        )
    return count
