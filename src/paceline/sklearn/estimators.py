"""The scikit-learn estimators. Fitting trains a run in a temporary folder, and keeps its model in memory."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_non_negative

from paceline import storage
from paceline.api_messages import python_messages
from paceline.children import reusing_children
from paceline.config import loading
from paceline.config.user_config import UserConfig, Values, deep_merge
from paceline.data import cache
from paceline.data.cells.matching import KnownLabels
from paceline.errors import PacelineError, suggest
from paceline.families import load
from paceline.sklearn.features import InputSchema, is_texts, validate_to_table
from paceline.workflows.train import open_request, train

_CONFIG_KEYS = {
    "preset": ("preset",),
    "budget": ("budget",),
    "epochs": ("train", "epochs"),
    "folds": ("data", "folds"),
    "members": ("blend", "members"),
    "pretrained": ("pretrained",),
}


_TINY_ROWS, _TINY_MAX_CLASSES, _TINY_MEMBERS = range(50, 1001), 8, ["linear", "ridge", "trees"]
"""On so few rows of numbers, a `fast` classifier leaves out the network, which would take most of the time.
A regressor keeps it, since it is much the best on smooth targets."""


class _InputError(PacelineError, ValueError):
    """A `PacelineError` that is also a `ValueError`, which scikit-learn's users and tools expect."""


class _Estimator(BaseEstimator):
    """The parameters and the training logic that the classifier and the regressor share."""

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

    def _validate_target(self, y: Any, dtype: type | None) -> np.ndarray:
        """Validate `y`, and return it as a 1-D array, or as 2-D if there are several supported targets."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        is_multi_output = y.ndim == 2 and y.shape[1] > 1 and self.__sklearn_tags__().target_tags.multi_output
        return y if is_multi_output else column_or_1d(y, warn=True)

    def _fit(self, X: Any, columns: pa.Table, labels: np.ndarray, kind: str, sample_weight: Any) -> Self:
        """Join the features, labels and weights into one table, and train `model_` on it.

        `columns` is `X` as a table, and `kind` is the targets' type, "category" or "number".
        """
        check_consistent_length(np.empty(len(columns)), labels)
        if len(labels) < 2:
            raise ValueError("X has 1 sample, and nothing can be learnt from one. Give more.")
        features = InputSchema.fit(columns, is_texts(X))
        table = features.table(columns)
        target_names = ["y"] if labels.ndim == 1 else [f"y{i}" for i in range(labels.shape[1])]
        targets = {target_name: _make_unique_name(target_name, table) for target_name in target_names}
        for name, values in zip(targets.values(), labels.reshape(len(labels), -1).T, strict=True):
            table = table.append_column(name, pa.array(values))
        data: Values = {"train": table}
        if sample_weight is not None:
            weights = _validate_weights(sample_weight, len(labels))
            name = _make_unique_name("sample_weight", table)
            # A row without weight would still affect the scalers, the vocabulary and the folds.
            data = {"train": table.append_column(name, pa.array(weights)).filter(weights > 0), "weight": name}
            if kind != "number" and len(np.unique(labels[weights > 0])) < 2:
                raise ValueError("Only one class has rows with a sample_weight above zero. Give two or more.")
        config = {"data": data, "inputs": features.inputs, "log": {"tensorboard": False}}
        if self._suits_tiny_members(len(data["train"]), features):
            config["blend"] = {"members": _TINY_MEMBERS}
        try:
            self.model_ = self._train_model(config, targets, kind)
        except PacelineError as error:
            raise _InputError(str(error)) from None
        self._features, self._targets = features, list(targets.values())
        return self

    def _suits_tiny_members(self, rows: int, features: InputSchema) -> bool:
        """Return whether this is a `fast` fit of a tiny table of numbers, with no word on the network."""
        is_plain = self.members is None and not any(
            (self.epochs, self.budget, self.overrides, self.pretrained)
        )
        is_numeric = all(settings == {"type": "number"} for settings in features.inputs.values())
        is_tiny = rows in _TINY_ROWS and 0 < len(getattr(self, "classes_", ())) <= _TINY_MAX_CLASSES
        return self.preset == "fast" and is_plain and is_numeric and is_tiny

    @python_messages()
    def _train_model(self, config: Values, targets: dict[str, str], kind: str) -> Any:
        """Train a run in a temporary folder with the estimator's parameters, and return its model."""
        state = self.random_state
        seed = state if isinstance(state, numbers.Integral) else check_random_state(state).randint(2**31)
        parameters = [(key, getattr(self, name), name) for name, key in _CONFIG_KEYS.items()]
        flags = [
            (key, _to_builtin(value), name) for key, value, name in parameters if value not in (None, False)
        ]
        overrides = {name: _to_builtin(value) for name, value in (self.overrides or {}).items()}
        user_config = loading.load(
            config, [*flags, (("train", "seed"), int(seed), "random_state")], overrides
        )
        self._configure_heads(user_config, targets, kind)
        with storage.scratch_folder() as folder, cache.use_cache_folder(folder / "cache"), reusing_children():
            run = str(folder / "run")
            train(dataclasses.replace(open_request(user_config, run, False), has_report=False))
            machine = {"machine": user_config.get("machine")} if user_config.get("machine") else {}
            return load(run, overrides=machine, trust_code=True)

    def _configure_heads(self, user_config: UserConfig, targets: dict[str, str], kind: str) -> None:
        """Give each target the user's settings under `heads.y`, and those under its name, such as `y0`.

        `targets` has the column for each of those names, which differs if `X` has a column of that name.
        """
        user_heads = user_config.get("heads") or {}
        for name in user_heads.keys() - {"y", *targets}:
            place = user_config.place(("heads", name))
            raise PacelineError(f'{place}: there is no target "{name}". {suggest(name, {"y", *targets})}')
        user_config.values["heads"] = {
            column: {"type": kind} | deep_merge(user_heads.get("y") or {}, user_heads.get(name) or {})
            for name, column in targets.items()
        }

    def _to_model_table(self, X: Any) -> pa.Table:
        """Validate `X` against the training data, and return it as the table that the model reads."""
        check_is_fitted(self, "model_")
        return self._features.table(validate_to_table(self, X, reset=False, had_texts=self._features.is_text))

    def _predict_targets(self, X: Any) -> np.ndarray:
        """Return the model's predictions, as an array of [rows, targets]."""
        rows = self._to_model_table(X)
        predicted = self.model_.predict(rows, as_frame=True)
        columns = [predicted[f"{target}_predicted"].to_pylist() for target in self._targets]
        return self._require_no_nan(np.array(columns, np.float64).T)

    def _require_no_nan(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, or raise if a row has NaN, which means that the model could not read it."""
        if (unusable := np.flatnonzero(np.isnan(values.reshape(len(values), -1)).any(1))).size:
            raise _InputError(f"X: row {unusable[0]} cannot be read as the training rows were. Fix it.")
        return values


class PacelineClassifier(ClassifierMixin, _Estimator):
    """A scikit-learn classifier for an array, a frame or a list of strings.

    Args:
        preset: "fast", "balanced" or "best".
        budget: A time limit, such as "5m".
        epochs: The network's epochs. None leaves this, like the others, to be chosen from the data.
        folds: The number of cross-validation folds inside `fit`.
        members: The models in the ensemble, such as `["trees", "linear"]`.
        pretrained: Start from a pretrained encoder.
        overrides: Any other key. The target is called "y", as in `{"heads.y.class_weights": {"spam": 5}}`.
        random_state: The seed.

    Attributes:
        classes_: The labels, in the order of `predict_proba`.
        model_: The fitted `paceline.RowModel`, whose labels are positions in `classes_`.

    Example:
        >>> from paceline.sklearn import PacelineClassifier
        >>>
        >>> PacelineClassifier(preset="fast").fit(frame[["plan", "size"]], frame["team"]).classes_
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the features `X` and the labels `y`, with an optional `sample_weight` for each row."""
        columns, y = validate_to_table(self, X, reset=True), self._validate_target(y, None)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, so there is nothing to learn. Give two or more.")
        return self._fit(X, columns, labels, "category", sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities for `X`, as an array of [rows, classes] in the order of `classes_`."""
        rows = self._to_model_table(X)
        (target,), probabilities = self._targets, np.zeros((len(rows), len(self.classes_)))
        probabilities[:, self.model_.classes[target]] = self.model_.probabilities(rows)[target]
        return self._require_no_nan(probabilities)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class for each row of `X`, or the one that `heads.y.threshold` gives."""
        positions = self._predict_targets(X)[:, 0].astype(int)
        return self.classes_[positions]

    def _configure_heads(self, user_config: UserConfig, targets: dict[str, str], kind: str) -> None:
        """Replace the labels in the settings by their positions in `classes_`, which the model learns."""
        super()._configure_heads(user_config, targets, kind)
        head, names = user_config.get("heads", targets["y"]), [str(label) for label in self.classes_]
        known = KnownLabels(names, merge=True)

        def find_class_index(key: str, label: Any) -> str:
            text = str(label)
            if (found := names.index(text) if text in names else known.find(text)) is None:
                place = user_config.place(("heads", "y", key))
                raise PacelineError(f'{place}: y has no label "{text}". {suggest(text, names)}')
            return str(found)

        if isinstance(weights := head.get("class_weights"), dict):
            head["class_weights"] = {
                find_class_index("class_weights", label): weights[label] for label in weights
            }
        if head.get("positive") is not None:
            head["positive"] = find_class_index("positive", head["positive"])


class PacelineRegressor(RegressorMixin, _Estimator):
    """A scikit-learn regressor for one target or several. Its parameters are those of the classifier.

    In `overrides`, `heads.y` is every target, and `heads.y0` is the first of several.

    Example:
        from paceline.sklearn import PacelineRegressor

        PacelineRegressor(preset="fast").fit(frame[["plan", "size"]], frame["hours"])
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to the features `X` and the numbers `y`, with an optional `sample_weight` for each row."""
        columns = validate_to_table(self, X, reset=True)
        return self._fit(X, columns, self._validate_target(y, np.float64), "number", sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Return a number for each row of `X`, or an array of [rows, targets] for several targets."""
        values = self._predict_targets(X)
        return values if len(self._targets) > 1 else values[:, 0]


def _validate_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Validate `sample_weight`, and return it as an array with one non-negative weight per row."""
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, and X has {rows:,} rows. Give one a row.")
    check_non_negative(weights, "sample_weight")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least two must be above it.")
    return weights


def _make_unique_name(name: str, table: pa.Table) -> str:
    """Return `name`, with underscores appended until no column of `table` has it, ignoring case."""
    while name in map(str.lower, table.column_names):
        name += "_"
    return name


def _to_builtin(value: Any) -> Any:
    """Convert NumPy values to Python's, since parameter grids and class weights often hold them."""
    if isinstance(value, Mapping):
        return {key: _to_builtin(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
