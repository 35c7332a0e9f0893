"""A dataset made ready for one config and one split: its fitted codecs and its cached arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from paceline import notices, seeds
from paceline.config.schema import Config
from paceline.data.cache import Arrays
from paceline.errors import PacelineError
from paceline.rows.columns.base import Input
from paceline.rows.columns.imputation import Imputer
from paceline.rows.columns.preprocessor import WEIGHTS, Layout
from paceline.rows.columns.registry import HEADS, INPUTS
from paceline.rows.data.dataset import RowDataset
from paceline.rows.data.encoded import Encoded, encode_table
from paceline.rows.data.folds import Folding
from paceline.rows.data.independence import Units, table_units, with_exact_copies_only
from paceline.rows.data.sampling import columns_of, observer, row_weights
from paceline.rows.data.seen_rows import Overlap
from paceline.rows.data.splits import (
    assign_parts,
    folding_of,
    held_share,
    member_folding_of,
    parts_of_earlier_formats,
)
from paceline.rows.data.warm_start import learnt_by_source, with_earlier_classes
from paceline.rows.scoring.evaluator import Scoreboard
from paceline.rows.scoring.postprocess import Calibration, Decider
from paceline.run.saved import Files, SavedModel


@dataclass(frozen=True)
class Split:
    table: str
    """The split whose file holds the rows."""
    rows: np.ndarray


@dataclass(frozen=True)
class PreparedRows:
    dataset: RowDataset
    config: Config
    layout: Layout
    files: Files
    """The layout, as it is stored."""
    encoded: dict[str, Encoded]
    """By table."""
    splits: dict[str, Split]
    """Of "train", and some of "valid", "test" and "train_sample"."""
    assigned: np.ndarray | None
    """The part of each row of the training file, unless they are all in the first."""
    units: dict[str, Units]
    """By table."""
    overlaps: dict[str, Overlap] = field(default_factory=dict)
    """The rows of the validation and test files that the model trains on."""

    @property
    def folding(self) -> Folding:
        return folding_of(self.config)

    @property
    def member_folding(self) -> Folding:
        return member_folding_of(self.config)

    @cached_property
    def imputer(self) -> Imputer:
        return Imputer.from_files(self.layout, self.files)

    @property
    def has_hold_out(self) -> bool:
        return bool(self.config.data.valid)

    def is_cross_validated(self, split: str) -> bool:
        return split == "valid" and self.config.data.is_cross_validated

    def learnt_rows(self) -> np.ndarray:
        """Those of the training file that any fit of the network learns from."""
        rows = self.splits["train"].rows
        return np.union1d(rows, self.splits["valid"].rows) if self.folding.learns[:, -1].any() else rows

    def parts(self, split: str, rows: np.ndarray) -> np.ndarray:
        if self.splits[split].table != "train":
            return np.full(len(rows), self.folding.hold_out, np.uint8)
        return np.zeros(len(rows), np.uint8) if self.assigned is None else self.assigned[rows]

    def arrays(self, split: str) -> Arrays:
        return self.encoded[self.splits[split].table].arrays


def prepare(dataset: RowDataset, config: Config, files: Files | None) -> PreparedRows:
    """With `files`, no codec is fitted again."""
    units = {name: table_units(dataset, config, name) for name in dataset.tables}
    if files and not Layout.from_files(files).ties:
        units["train"] = with_exact_copies_only(units["train"], dataset, config)
        assigned = parts_of_earlier_formats(dataset, config, units["train"])
    else:
        assigned = assign_parts(dataset, config, units["train"], _train_only(dataset))
    folding = folding_of(config)
    held = assigned == folding.hold_out if held_share(config) and assigned is not None else None
    unseen = None if assigned is None else ~np.asarray(folding.learns.any(0))[assigned]
    layout = Layout.from_files(files) if files else _fit_layout(dataset, config, unseen)
    for name, head in layout.heads.items():
        head.check(name, config.heads[name], bool(config.data.valid or config.data.folds))
    require_known_metric(config, layout)
    encoded: dict[str, Encoded] = {}
    splits: dict[str, Split] = {}
    for name, table in dataset.tables.items():
        layout.match(table, labels=True)
        may_skip = name != "test" or dataset.stated.get("data", "max_bad_rows")
        encoded[name] = encode_table(
            table,
            layout,
            config.data,
            dataset.file_hashes(config, name),
            config.data.max_bad_rows if may_skip else 0.0,
        )
        usable = encoded[name].usable
        if name == "train" and held is not None:
            assert unseen is not None
            splits[name] = Split(name, _numbers(usable & ~held & ~unseen))
            splits["valid"] = Split(name, _numbers(usable & held))
        else:
            splits[name] = Split(name, _numbers(usable))
    for name, split in splits.items():
        if not len(split.rows):
            raise PacelineError(
                f"{dataset.tables[split.table].name}: no row is left for data.{name}. "
                "Give more rows, or set data.valid=0."
            )
    notices.inform(
        "Rows: " + ", ".join(f"{len(split.rows):,} {name}" for name, split in splits.items()) + "."
    )
    train = splits["train"]
    if assigned is not None and "valid" not in splits:
        is_scored = np.asarray(folding.judges.any(0))[assigned[train.rows]]
        splits["valid"] = train if is_scored.all() else replace(train, rows=train.rows[is_scored])
    for name, split in splits.items():
        weights = encoded[split.table].arrays.get(WEIGHTS) if name != "train" else None
        if weights is not None and not np.asarray(weights)[split.rows].any():
            notices.warn(
                f'{dataset.tables[split.table].name}: column "{config.data.weight}" is 0 in every row for '
                f"data.{name}, so there are no scores. Give some of those rows a weight."
            )
    if count := min(config.evaluate.train_sample, len(train.rows)):
        drawn = seeds.generator(config.train.seed, "train sample").choice(train.rows, count, replace=False)
        splits["train_sample"] = replace(train, rows=np.sort(drawn))
    prepared = PreparedRows(
        dataset, config, layout, files or layout.to_files(), encoded, splits, assigned, units
    )
    if files:
        return prepared
    imputer = Imputer.fit(layout, prepared.arrays("train"), prepared.learnt_rows(), config.train.seed)
    return replace(prepared, files=prepared.files | imputer.to_files())


def _train_only(dataset: RowDataset) -> np.ndarray | None:
    """A new run that has too few other rows is refused, so only one from before 0.3.0 may need them all."""
    learnt = learnt_by_source(dataset)
    return None if learnt is None or learnt.all() else learnt


def _fit_layout(dataset: RowDataset, config: Config, held: np.ndarray | None) -> Layout:
    seen = observer(dataset, columns_of(config), held)
    given = _inherited_codecs(config, dataset.start) if dataset.start else {}
    inputs = {
        name: given.get(name) or INPUTS[own.type].fit(own, seen(name)) for name, own in config.inputs.items()
    }
    heads = {
        name: HEADS[own.type].fit(own, replace(seen(name), inputs=inputs))
        for name, own in config.heads.items()
    }
    if weights := row_weights(config, seen):
        by_row = weights.relative(seen(weights.column).cells)
        heads = {name: head.weighted(seen(name).cells, by_row) for name, head in heads.items()}
    layout = Layout(inputs, heads, weights, dataset.ties)
    return with_earlier_classes(layout, config.start_from, dataset.start)


def _inherited_codecs(config: Config, source: SavedModel) -> dict[str, list[Input]]:
    """The source's codecs for the inputs that are read in the same way, since its weights belong to those."""
    layout, before = Layout.from_files(source.files), source.config().inputs

    def reading(settings: Any) -> tuple[Any, ...]:
        encoder = getattr(settings, "encoder", None)
        picture = [
            getattr(settings, key, None) for key in ("height_and_width", "channels", "resize", "raw_shape")
        ]
        model = [getattr(encoder, key, None) for key in ("name", "prompt", "pair", "blended")]
        return settings.type, getattr(encoder, "type", None), *model, *picture

    return {
        name: layout.inputs[name]
        for name, settings in config.inputs.items()
        if name in before and reading(before[name]) == reading(settings)
    }


def _numbers(mask: np.ndarray) -> np.ndarray:
    return np.arange(len(mask), dtype=np.int32 if len(mask) < 1 << 31 else np.int64)[mask]


def require_known_metric(config: Config, layout: Layout) -> None:
    names = [*Scoreboard(Decider(layout, config.heads, Calibration())).metrics()]
    if config.data.valid or config.data.folds:
        config.evaluate.require_among([*names, "all_right"] if len(layout.heads) > 1 else names)
