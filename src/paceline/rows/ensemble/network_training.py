"""Training an ensemble's network in this process, while the other members are fitted in another."""

from functools import partial

from paceline import notices
from paceline.config.heads import pretrained_sources
from paceline.config.inputs import Augment, needs_frozen_features
from paceline.engine.loop import Work
from paceline.engine.state import Progress
from paceline.metrics import Metrics
from paceline.rows.columns.base import Predictor
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.data.batches import TrainingBatches
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.process import cores_for_members
from paceline.rows.ensemble.scheduler import MemberScheduler, shares_cores
from paceline.rows.ensemble.scorer import EnsembleScorer
from paceline.rows.ensemble.validation import PredictionPass, ScoredSplit
from paceline.rows.models.network.backend import TorchRows
from paceline.rows.models.network.cross_validation import AveragedNetworks, build_network
from paceline.rows.models.network.feature_cache import add_cached_features, select_network_arrays
from paceline.rows.models.network.pretrained import WeightSource
from paceline.rows.models.network.task import SupervisedTask
from paceline.rows.scoring.out_of_fold import cross_fit
from paceline.run import warm_start
from paceline.run.trainer import NetworkTrainer
from paceline.run.training import TrainContext

MIN_NETWORK_GAIN = 0.02


class RowNetwork:
    """The network of a model of rows, with its batches and its validation."""

    def __init__(self, prepared: PreparedRows, scheduler: MemberScheduler, context: TrainContext) -> None:
        config = prepared.config
        if shares_cores(prepared):
            context.hardware.reserve_cores(cores_for_members(config))
        self._model = context.built(
            config,
            lambda fresh: build_network(
                partial(_build_task, prepared, WeightSource(fresh)), prepared.folding
            ),
        )
        self._copies: list[SupervisedTask] = getattr(self._model, "copies", [self._model])
        augmented = [
            name
            for name, settings in config.inputs.items()
            if getattr(settings, "augment", Augment()) != Augment()
        ]
        prepared = add_cached_features(prepared, self._copies[0], context.hardware, but=augmented)
        if needs_frozen_features(config.inputs):
            scheduler.begin(prepared)
        self.scorer = EnsembleScorer(prepared, context.ranks, self._predictor)
        self.saved = prepared.unfitted_model()
        self._last_validation: tuple[PredictionPass, ScoredSplit] | None = None

        def describe(rows: list[int]) -> str:
            return ", ".join(chunk.place(0) for chunk in prepared.dataset.fetch("train", rows).values())

        batches = TrainingBatches(
            prepared.preprocessor,
            select_network_arrays(prepared),
            prepared.trained_rows(),
            config.train.batch_size,
            config.train.seed,
            shuffle=config.data.shuffle,
            augmented=augmented,
            describe=describe,
            parts=prepared.train_fold_ids if len(self._copies) > 1 else None,
        )
        if config.data.folds:
            notices.inform(f"network, folds 1 to {config.data.folds}: training side by side")
        scored_rows = sum(len(split.rows) for name, split in prepared.splits.items() if name != "train")
        self.work = Work(
            self._model,
            batches,
            self._validate if "valid" in prepared.splits else None,
            {"train_sample": self._score_train_sample} if "train_sample" in prepared.splits else {},
            unit="rows",
            scoring_steps=scored_rows / config.train.batch_size if pretrained_sources(config.heads) else 0.0,
        )

    def validate_alone(self, progress: Progress) -> ScoredSplit | None:
        """Return the final validation of a network that has no other members beside it."""
        if not self.work.validate:
            return None
        if not (progress.best_is_last and self._last_validation):
            self._validate()
        assert self._last_validation
        outputs, scored = self._last_validation
        decisions = cross_fit(outputs.sample, self.scorer.uncalibrated, self.scorer.calibrate_network)
        return (
            outputs.score(scored.evaluator.postprocessor, cross_fitted=decisions)[0] if decisions else scored
        )

    def _predictor(self, fits: tuple[int, ...] | None) -> Predictor:
        """Return the mean of some fits, or the final network for None."""
        if fits is None:
            return TorchRows(self._model)
        network = AveragedNetworks([self._copies[fit] for fit in fits])
        return TorchRows(network)

    def _validate(self) -> Metrics:
        """Validate the network alone, and fit the calibration for scoring the training sample."""
        outputs = self.scorer.predict("valid")
        self._last_validation = outputs, outputs.score(self.scorer.calibrate_network(outputs.sample))[0]
        return self._last_validation[1].evaluator.metrics()

    def _score_train_sample(self) -> Metrics:
        last = self._last_validation
        postprocessor = last[1].evaluator.postprocessor if last else self.scorer.uncalibrated
        return self.scorer.predict("train_sample").score(postprocessor)[0].evaluator.metrics()


def train_beside_members(trainer: NetworkTrainer[RowNetwork], scheduler: MemberScheduler) -> None:
    """Train the network to its end. An audition stops it early if it adds too little to the others."""
    loop, scorer = trainer.loop, trainer.network.scorer

    def audition() -> None:
        progress = loop.progress
        if progress.steps_completed == progress.segment_ends[0] and not progress.is_extended:
            scheduler.use_all_cores()
            loop.wait_until(lambda: loop.ranks.from_first(scheduler.is_done), "members")
            results = loop.ranks.from_first(scheduler.results)
            if results and (gain := scorer.fit_ensemble(results).network_gain()) < MIN_NETWORK_GAIN:
                notices.inform(
                    f"Stopping the network here: it lowers the loss by only {max(0, gain):.1%} "
                    "(blend.audition)."
                )
                progress.stopped_early = True

    trainer.train(audition if scorer.prepared.config.blend.audition else lambda: None)
    trainer.hardware.reserve_cores(0)


def _build_task(prepared: PreparedRows, origin: WeightSource) -> SupervisedTask:
    """Build the network, and load the warm-start weights if the run is new and has `start_from`."""
    config, model = prepared.config, SupervisedTask(prepared.config, prepared.preprocessor, origin)
    if origin.fresh and config.start_from and (start := prepared.dataset.start):
        class_maps = model.class_maps(prepared.preprocessor, Preprocessor.from_files(start.files))
        warm_start.load_weights(model, config.start_from, start, class_maps)
    return model
