"""An ensemble as a predictor. It returns each member's outputs, and postprocessing combines them."""

from collections.abc import Sequence
from dataclasses import dataclass

from paceline.rows.columns.base import Dense, Predictor
from paceline.rows.columns.imputation import Imputer, input_columns
from paceline.rows.columns.preprocessor import Preprocessor


@dataclass(frozen=True)
class Ensemble:
    """A predictor that runs its members in order. Each sees the outputs of those before it."""

    members: Sequence[Predictor]
    preprocessor: Preprocessor
    imputer: Imputer

    def __call__(self, batch: Dense) -> Dense:
        return self.imputer.predict(self._predict, batch)

    def _predict(self, batch: Dense) -> Dense:
        outputs: Dense = {}
        for member in self.members:
            outputs |= member(batch | outputs)
        for name, head in self.preprocessor.heads.items():
            # It is read from the inputs, so that it follows when a time is imputed or shuffled.
            if trend := getattr(head, "trend", None):
                column = input_columns(self.preprocessor)[trend["column"]]["numbers"].start
                outputs[f"{name}/trend"] = batch["numbers"][:, column, 1:2].astype(float) * trend["slope"]
        return self.preprocessor.condense(outputs, batch)
