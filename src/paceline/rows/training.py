"""A model of rows, made ready to train."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from paceline import notices, seeds
from paceline.config.encoders import Pretrained
from paceline.config.inputs import Augment
from paceline.config.schema import Config
from paceline.data.ragged import Ragged
from paceline.engine.devices import Placement
from paceline.engine.ranks import Ranks
from paceline.engine.task import Batches
from paceline.metrics.merging import added
from paceline.rows.analysis import Sample, analyse_rows
from paceline.rows.batches import RowBatches, TrainingBatches
from paceline.rows.dataset import Sources
from paceline.rows.decisions import Decider, find_families, fit_decisions
from paceline.rows.heads.classes import CategoryLabels
from paceline.rows.layout import Layout
from paceline.rows.network.backend import TorchRows
from paceline.rows.network.frozen import replace_by_features
from paceline.rows.network.task import SupervisedTask
from paceline.rows.prepared import RowData, Split
from paceline.rows.scoring import Scoreboard
from paceline.rows.trained import scoring_batch_size
from paceline.run import warm_start
from paceline.run.family import Files, Scores

HELD_ROWS = 20_000
HELD_SCORES = 4_000_000
"""Calibration and the report's details come from so many rows. The scores always count every row."""
FAMILY_ROWS = 500_000


class RowSetup:
    kind, unit = "rows", "rows"

    def __init__(self, config: Config, sources: Sources, files: Files | None) -> None:
        self.config, self._sources = config, sources
        data, source = RowData(config, sources), None if files else sources.start
        self.layout = (
            Layout.from_files(files)
            if files
            else data.fit(warm_start.inherited_codecs(config, source) if source else {})
        )
        self.files = files or self.layout.to_files()
        self._splits = data.encode(self.layout)
        train = self._splits["train"]
        notices.inform(
            "Rows: " + ", ".join(f"{len(part.rows):,} {name}" for name, part in self._splits.items()) + "."
        )
        if count := min(config.evaluate.train_sample, len(train.rows)):
            rows = seeds.generator(config.train.seed, "train sample").choice(train.rows, count, replace=False)
            self._splits["train_sample"] = dataclasses.replace(train, rows=np.sort(rows))
        self.splits = [name for name in self._splits if name != "train"]
        some = train.rows[:: 1 + len(train.rows) // FAMILY_ROWS]
        self._families = find_families(
            {
                name: (np.asarray(train.encoded.arrays[f"{name}/labels"])[some], len(codec.classes))
                for name, codec in self.layout.heads.items()
                if isinstance(codec, CategoryLabels)
            }
        )

    def build(self, fresh: bool) -> SupervisedTask:
        model = SupervisedTask(self.config, self.layout, fresh)
        if fresh and self.config.start_from and self._sources.start:
            warm_start.load_weights(model, self.config.start_from, self._sources.start, self.layout)
        warm_start.freeze(model, self.config.freeze.all_but)
        return model

    def batches(self, model: Any, placement: Placement) -> Batches:
        config, train = self.config, self._splits["train"]
        augmented = [
            name for name, s in config.inputs.items() if getattr(s, "augment", Augment()) != Augment()
        ]
        for name, settings in config.inputs.items():
            encoder = getattr(settings, "encoder", None)
            if isinstance(encoder, Pretrained) and encoder.tune == "none" and name not in augmented:
                for encoded in {id(part.encoded): part.encoded for part in self._splits.values()}.values():
                    replace_by_features(encoded, name, model.encoder_of[name], placement)
        arrays = train.encoded.arrays
        in_order = [a for key, a in arrays.items() if isinstance(a, Ragged) and key.endswith("/words")]
        in_sentences = any(key.endswith("/lengths") for key in arrays)
        return TrainingBatches(
            *(self.layout.collator(arrays), train.rows, config.train.batch_size, config.train.seed),
            shuffle=config.data.shuffle,
            grouped_by=None if in_sentences else max(in_order, key=lambda a: len(a.values), default=None),
            augmented=augmented,
            describe=lambda rows: ", ".join(
                piece.place(0) for piece in self._sources.fetch("train", rows).values()
            ),
        )

    def score(
        self, model: Any, split: str, ranks: Ranks, fitted: dict[str, Any] | None, final: bool
    ) -> Scores:
        """Ranks take whole batches in turn, so no row is padded or counted twice."""
        part, network = self._splits[split], TorchRows(model)
        width = sum(len(getattr(codec, "classes", "1")) for codec in self.layout.heads.values())
        held, rest = self._held_and_rest(part, max(500, min(HELD_ROWS, HELD_SCORES // width)))

        def own(rows: np.ndarray) -> Any:
            batches = RowBatches(
                self.layout.collator(part.encoded.arrays), rows, scoring_batch_size(self.layout)
            )
            for index in range(ranks.index, len(batches), ranks.count):
                batch = batches.batch(0, index)
                yield index, network(batch), batch

        kept = [(index, Sample.of(outputs, batch, self.layout)) for index, outputs, batch in own(held)]
        in_order = sorted((pair for pairs in ranks.gather(kept) for pair in pairs), key=lambda pair: pair[0])
        sample = Sample.joined([sample for _, sample in in_order])
        if fitted is None:
            fitted = fit_decisions(
                self.layout,
                self.config.heads,
                self.config.calibrate,
                self._families,
                sample.outputs | sample.batch,
            )
        board = Scoreboard(Decider(self.layout, self.config.heads, fitted))
        judged = board.add(sample.outputs, sample.batch) if ranks.is_first else None
        for _, outputs, batch in own(rest):
            board.add(outputs, batch)
        board.sums, *others = ranks.gather(board.sums)
        for sums in others:
            board.sums = added(board.sums, sums)
        return Scores(board.result(), board.metrics(), fitted, details=(board, sample, judged))

    def samplers(self, model: Any) -> dict[str, Callable[[], dict[str, Any]]]:
        return {}

    def analyse(self, model: Any, scores: dict[str, Scores]) -> dict[str, Any]:
        split = "test" if "test" in scores else "valid"
        account = {"warnings": self._sources.findings(self.config), "heads": {}}
        if split not in scores:
            return account
        part = self._splits[split]
        collate = self.layout.collator(part.encoded.arrays)
        board, sample, judged = scores[split].details
        details = analyse_rows(
            board, sample, judged, self._sources, part.table, lambda rows: TorchRows(model)(collate(rows))
        )
        return account | {"split": split, "content": self._sources.tables[part.table].fingerprint()} | details

    @staticmethod
    def _held_and_rest(part: Split, limit: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows from all over the split, and the others. Like lengths go together, since they pad less."""
        keep = np.zeros(len(part.rows), bool)
        keep[np.linspace(0, len(keep) - 1, min(limit, len(keep))).round().astype(np.int64)] = True
        held = part.rows[keep]
        if ragged := [
            a
            for key, a in part.encoded.arrays.items()
            if isinstance(a, Ragged) and key.endswith(("/words", "/ngrams"))
        ]:
            held = held[np.argsort(ragged[-1].offsets[held + 1] - ragged[-1].offsets[held], kind="stable")]
        return held, part.rows[~keep]
