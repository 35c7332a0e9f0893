"""Text as an input: which encoder reads it, with which codecs, and how it trains."""

from paceline.config import encoders as settings
from paceline.config.inputs import DocumentInput, TextInput
from paceline.config.schema import Config
from paceline.config.user_config import Stated, Values, merged
from paceline.data.hub import card_of
from paceline.rows.columns.base import Input, InputKind, Observed
from paceline.rows.columns.inputs import pretrained_defaults
from paceline.rows.columns.inputs.compared_with import check_compared, compared
from paceline.rows.columns.inputs.ngrams import Bag
from paceline.rows.columns.inputs.pretrained import Architecture, Subwords
from paceline.rows.columns.inputs.sentences import Sentences
from paceline.rows.columns.inputs.text_overlap import Overlaps
from paceline.rows.columns.inputs.words import Words
from paceline.rows.columns.summary import Shape

AUDITION_SHARE = 1 / 3
MANY_CLASSES = 20


def _fit(own: TextInput | DocumentInput, seen: Observed) -> list[Input]:
    others = getattr(own, "compared_with", [])
    return [*_for_encoder(own, seen), *([Overlaps({}, [], others).scaled_to(seen.cells)] if others else [])]


def _for_encoder(own: TextInput | DocumentInput, seen: Observed) -> list[Input]:
    cells, lowercase = seen.cells, own.lowercase
    match encoder := own.encoder:
        case settings.Ngrams():
            return [Bag.fit(cells, encoder, lowercase)]
        case settings.Lstm():
            return [Words.fit(cells, encoder, lowercase)]
        case settings.Hybrid():
            return [Bag.fit(cells, encoder.ngrams, lowercase), Words.fit(cells, encoder.lstm, lowercase)]
        case settings.Hierarchical():
            return [Sentences.fit_documents(cells, encoder, lowercase)]
        case settings.PretrainedText():
            card, common = card_of(encoder.name, encoder.revision), settings.Ngrams(min_rows=2)
            ngrams = [Bag.fit(cells, common, lowercase)] if encoder.blended else []
            return [Subwords.of(card, encoder), Architecture.of(card), *ngrams]
        case settings.Custom():
            return [Words.fit(cells, settings.Lstm(min_count=2), lowercase)]


def _defaults(shape: Shape, names: list[str]) -> Values:
    encoders = {name: _encoder(shape, name) for name in names}
    values: Values = {"inputs": {name: {"encoder": encoder} for name, encoder in encoders.items()}}
    values = merged(values, compared(shape.of_type("text"), most=3))
    if shape.is_table:
        return values
    kinds = {shape.stated_encoder(name).get("type", encoder["type"]) for name, encoder in encoders.items()}
    stated = {name: encoders[name] | shape.stated_encoder(name) for name in names}
    if pretrained := {name: own for name, own in stated.items() if own["type"] == "pretrained"}:
        training = pretrained_defaults.training(shape, pretrained)
    elif "text" in shape.heads.values():
        training = _training(shape.length(shape.pick(3, 6, 10), 32, shape.pick(150, 250, 400), 10_000), 0.2)
    elif "hierarchical" in kinds:
        training = _training(shape.length(shape.pick(3, 6, 10), 16, 200, 5_000), 0.3)
    elif kinds == {"ngrams"}:
        long = all(map(shape.is_long, names))
        steps = shape.pick(120, 500, 800) if long else shape.pick(120, 250, 400)
        epochs = shape.pick(3.0, 6, 10)
        if shape.is_blend:  # the linear model reads the same n-grams to the end
            epochs, steps = shape.pick(1.5, 3, 6), shape.pick(60, 150, 300)
        training = _training(shape.length(epochs, 64, steps, 20_000), 0.0)
        if long:  # so many n-grams fit any labels within an epoch, and then learn no more
            classes = [name for name, kind in shape.heads.items() if kind == "category"]
            training["heads"] = {name: {"smoothing": 0.1} for name in classes}
    else:
        training = _training(
            shape.length(
                shape.pick(3, 6, 12), 64, shape.pick(200, 400 if shape.is_blend else 600, 1000), 20_000
            ),
            0.2,
        )
        if shape.members == ("network", "linear") and not shape.stated.get("budget"):
            training = merged(training, _audition(shape, training["train"]))
    if shape.tabular:
        training["trunk"] = {"hidden": [256], "members": 2, "dropout": 0.1}
    return merged(values, training)


def _training(length: Values, dropout: float) -> Values:
    optimizer = {"type": "muon", "lr": 0.02, "adamw_lr": 3e-3, "weight_decay": 0.02}
    return {
        "trunk": {"dropout": dropout},
        "train": length | {"optimizer": optimizer, "schedule": {"type": "linear", "warmup": 10}},
    }


def _audition(shape: Shape, length: Values) -> Values:
    """An LSTM is the slow member, and often adds little. It gets a short schedule to show its worth."""
    if shape.stated.get("train", "epochs") or shape.stated.get("train", "steps"):
        return {}
    steps = round(AUDITION_SHARE * length["epochs"] * shape.rows / length["batch_size"])
    return {"train": {"restarts": [steps]}, "blend": {"audition": True}}


def _encoder(shape: Shape, name: str) -> Values:
    long = shape.is_long(name)
    plain = long or shape.preset == "fast" or len(shape.inputs) > 3 or set(shape.heads.values()) == {"text"}
    if shape.is_blend and shape.preset != "best":  # an LSTM for each of several texts or folds is too slow
        plain = (
            plain
            or shape.is_table
            or len(shape.inputs) - len(shape.tabular) > 1
            or (shape.folds > 1 and shape.suits_folds)
        )
    plain = plain or bool(shape.reader_of_pair(name))
    kind = shape.stated_encoder(name).get("type") or ("ngrams" if plain else "hybrid")
    # In a vector narrower than the classes are many, a long text's stray words drown the telling ones.
    widest = 256 if long else shape.pick(64, 128, 256)
    ngrams = {
        "width": max(16, min(widest, 8 * -(-shape.outputs // 4))),
        "min_rows": 2 if long or shape.rows > 20_000 else 1,
        "dropout": 0.7 if long and shape.outputs < MANY_CLASSES else 0.3,
        "rate": 3.0,
    }
    words = {"dropout": 0.2, "word_dropout": 0.1, "sparse": True, "rate": 5.0, "min_count": 2}
    if shape.is_blend and shape.outputs < MANY_CLASSES:
        words |= {"embedding": shape.pick(64, 64, 128), "hidden": shape.pick(48, 48, 96)}
    if kind == "pretrained":
        return pretrained_defaults.text_encoder(shape, name)
    by_kind: dict[str, Values] = {
        "ngrams": ngrams,
        "lstm": words,
        "hybrid": {"ngrams": ngrams, "lstm": words},
        "hierarchical": words | {"hidden": 64, "embedding": 96},
    }
    return {"type": kind, **by_kind.get(kind, {})}


def _check(config: Config, stated: Stated, name: str) -> None:
    check_compared(config, stated, name)
    pretrained_defaults.check_encoder(config, stated, name)


KIND = InputKind(
    (Bag, Words, Sentences, Subwords, Architecture, Overlaps),
    _fit,
    _defaults,
    _check,
    screen=lambda settings, seen: [],
)
