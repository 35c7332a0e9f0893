"""Predicting a run's splits with its members, and fitting their weights and calibration on held-out rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from paceline.rows.columns.base import Predictor
from paceline.rows.data.prepared import PreparedRows
from paceline.rows.ensemble.blend import Ensemble
from paceline.rows.ensemble.process import FitResult
from paceline.rows.ensemble.validation import PredictionPass, PredictorForFold, find_train_hierarchies
from paceline.rows.ensemble.weights import WeightedEnsemble, fit_ensemble
from paceline.rows.models.registry import get_member
from paceline.rows.models.stored import FittedMember
from paceline.rows.scoring.evaluator import PredictedBatch
from paceline.rows.scoring.postprocess import Calibration, Postprocessor, fit_calibration, fit_view_balances
from paceline.run.resume import ProcessGroup


class EnsembleScorer:
    """Scores a run's splits with its network, if it has one, and any other members that it is given."""

    def __init__(
        self,
        prepared: PreparedRows,
        ranks: ProcessGroup,
        network: Callable[[tuple[int, ...] | None], Predictor] | None,
    ) -> None:
        """`network` gives the mean of some of the network's fits, or for None the final network."""
        self.prepared, self.ranks, self.network = prepared, ranks, network
        self.uncalibrated = Postprocessor(prepared.preprocessor, prepared.config.heads, Calibration())
        self._hierarchies = find_train_hierarchies(prepared)

    def predict(self, split: str, members: Sequence[FittedMember] = ()) -> PredictionPass:
        return PredictionPass(self.prepared, split, self.predictors(members), self.ranks)

    def predictors(self, members: Sequence[FittedMember]) -> PredictorForFold:
        """Return a function from a fold id to its out-of-fold predictor, or from None to the final model."""
        prepared = self.prepared

        @cache
        def predictor(network_fits: tuple[int, ...] | None, fits: tuple[int, ...] | None) -> Predictor:
            chosen = [replace(member, fits=fits or member.fits) for member in members]
            predictors = [self.network(network_fits)] if self.network else []
            for name in dict.fromkeys(member.name for member in chosen):
                predictors.append(get_member(name).predictor(chosen, prepared.preprocessor))
            return Ensemble(predictors, prepared.preprocessor, prepared.imputer)

        schemes = prepared.folding, prepared.member_folding
        return lambda fold: predictor(
            *(None if fold is None else scheme.out_of_fold_fits(fold) for scheme in schemes)
        )

    def calibrate_network(self, sample: PredictedBatch) -> Postprocessor:
        """Fit the calibration of a network that predicts alone."""
        allowed = self.prepared.config.calibrate
        balanced = fit_view_balances(self.uncalibrated, allowed, sample.outputs, sample.batch)
        return fit_calibration(balanced, allowed, self._hierarchies, sample.outputs, sample.batch)

    def fit_ensemble(self, results: list[FitResult]) -> WeightedEnsemble:
        """Fit the weights and calibration of the network and these members on the validation rows."""
        fits = self.prepared.member_folding.delivered
        members = [FittedMember(result.member, result.head, result.tensors, fits) for result in results]
        valid, config = self.predict("valid", members), self.prepared.config
        tuning = valid.sample
        if config.data.repeats:
            tuning = (
                EnsembleScorer(self.prepared.for_tuning(), self.ranks, self.network)
                .predict("valid", members)
                .sample
            )
        return fit_ensemble(
            valid, tuning, members, bool(self.network), self.uncalibrated, config, self._hierarchies
        )
