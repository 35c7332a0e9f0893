"""A fit is an ordinary run in a temporary folder, of which only the model is kept, in memory."""

import dataclasses
import numbers
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_non_negative

from paceline.api_messages import addressing_programs
from paceline.config import loading
from paceline.config.user_config import Stated, Values, merged
from paceline.data import cache
from paceline.data.cells.matching import KnownLabels
from paceline.errors import PacelineError, suggest
from paceline.families import load
from paceline.sklearn.features import Features, checked, is_texts
from paceline.workflows.train import see_through, undertaken

_KEYS = {
    "preset": ("preset",),
    "budget": ("budget",),
    "epochs": ("train", "epochs"),
    "folds": ("data", "folds"),
    "members": ("blend", "members"),
    "pretrained": ("pretrained",),
}


class _Refused(PacelineError, ValueError):
    """scikit-learn's users and tools expect a `ValueError`."""


class _Estimator(BaseEstimator):
    def __init__(
        self,
        *,
        preset: str | None = None,
        budget: str | None = None,
        epochs: float | None = None,
        folds: int | None = None,
        members: list[str] | None = None,
        pretrained: bool = False,
        overrides: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.preset, self.budget, self.epochs, self.folds = preset, budget, epochs, folds
        self.members, self.pretrained, self.overrides = members, pretrained, overrides
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _checked_target(self, y: Any, dtype: type | None) -> np.ndarray:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        is_multi_output = y.ndim == 2 and y.shape[1] > 1 and self.__sklearn_tags__().target_tags.multi_output
        return y if is_multi_output else column_or_1d(y, warn=True)

    def _fit(self, X: Any, columns: pa.Table, labels: np.ndarray, kind: str, sample_weight: Any) -> Self:
        check_consistent_length(np.empty(len(columns)), labels)
        if len(labels) < 2:
            raise ValueError("X has 1 sample, and nothing can be learnt from one. Give more.")
        features = Features.fit(columns, is_texts(X))
        table = features.table(columns)
        stems = ["y"] if labels.ndim == 1 else [f"y{i}" for i in range(labels.shape[1])]
        targets = {stem: _unused(stem, table) for stem in stems}
        for name, values in zip(targets.values(), labels.reshape(len(labels), -1).T, strict=True):
            table = table.append_column(name, pa.array(values))
        data: Values = {"train": table}
        if sample_weight is not None:
            weights, name = _checked_weights(sample_weight, len(labels)), _unused("sample_weight", table)
            # A row without weight would still shape the scales, the vocabulary and the folds.
            data = {"train": table.append_column(name, pa.array(weights)).filter(weights > 0), "weight": name}
            if kind != "number" and len(np.unique(labels[weights > 0])) < 2:
                raise ValueError("Only one class has rows with a sample_weight above zero. Give two or more.")
        config = {"data": data, "inputs": features.inputs, "log": {"tensorboard": False}}
        try:
            self.model_ = self._trained(config, targets, kind)
        except PacelineError as error:
            raise _Refused(str(error)) from None
        self._features, self._targets = features, list(targets.values())
        return self

    @addressing_programs()
    def _trained(self, config: Values, targets: dict[str, str], kind: str) -> Any:
        state = self.random_state
        seed = state if isinstance(state, numbers.Integral) else check_random_state(state).randint(2**31)
        given = [(key, getattr(self, name), name) for name, key in _KEYS.items()]
        flags = [(key, _plain(value), name) for key, value, name in given if value not in (None, False)]
        overrides = {name: _plain(value) for name, value in (self.overrides or {}).items()}
        stated = loading.load(config, [*flags, (("train", "seed"), int(seed), "random_state")], overrides)
        self._state_heads(stated, targets, kind)
        with tempfile.TemporaryDirectory(prefix="paceline-") as folder, cache.kept_in(Path(folder, "cache")):
            run = str(Path(folder, "run"))
            see_through(dataclasses.replace(undertaken(stated, run, False), has_report=False))
            machine = {"machine": stated.get("machine")} if stated.get("machine") else {}
            return load(run, overrides=machine, trust_code=True)

    def _state_heads(self, stated: Stated, targets: dict[str, str], kind: str) -> None:
        """Give each target the user's settings under `heads.y`, and those under its name, such as `y0`.

        `targets` has the column for each of those names, which differs if `X` has a column of that name.
        """
        given = stated.get("heads") or {}
        for name in given.keys() - {"y", *targets}:
            place = stated.place(("heads", name))
            raise PacelineError(f'{place}: there is no target "{name}". {suggest(name, {"y", *targets})}')
        stated.values["heads"] = {
            column: {"type": kind} | merged(given.get("y") or {}, given.get(name) or {})
            for name, column in targets.items()
        }

    def _rows(self, X: Any) -> pa.Table:
        check_is_fitted(self, "model_")
        return self._features.table(checked(self, X, reset=False, had_texts=self._features.is_text))

    def _predictions(self, X: Any) -> np.ndarray:
        """Return the model's decisions, as an array of [rows, targets]."""
        rows = self._rows(X)
        predicted = self.model_.predict(rows, as_frame=True)
        columns = [predicted[f"{target}_predicted"].to_pylist() for target in self._targets]
        return self._whole(np.array(columns, np.float64).T)

    def _whole(self, values: np.ndarray) -> np.ndarray:
        if (unusable := np.flatnonzero(np.isnan(values.reshape(len(values), -1)).any(1))).size:
            raise _Refused(f"X: row {unusable[0]} cannot be read as the training rows were. Mend it.")
        return values


class PacelineClassifier(ClassifierMixin, _Estimator):
    """Predicts a class from an array, a frame or a list of strings.

    `preset`, `budget`, `folds` and `pretrained` are as for `paceline.train`; `epochs` is `train.epochs`, and
    `members` is `blend.members`. None leaves the choice to the data. `overrides` sets any other key, and
    calls the target "y", as in `{"heads.y.class_weights": {"spam": 5}}`. After `fit`, `model_` is the
    `paceline.RowModel`, whose labels are positions in `classes_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        columns, y = checked(self, X, reset=True), self._checked_target(y, None)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, so there is nothing to learn. Give two or more.")
        return self._fit(X, columns, labels, "category", sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        (target,), probabilities = self._targets, np.zeros((len(rows), len(self.classes_)))
        probabilities[:, self.model_.classes[target]] = self.model_.probabilities(rows)[target]
        return self._whole(probabilities)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row, or the one that `heads.y.threshold` decides on."""
        positions = self._predictions(X)[:, 0].astype(int)
        return self.classes_[positions]

    def _state_heads(self, stated: Stated, targets: dict[str, str], kind: str) -> None:
        """Replace the labels in the settings by their positions in `classes_`, which the model learns."""
        super()._state_heads(stated, targets, kind)
        head, names = stated.get("heads", targets["y"]), [str(label) for label in self.classes_]
        known = KnownLabels(names, merge=True)

        def position(key: str, label: Any) -> str:
            text = str(label)
            if (found := names.index(text) if text in names else known.find(text)) is None:
                place = stated.place(("heads", "y", key))
                raise PacelineError(f'{place}: y has no label "{text}". {suggest(text, names)}')
            return str(found)

        if isinstance(weights := head.get("class_weights"), dict):
            head["class_weights"] = {position("class_weights", label): weights[label] for label in weights}
        if head.get("positive") is not None:
            head["positive"] = position("positive", head["positive"])


class PacelineRegressor(RegressorMixin, _Estimator):
    """Predicts one number or several from an array, a frame or a list of strings.

    Its parameters are the classifier's. In `overrides`, `heads.y` is every target, and `heads.y0` is the
    first of several.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        columns = checked(self, X, reset=True)
        return self._fit(X, columns, self._checked_target(y, np.float64), "number", sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Return a number for each row, or an array of [rows, targets] if there are several targets."""
        values = self._predictions(X)
        return values if len(self._targets) > 1 else values[:, 0]


def _checked_weights(given: Any, rows: int) -> np.ndarray:
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, and X has {rows:,} rows. Give one a row.")
    check_non_negative(weights, "sample_weight")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least two must be above it.")
    return weights


def _unused(name: str, table: pa.Table) -> str:
    while name in map(str.lower, table.column_names):
        name += "_"
    return name


def _plain(value: Any) -> Any:
    """A grid of parameters, or a dict of class weights, often holds NumPy's numbers."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
