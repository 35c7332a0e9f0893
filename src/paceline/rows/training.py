"""Training a model of rows in a session: its network, batches, validation and final ensemble."""

import time
from dataclasses import asdict, replace
from functools import cache, partial

from paceline import notices
from paceline.config.blend import NETWORK
from paceline.config.heads import pretrained_sources
from paceline.config.inputs import Augment, needs_frozen_features
from paceline.engine.loop import Work
from paceline.engine.signals import Interrupted, stop_requests
from paceline.engine.state import Progress
from paceline.metrics import Metrics
from paceline.rows.analysis import report_data
from paceline.rows.analysis.baselines import add_naive_baselines
from paceline.rows.analysis.report_data import analyse, analyse_scores, keep_headlines, label_issue_examples
from paceline.rows.columns.base import Predictor
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.data import overlaps, seen_rows
from paceline.rows.data.batches import TrainingBatches
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble import blend
from paceline.rows.ensemble.blend import Ensemble, FittedMember
from paceline.rows.ensemble.process import FitResult
from paceline.rows.ensemble.scheduler import MemberScheduler, cores_for_members, other_members, shares_cores
from paceline.rows.ensemble.validation import (
    PredictionPass,
    PredictorForFold,
    ScoredSplit,
    find_train_hierarchies,
)
from paceline.rows.ensemble.weights import WeightedEnsemble, fit_ensemble
from paceline.rows.models.network.backend import TorchRows
from paceline.rows.models.network.cross_validation import AveragedNetworks, build_network
from paceline.rows.models.network.feature_cache import add_cached_features, select_network_arrays
from paceline.rows.models.network.pretrained import WeightSource
from paceline.rows.models.network.task import SupervisedTask
from paceline.rows.scoring import label_issues
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.out_of_fold import cross_fit, serialize_predictions
from paceline.rows.scoring.postprocess import Calibration, Postprocessor, fit_calibration, fit_view_balances
from paceline.run import warm_start
from paceline.run.folder import HELD_OUT, LABEL_ISSUES, SEEN_ROWS
from paceline.run.record import Analysis
from paceline.run.saved import SavedModel, model_settings
from paceline.run.training import Outcome, TrainContext

WAIT_SECONDS = 0.1
MIN_NETWORK_GAIN = 0.02
SHARED_STEPS = 0.5
"""The fraction of the network's steps run beside the trees. Then the trees finish on all the cores."""


class RowTraining:
    """The `Training` of a model of rows: it builds the network's work, and fits the ensemble afterwards."""

    def __init__(
        self, prepared: PreparedRows, scheduler: MemberScheduler | None, context: TrainContext
    ) -> None:
        config, self._ranks, self._scheduler = prepared.config, context.ranks, scheduler
        if shares_cores(prepared):
            context.hardware.reserve_cores(cores_for_members(config))
        self._hardware = context.hardware
        self._model = context.built(
            config,
            lambda fresh: build_network(
                partial(_build_network, prepared, WeightSource(fresh)), prepared.folding
            ),
        )
        self._copies: list[SupervisedTask] = getattr(self._model, "copies", [self._model])
        augmented = [
            name
            for name, settings in config.inputs.items()
            if getattr(settings, "augment", Augment()) != Augment()
        ]
        self._prepared = prepared = add_cached_features(
            prepared, self._copies[0], context.hardware, but=augmented
        )
        if scheduler and needs_frozen_features(config.inputs):
            scheduler.begin(prepared)
        self._hierarchies = find_train_hierarchies(prepared)
        self._last_validation: tuple[PredictionPass, ScoredSplit] | None = None

        def describe(rows: list[int]) -> str:
            return ", ".join(chunk.place(0) for chunk in prepared.dataset.fetch("train", rows).values())

        batches = TrainingBatches(
            prepared.layout,
            select_network_arrays(prepared),
            prepared.trained_rows(),
            config.train.batch_size,
            config.train.seed,
            shuffle=config.data.shuffle,
            augmented=augmented,
            describe=describe,
            parts=prepared.train_fold_ids if len(self._copies) > 1 else None,
        )
        validate = self._validate if "valid" in prepared.splits else None
        other_scorers = (
            {"train_sample": self._score_train_sample} if "train_sample" in prepared.splits else {}
        )
        if config.data.folds:
            notices.inform(f"network, folds 1 to {config.data.folds}: training side by side")
        scored_rows = sum(len(split.rows) for name, split in prepared.splits.items() if name != "train")
        self.work = Work(
            self._model,
            batches,
            validate,
            other_scorers,
            unit="rows",
            should_continue=self._network_improves_ensemble
            if config.blend.audition and other_members(config)
            else None,
            can_decide=self._members_are_fitted,
            scoring_steps=scored_rows / config.train.batch_size if pretrained_sources(config.heads) else 0.0,
            may_step=self._hand_over_cores if self._ranks.count == 1 else None,
        )
        self.saved = SavedModel("rows", model_settings(config), prepared.files | prepared.folding.to_files())

    def conclude(self, progress: Progress) -> Outcome:
        """Wait for the other members, fit the weights and calibration, and score the final model."""
        prepared = self._prepared
        fit_results = self._wait_for_members(progress)
        self._hardware.reserve_cores(0)
        ensemble = self._fit_ensemble(fit_results) if fit_results else None
        valid, members = (
            (ensemble.valid, ensemble.members()) if ensemble else (self._validate_final_network(progress), [])
        )
        postprocessor = valid.board.postprocessor if valid else self._uncalibrated_postprocessor()
        test = (
            self._predict_split("test", members).score(postprocessor)[0]
            if "test" in prepared.splits
            else None
        )
        seconds = {
            NETWORK: sum(progress.seconds.get(activity, 0.0) for activity in ("input", "steps", "validation"))
        }
        for result in fit_results:
            seconds[result.member] = seconds.get(result.member, 0.0) + result.seconds
        postprocessor.warn_of_shortfalls()
        outcome = Outcome(
            postprocessor.calibration.to_json() if valid else {},
            valid.scores() if valid else None,
            test.scores() if test else None,
            members=ensemble.account(seconds) if ensemble else {},
        )
        if not self._ranks.is_first:
            return outcome
        suspected_errors = valid.doubts.ranked_issues() if valid and valid.doubts else []
        run_files = (
            {HELD_OUT: serialize_predictions(valid.sample.predicted)} if valid and valid.sample else {}
        )
        run_files[SEEN_ROWS] = seen_rows.to_file(overlaps.records_of(prepared))
        if valid and prepared.splits["valid"].rows is prepared.splits["train"].rows:
            run_files[LABEL_ISSUES] = label_issues.to_file(suspected_errors)
        return replace(
            outcome,
            account=partial(
                self._analyse, valid, test, suspected_errors, ensemble.earning_members if ensemble else []
            ),
            model_files=blend.to_files(members)
            | report_data.model_files(prepared, valid.sample if valid else None),
            run_files=run_files,
        )

    def _hand_over_cores(self, progress: Progress, is_stopping: bool) -> bool:
        """Return whether the network may step. At a fixed step it awaits the trees, then takes all cores.

        The step is fixed because a step's rounding depends on its number of threads.
        """
        if (
            progress.steps_completed < SHARED_STEPS * progress.segment_ends[0]
            or not self._hardware.wants_more_threads()
        ):
            return True
        if self._scheduler and not is_stopping:
            started = time.perf_counter()
            self._scheduler.use_all_cores()
            members_done = self._scheduler.results(WAIT_SECONDS) is not None
            progress.add_seconds("members", time.perf_counter() - started)
            if not members_done:
                return False
        self._hardware.reserve_cores(0)
        return True

    def _members_are_fitted(self) -> bool:
        return self._ranks.from_first(
            lambda: not self._scheduler or self._scheduler.results(WAIT_SECONDS) is not None
        )

    def _network_improves_ensemble(self, progress: Progress) -> bool:
        """Return whether the network lowers the ensemble's loss enough to train on (`blend.audition`)."""
        fit_results = self._ranks.from_first(lambda: self._scheduler.results(None) if self._scheduler else [])
        if not fit_results or (gain := self._fit_ensemble(fit_results).network_gain()) >= MIN_NETWORK_GAIN:
            return True
        notices.inform(
            f"Stopping the network here: it lowers the loss by only {max(0, gain):.1%} (blend.audition)."
        )
        return False

    def _wait_for_members(self, progress: Progress) -> list[FitResult]:
        """Wait until the other members are fitted. Raise `Interrupted` if a stop signal arrives first."""

        def wait(scheduler: MemberScheduler) -> list[FitResult] | int:
            scheduler.use_all_cores()
            with stop_requests() as stop:
                while (results := scheduler.results(WAIT_SECONDS)) is None and not stop.signal_number:
                    pass
            return stop.signal_number or results or []

        if not other_members(self._prepared.config):
            return []
        started = time.perf_counter()
        outcome = self._ranks.from_first(lambda: wait(self._scheduler) if self._scheduler else [])
        if isinstance(outcome, int):
            raise Interrupted(outcome, progress.steps_completed)
        progress.add_seconds("members", time.perf_counter() - started)
        return outcome

    def _fit_ensemble(self, fit_results: list[FitResult]) -> WeightedEnsemble:
        members = [
            FittedMember(result.member, result.head, result.tensors, self._prepared.member_folding.delivered)
            for result in fit_results
        ]
        return fit_ensemble(
            self._predict_split("valid", members),
            members,
            self._uncalibrated_postprocessor(),
            self._prepared.config,
            self._hierarchies,
        )

    def _validate(self) -> Metrics:
        """Validate the network alone, and fit the calibration for scoring the training sample."""
        outputs = self._predict_split("valid", [])
        self._last_validation = outputs, outputs.score(self._calibrate(outputs.sample))[0]
        return self._last_validation[1].board.metrics()

    def _validate_final_network(self, progress: Progress) -> ScoredSplit | None:
        """Return the final validation of a network that has no other members beside it."""
        if "valid" not in self._prepared.splits:
            return None
        if not (progress.best_is_last and self._last_validation):
            self._validate()
        assert self._last_validation
        outputs, scored = self._last_validation
        decisions = cross_fit(outputs.sample, self._uncalibrated_postprocessor(), self._calibrate)
        return outputs.score(scored.board.postprocessor, cross_fitted=decisions)[0] if decisions else scored

    def _calibrate(self, sample: PredictedBatch) -> Postprocessor:
        allowed = self._prepared.config.calibrate
        postprocessor = fit_view_balances(
            self._uncalibrated_postprocessor(), allowed, sample.outputs, sample.batch
        )
        return fit_calibration(postprocessor, allowed, self._hierarchies, sample.outputs, sample.batch)

    def _score_train_sample(self) -> Metrics:
        postprocessor = (
            self._last_validation[1].board.postprocessor
            if self._last_validation
            else self._uncalibrated_postprocessor()
        )
        return self._predict_split("train_sample", []).score(postprocessor)[0].board.metrics()

    def _uncalibrated_postprocessor(self) -> Postprocessor:
        return Postprocessor(self._prepared.layout, self._prepared.config.heads, Calibration())

    def _predict_split(self, split: str, members: list[FittedMember]) -> PredictionPass:
        return PredictionPass(self._prepared, split, self._predictors(members), self._ranks)

    def _predictors(self, members: list[FittedMember]) -> PredictorForFold:
        """Return a function from a fold id to its out-of-fold predictor, or from None to the final model."""
        prepared = self._prepared

        @cache
        def predictor(fold: int | None) -> Predictor:
            if fold is None:
                return Ensemble(TorchRows(self._model), members, prepared.layout, prepared.imputer)
            network = AveragedNetworks([self._copies[fit] for fit in prepared.folding.out_of_fold_fits(fold)])
            fold_members = [
                replace(member, fits=prepared.member_folding.out_of_fold_fits(fold)) for member in members
            ]
            backend = TorchRows(network, is_rough=not prepared.has_hold_out)
            return Ensemble(backend, fold_members, prepared.layout, prepared.imputer)

        return predictor

    def _analyse(
        self,
        valid: ScoredSplit | None,
        test: ScoredSplit | None,
        suspected_errors: list[label_issues.LabelIssue],
        members: list[FittedMember],
    ) -> Analysis:
        """Compute the report's data, from the test split if there is one and otherwise from validation."""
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
            details["valid"] = keep_headlines(
                analyse_scores(valid.board, valid.sample, prepared.is_cross_validated("valid"))
            )
        if overlap := prepared.overlaps.get(split):
            scored_rows = scored.sample.predicted.batch["rows"]
            details["seen_rows"] = scored_rows[overlap.either[scored_rows]].tolist()
        details["train_rows"] = len(prepared.splits["train"].rows)
        if valid:
            fetch = partial(dataset.fetch, prepared.splits["valid"].table)
            details["doubted"] = label_issue_examples(suspected_errors, prepared.layout, fetch)
            details["importance"] = report_data.held_out_importance(
                prepared, valid.board.postprocessor, self._predictors(members), fetch
            )
        return {
            "warnings": warnings,
            "split": split,
            "content": dataset.tables[table].fingerprint(),
            **details,
        }


def _build_network(prepared: PreparedRows, origin: WeightSource) -> SupervisedTask:
    """Build the network, and load the warm-start weights if the run is new and has `start_from`."""
    config, model = prepared.config, SupervisedTask(prepared.config, prepared.layout, origin)
    if origin.fresh and config.start_from and (start := prepared.dataset.start):
        class_maps = model.class_maps(prepared.layout, Preprocessor.from_files(start.files))
        warm_start.load_weights(model, config.start_from, start, class_maps)
    return model
