"""A dataset made ready for one config and one split: its fitted codecs and its cached arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from paceline import notices, seeds
from paceline.config.schema import Config
from paceline.data.cache import Arrays
from paceline.errors import PacelineError
from paceline.rows.columns.imputation import Imputer
from paceline.rows.columns.input_base import Input
from paceline.rows.columns.preprocessor import WEIGHTS, Preprocessor
from paceline.rows.columns.registry import HEADS, INPUTS
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.encoded import EncodedTable, encode_table
from paceline.rows.data.folds import FoldScheme
from paceline.rows.data.independence import Units, table_units, with_exact_copies_only
from paceline.rows.data.sampling import fit_row_weights, sample_columns
from paceline.rows.data.seen_rows import Overlap
from paceline.rows.data.splits import (
    assign_folds,
    assign_legacy_folds,
    hold_out_fraction,
    member_fold_scheme,
    network_fold_scheme,
)
from paceline.rows.data.warm_start import seen_by_source, with_earlier_classes
from paceline.rows.scoring.evaluator import Evaluator
from paceline.rows.scoring.postprocess import Calibration, Postprocessor
from paceline.run.saved import Files, SavedModel, model_settings


@dataclass(frozen=True)
class Split:
    """The rows of one split, as indices into a table."""

    table: str
    """The split whose file holds the rows."""
    rows: np.ndarray


@dataclass(frozen=True)
class PreparedRows:
    """A dataset that is ready for training: split, with a fitted preprocessor and encoded arrays."""

    dataset: RowDataset
    config: Config
    preprocessor: Preprocessor
    files: Files
    """The preprocessor and the imputer, as they are stored."""
    encoded: dict[str, EncodedTable]
    """Each table's encoded arrays."""
    splits: dict[str, Split]
    """The keys are "train", and some of "valid", "test" and "train_sample"."""
    train_fold_ids: np.ndarray | None
    """The fold id of each row of the training file, or None if they are all in the first fold."""
    units: dict[str, Units]
    """Each table's groups, duplicate clusters and times."""
    overlaps: dict[str, Overlap] = field(default_factory=dict)
    """The rows of the validation and test files that the model trains on."""
    validates_repeats: bool = False
    """Whether a row with copies is validated by a fit that trained on those. No reported score may be."""

    @property
    def folding(self) -> FoldScheme:
        """The network's cross-validation scheme."""
        scheme = network_fold_scheme(self.config)
        return scheme.for_repeats() if self.validates_repeats else scheme

    @property
    def member_folding(self) -> FoldScheme:
        """The cross-validation scheme of the members other than the network."""
        return self.folding if self.validates_repeats else member_fold_scheme(self.config)

    def for_tuning(self) -> "PreparedRows":
        """Return the data as early stopping and ensemble weights see it, which `data.repeats` changes."""
        return replace(self, validates_repeats=True) if self.config.data.repeats else self

    @cached_property
    def imputer(self) -> Imputer:
        return Imputer.from_files(self.preprocessor, self.files)

    @property
    def has_hold_out(self) -> bool:
        """Whether `data.valid` is set."""
        return bool(self.config.data.valid)

    def unfitted_model(self) -> SavedModel:
        """Return the model's settings and preprocessor, without any member."""
        return SavedModel("rows", model_settings(self.config), self.files | self.folding.to_files())

    def is_cross_validated(self, split: str) -> bool:
        return split == "valid" and self.config.data.is_cross_validated

    def trained_rows(self) -> np.ndarray:
        """Return the rows of the training file that any fit of the network trains on."""
        rows = self.splits["train"].rows
        return np.union1d(rows, self.splits["valid"].rows) if self.folding.train_mask[:, -1].any() else rows

    def parts(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Return the fold id of some rows of a split. Rows of another file count as the hold-out."""
        if self.splits[split].table != "train":
            return np.full(len(rows), self.folding.hold_out, np.uint8)
        return np.zeros(len(rows), np.uint8) if self.train_fold_ids is None else self.train_fold_ids[rows]

    def arrays(self, split: str) -> Arrays:
        """Return the encoded arrays of the whole table that holds a split."""
        return self.encoded[self.splits[split].table].arrays


def prepare(dataset: RowDataset, config: Config, files: Files | None) -> PreparedRows:
    """Split the data, fit the preprocessor and the imputer, and encode every table.

    If a stored model's `files` are given, they are loaded and nothing is fitted again.
    """
    units = {name: table_units(dataset, config, name) for name in dataset.tables}
    if files and not Preprocessor.from_files(files).group_and_time:
        units["train"] = with_exact_copies_only(units["train"], dataset, config)
        fold_ids = assign_legacy_folds(dataset, config, units["train"])
    else:
        fold_ids = assign_folds(dataset, config, units["train"], _train_only_mask(dataset))
    folding = network_fold_scheme(config)
    held_out = fold_ids == folding.hold_out if hold_out_fraction(config) and fold_ids is not None else None
    never_trained = None if fold_ids is None else ~np.asarray(folding.train_mask.any(0))[fold_ids]
    preprocessor = (
        Preprocessor.from_files(files) if files else _fit_preprocessor(dataset, config, never_trained)
    )
    check_heads(config, preprocessor)
    encoded: dict[str, EncodedTable] = {}
    splits: dict[str, Split] = {}
    for name, table in dataset.tables.items():
        hashes, max_bad_rows = dataset.file_hashes(config, name), dataset.max_bad_rows(name)
        encoded[name] = encode_table(table, preprocessor, config.data, hashes, max_bad_rows)
        usable = encoded[name].usable
        if name == "train" and held_out is not None:
            assert never_trained is not None
            splits[name] = Split(name, _mask_to_indices(usable & ~held_out & ~never_trained))
            splits["valid"] = Split(name, _mask_to_indices(usable & held_out))
        else:
            splits[name] = Split(name, _mask_to_indices(usable))
    for name, split in splits.items():
        if not len(split.rows):
            raise PacelineError(
                f"{dataset.tables[split.table].name}: no row is left for data.{name}. "
                "Give more rows, or set data.valid=0."
            )
    sizes = ", ".join(f"{len(split.rows):,} {name}" for name, split in splits.items())
    notices.inform(f"Rows: {sizes}.")
    train = splits["train"]
    if fold_ids is not None and "valid" not in splits:
        is_scored = np.asarray(folding.valid_mask.any(0))[fold_ids[train.rows]]
        splits["valid"] = train if is_scored.all() else replace(train, rows=train.rows[is_scored])
    for name, split in splits.items():
        weights = encoded[split.table].arrays.get(WEIGHTS) if name != "train" else None
        if weights is not None and not np.asarray(weights)[split.rows].any():
            notices.warn(
                f'{dataset.tables[split.table].name}: column "{config.data.weight}" is 0 in every row for '
                f"data.{name}, so there are no scores. Give some of those rows a weight."
            )
    if count := min(config.evaluate.train_sample, len(train.rows)):
        sampled = seeds.generator(config.train.seed, "train sample").choice(train.rows, count, replace=False)
        splits["train_sample"] = replace(train, rows=np.sort(sampled))
    stored = files or preprocessor.to_files()
    prepared = PreparedRows(dataset, config, preprocessor, stored, encoded, splits, fold_ids, units)
    if files:
        return prepared
    imputer = Imputer.fit(preprocessor, prepared.arrays("train"), prepared.trained_rows(), config.train.seed)
    return replace(prepared, files=prepared.files | imputer.to_files())


def _train_only_mask(dataset: RowDataset) -> np.ndarray | None:
    """Return a mask of the rows that a warm start's source has seen, or None if unknown or all are.

    A new run that has too few other rows is refused, so only one from before 0.3.0 may need them all.
    """
    is_seen = seen_by_source(dataset)
    return None if is_seen is None or is_seen.all() else is_seen


def _fit_preprocessor(dataset: RowDataset, config: Config, held_out: np.ndarray | None) -> Preprocessor:
    """Fit the preprocessor on a sample of the training rows that are not held out."""
    column_sample = sample_columns(dataset, config, held_out)
    inherited = _inherited_codecs(config, dataset.start) if dataset.start else {}
    inputs = {
        name: inherited.get(name) or INPUTS[settings.type].fit(settings, column_sample(name))
        for name, settings in config.inputs.items()
    }
    heads = {
        name: HEADS[settings.type].fit(settings, replace(column_sample(name), inputs=inputs))
        for name, settings in config.heads.items()
    }
    if weights := fit_row_weights(config, column_sample):
        by_row = weights.relative(column_sample(weights.column).cells)
        heads = {
            name: head.with_sample_weights(column_sample(name).cells, by_row) for name, head in heads.items()
        }
    preprocessor = Preprocessor(inputs, heads, weights, dataset.group_and_time)
    return with_earlier_classes(preprocessor, config.start_from, dataset.start)


def _inherited_codecs(config: Config, source: SavedModel) -> dict[str, list[Input]]:
    """Return the source's codecs for the inputs that are read the same way, since its weights need them."""
    preprocessor, source_inputs = Preprocessor.from_files(source.files), source.config().inputs

    def reading(settings: Any) -> tuple[Any, ...]:
        encoder = getattr(settings, "encoder", None)
        image_keys = ("height_and_width", "channels", "resize", "raw_shape")
        image = [getattr(settings, key, None) for key in image_keys]
        model = [getattr(encoder, key, None) for key in ("name", "prompt", "pair", "blended")]
        return settings.type, getattr(encoder, "type", None), *model, *image

    return {
        name: preprocessor.inputs[name]
        for name, settings in config.inputs.items()
        if name in source_inputs and reading(source_inputs[name]) == reading(settings)
    }


def _mask_to_indices(mask: np.ndarray) -> np.ndarray:
    """Return the indices of a mask's true entries, as int32 where they fit."""
    return np.arange(len(mask), dtype=np.int32 if len(mask) < 1 << 31 else np.int64)[mask]


def check_heads(config: Config, preprocessor: Preprocessor) -> None:
    """Raise an error if a head's settings do not suit its labels, or `evaluate` names an unknown metric."""
    is_validated = bool(config.data.valid or config.data.folds)
    for name, head in preprocessor.heads.items():
        head.check(name, config.heads[name], is_validated)
    names = [*Evaluator(Postprocessor(preprocessor, config.heads, Calibration())).metrics()]
    if is_validated:
        config.evaluate.require_among([*names, "all_right"] if len(preprocessor.heads) > 1 else names)
