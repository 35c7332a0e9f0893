"""The `deep_trees` member: large boosted trees with random splits, which find deep interactions."""

from typing import TYPE_CHECKING, Any

from paceline.config.blend import DeepTrees
from paceline.config.user_config import Values
from paceline.rows.models.tree_columns import MIN_ENCODED_SIZE
from paceline.rows.models.trees import TreesMember

if TYPE_CHECKING:
    from paceline.rows.columns.summary import DataSummary

MIN_COLUMNS_FOR_RANDOM_THRESHOLDS = 45
"""LightGBM draws a threshold from a column's whole range, so with few columns a deep node finds no split."""


class DeepTreesMember(TreesMember):
    name, description, Settings = "deep_trees", "deep randomised trees", DeepTrees
    min_encoded_size = MIN_ENCODED_SIZE

    def is_default(self, summary: "DataSummary") -> bool:
        return (
            super().is_default(summary)
            and summary.is_table
            and summary.rows <= summary.preset.deep_trees_max_rows
        )

    def default_settings(self, summary: "DataSummary") -> Values:
        return super().default_settings(summary) | {"leaves": min(200, max(16, summary.rows // 40))}

    def parameters(self, columns: int, rows: int) -> dict[str, Any]:
        if columns > MIN_COLUMNS_FOR_RANDOM_THRESHOLDS:
            return {"extra_trees": True, "feature_fraction": 0.7, "lambda_l2": 1.0}
        return {"feature_fraction_bynode": 0.3, "lambda_l2": 2.0, "max_bin": 127}


MEMBER = DeepTreesMember()
