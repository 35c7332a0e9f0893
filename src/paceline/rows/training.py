"""A model of rows at work in a session: its network, its batches and its validation."""

import time
from dataclasses import asdict, replace
from functools import cache, partial

from paceline import notices
from paceline.config.blend import NETWORK
from paceline.config.heads import pretrained_sources
from paceline.config.inputs import Augment, reads_features
from paceline.engine.loop import Work
from paceline.engine.signals import Interrupted, stop_requests
from paceline.engine.state import Progress
from paceline.metrics import Metrics
from paceline.rows.analysis import report_data
from paceline.rows.analysis.baselines import add_naive_baselines
from paceline.rows.analysis.report_data import analyse, doubted_examples, for_headlines, of_scores
from paceline.rows.columns.base import Predictor
from paceline.rows.columns.preprocessor import Layout
from paceline.rows.data import overlaps, seen_rows
from paceline.rows.data.batches import TrainingBatches
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble import blend
from paceline.rows.ensemble.blend import Blend, Member
from paceline.rows.ensemble.process import Finished
from paceline.rows.ensemble.scheduler import SideWork, cores_for_members, other_members, shares_cores
from paceline.rows.ensemble.validation import ByPart, Pass, Scored, hierarchies_in
from paceline.rows.ensemble.weights import Blended, weigh
from paceline.rows.models.network.backend import TorchRows
from paceline.rows.models.network.cross_validation import Mean, network_for
from paceline.rows.models.network.feature_cache import for_network, with_features
from paceline.rows.models.network.pretrained import Origin
from paceline.rows.models.network.task import SupervisedTask
from paceline.rows.scoring import label_issues
from paceline.rows.scoring.cross_fitting import cross_fit
from paceline.rows.scoring.evaluator import Predicted
from paceline.rows.scoring.out_of_fold import held_out_file
from paceline.rows.scoring.postprocess import Calibration, Decider, calibrated, leaning
from paceline.run import warm_start
from paceline.run.folder import DOUBTS, HELD_OUT, SEEN_ROWS
from paceline.run.record import Analysis
from paceline.run.saved import SavedModel, model_settings
from paceline.run.training import Outcome, Site

WAIT_SECONDS = 0.1
LEAST_GAIN = 0.02
SHARED_STEPS = 0.5
"""The share of the network's steps that trees grow beside. They then have all the cores, and then it has."""


class RowTraining:
    def __init__(self, prepared: PreparedRows, side: SideWork | None, site: Site) -> None:
        config, self._ranks, self._side = prepared.config, site.ranks, side
        if shares_cores(prepared):
            site.hardware.leave(cores_for_members(config))
        self._hardware = site.hardware
        self._model = site.built(
            config, lambda fresh: network_for(partial(_build, prepared, Origin(fresh)), prepared.folding)
        )
        self._copies: list[SupervisedTask] = getattr(self._model, "copies", [self._model])
        augmented = [
            name for name, own in config.inputs.items() if getattr(own, "augment", Augment()) != Augment()
        ]
        self._prepared = prepared = with_features(prepared, self._copies[0], site.hardware, but=augmented)
        if side and reads_features(config.inputs):
            side.begin(prepared)
        self._hierarchies = hierarchies_in(prepared)
        self._last: tuple[Pass, Scored] | None = None

        def describe(rows: list[int]) -> str:
            return ", ".join(piece.place(0) for piece in prepared.dataset.fetch("train", rows).values())

        batches = TrainingBatches(
            prepared.layout,
            for_network(prepared),
            prepared.learnt_rows(),
            config.train.batch_size,
            config.train.seed,
            shuffle=config.data.shuffle,
            augmented=augmented,
            describe=describe,
            parts=prepared.assigned if len(self._copies) > 1 else None,
        )
        validate = self._validate if "valid" in prepared.splits else None
        others = {"train_sample": self._sample_training} if "train_sample" in prepared.splits else {}
        if config.data.folds:
            notices.inform(f"network, folds 1 to {config.data.folds}: training side by side")
        scored = sum(len(own.rows) for name, own in prepared.splits.items() if name != "train")
        self.work = Work(
            self._model,
            batches,
            validate,
            others,
            unit="rows",
            goes_on=self._passes_audition if config.blend.audition and other_members(config) else None,
            can_decide=self._members_are_fitted,
            scoring_steps=scored / config.train.batch_size if pretrained_sources(config.heads) else 0.0,
            may_step=self._has_its_cores if self._ranks.count == 1 else None,
        )
        self.saved = SavedModel("rows", model_settings(config), prepared.files | prepared.folding.to_files())

    def conclude(self, progress: Progress) -> Outcome:
        prepared = self._prepared
        finished = self._other_members(progress)
        self._hardware.leave(0)
        blended = self._blended(finished) if finished else None
        valid, members = (blended.valid, blended.members()) if blended else (self._alone(progress), [])
        decider = valid.board.decider if valid else self._plain_decider()
        test = self._pass("test", members).score(decider)[0] if "test" in prepared.splits else None
        seconds = {NETWORK: sum(progress.seconds.get(own, 0.0) for own in ("input", "steps", "validation"))}
        for own in finished:
            seconds[own.member] = seconds.get(own.member, 0.0) + own.seconds
        decider.warn_of_shortfalls()
        outcome = Outcome(
            decider.calibration.to_json() if valid else {},
            valid.scores() if valid else None,
            test.scores() if test else None,
            members=blended.account(seconds) if blended else {},
        )
        if not self._ranks.is_first:
            return outcome
        doubted = valid.doubts.listed() if valid and valid.doubts else []
        run_files = {HELD_OUT: held_out_file(valid.sample.predicted)} if valid and valid.sample else {}
        run_files[SEEN_ROWS] = seen_rows.to_file(overlaps.records_of(prepared))
        if valid and prepared.splits["valid"].rows is prepared.splits["train"].rows:
            run_files[DOUBTS] = label_issues.to_file(doubted)
        return replace(
            outcome,
            account=partial(self._analyse, valid, test, doubted, blended.judges if blended else []),
            model_files=blend.to_files(members)
            | report_data.model_files(prepared, valid.sample if valid else None),
            run_files=run_files,
        )

    def _has_its_cores(self, progress: Progress, is_stopping: bool) -> bool:
        """The cores change hands at a fixed step, since a step's rounding depends on its threads."""
        if (
            progress.steps_completed < SHARED_STEPS * progress.segment_ends[0]
            or not self._hardware.wants_more()
        ):
            return True
        if self._side and not is_stopping:
            started = time.perf_counter()
            self._side.hurry()
            is_over = self._side.results(WAIT_SECONDS) is not None
            progress.spend("members", time.perf_counter() - started)
            if not is_over:
                return False
        self._hardware.leave(0)
        return True

    def _members_are_fitted(self) -> bool:
        return self._ranks.from_first(lambda: not self._side or self._side.results(WAIT_SECONDS) is not None)

    def _passes_audition(self, progress: Progress) -> bool:
        finished = self._ranks.from_first(lambda: self._side.results(None) if self._side else [])
        if not finished or (gain := self._blended(finished).network_gain()) >= LEAST_GAIN:
            return True
        notices.inform(
            f"Stopping the network here: it lowers the loss by only {max(0, gain):.1%} (blend.audition)."
        )
        return False

    def _other_members(self, progress: Progress) -> list[Finished]:
        def waited(side: SideWork) -> list[Finished] | int:
            side.hurry()
            with stop_requests() as stop:
                while (results := side.results(WAIT_SECONDS)) is None and not stop.signal_number:
                    pass
            return stop.signal_number or results or []

        if not other_members(self._prepared.config):
            return []
        started = time.perf_counter()
        outcome = self._ranks.from_first(lambda: waited(self._side) if self._side else [])
        if isinstance(outcome, int):
            raise Interrupted(outcome, progress.steps_completed)
        progress.spend("members", time.perf_counter() - started)
        return outcome

    def _blended(self, finished: list[Finished]) -> Blended:
        members = [
            Member(own.member, own.head, own.tensors, self._prepared.member_folding.delivered)
            for own in finished
        ]
        return weigh(
            self._pass("valid", members),
            members,
            self._plain_decider(),
            self._prepared.config,
            self._hierarchies,
        )

    def _validate(self) -> Metrics:
        """Of the network alone. It fits the calibration that a sample of the training rows then uses."""
        outputs = self._pass("valid", [])
        self._last = outputs, outputs.score(self._calibrated(outputs.sample))[0]
        return self._last[1].board.metrics()

    def _alone(self, progress: Progress) -> Scored | None:
        """Return the final validation of a network that has no other members beside it."""
        if "valid" not in self._prepared.splits:
            return None
        if not (progress.best_is_last and self._last):
            self._validate()
        assert self._last
        outputs, scored = self._last
        decisions = cross_fit(outputs.sample, self._plain_decider(), self._calibrated)
        return outputs.score(scored.board.decider, cross_fitted=decisions)[0] if decisions else scored

    def _calibrated(self, sample: Predicted) -> Decider:
        allowed = self._prepared.config.calibrate
        decider = leaning(self._plain_decider(), allowed, sample.outputs, sample.batch)
        return calibrated(decider, allowed, self._hierarchies, sample.outputs, sample.batch)

    def _sample_training(self) -> Metrics:
        decider = self._last[1].board.decider if self._last else self._plain_decider()
        return self._pass("train_sample", []).score(decider)[0].board.metrics()

    def _plain_decider(self) -> Decider:
        return Decider(self._prepared.layout, self._prepared.config.heads, Calibration())

    def _pass(self, split: str, members: list[Member]) -> Pass:
        return Pass(self._prepared, split, self._predictors(members), self._ranks)

    def _predictors(self, members: list[Member]) -> ByPart:
        prepared = self._prepared

        @cache
        def predictor(part: int | None) -> Predictor:
            if part is None:
                return Blend(TorchRows(self._model), members, prepared.layout, prepared.imputer)
            network = Mean([self._copies[fit] for fit in prepared.folding.judges_of(part)])
            judges = [replace(own, fits=prepared.member_folding.judges_of(part)) for own in members]
            backend = TorchRows(network, is_rough=not prepared.has_hold_out)
            return Blend(backend, judges, prepared.layout, prepared.imputer)

        return predictor

    def _analyse(
        self,
        valid: Scored | None,
        test: Scored | None,
        doubted: list[label_issues.Doubt],
        judges: list[Member],
    ) -> Analysis:
        prepared, dataset = self._prepared, self._prepared.dataset
        findings = [*dataset.findings(list(prepared.config.inputs)), *overlaps.findings(prepared)]
        warnings = [asdict(finding) for finding in findings]
        split, scored = ("test", test) if test else ("valid", valid)
        if not (scored and scored.sample):
            return {"warnings": warnings, "heads": {}}
        table, collate = prepared.splits[split].table, prepared.layout.collator(prepared.arrays(split))
        details = analyse(
            scored.board,
            scored.sample,
            partial(dataset.fetch, table),
            lambda rows: TorchRows(self._model)(collate(rows)),
            prepared.is_cross_validated(split),
        )
        add_naive_baselines(details["heads"], prepared, split)
        if test and valid and valid.sample:
            details["valid"] = for_headlines(
                of_scores(valid.board, valid.sample, prepared.is_cross_validated("valid"))
            )
        if overlap := prepared.overlaps.get(split):
            scored_rows = scored.sample.predicted.batch["rows"]
            details["seen_rows"] = scored_rows[overlap.either[scored_rows]].tolist()
        details["train_rows"] = len(prepared.splits["train"].rows)
        if valid:
            fetch = partial(dataset.fetch, prepared.splits["valid"].table)
            details["doubted"] = doubted_examples(doubted, prepared.layout, fetch)
            details["importance"] = report_data.held_out_importance(
                prepared, valid.board.decider, self._predictors(judges), fetch
            )
        return {
            "warnings": warnings,
            "split": split,
            "content": dataset.tables[table].fingerprint(),
            **details,
        }


def _build(prepared: PreparedRows, origin: Origin) -> SupervisedTask:
    config, model = prepared.config, SupervisedTask(prepared.config, prepared.layout, origin)
    if origin.fresh and config.start_from and (start := prepared.dataset.start):
        class_maps = model.class_maps(prepared.layout, Layout.from_files(start.files))
        warm_start.load_weights(model, config.start_from, start, class_maps)
    return model
