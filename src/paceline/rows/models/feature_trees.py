"""The `feature_trees` member: small boosted trees with random thresholds, on generated features."""

from typing import TYPE_CHECKING, Any

from paceline.config.blend import FeatureTrees
from paceline.config.user_config import Values
from paceline.rows.models.tree_columns import MIN_ENCODED_SIZE
from paceline.rows.models.trees import TreesMember

if TYPE_CHECKING:
    from paceline.rows.columns.summary import DataSummary


class FeatureTreesMember(TreesMember):
    name, description, Settings = "feature_trees", "trees on generated features", FeatureTrees
    min_encoded_size = MIN_ENCODED_SIZE

    def is_default(self, summary: "DataSummary") -> bool:
        is_affordable = summary.rows <= summary.preset.feature_trees_max_rows
        return super().is_default(summary) and summary.is_table and len(summary.tabular) > 1 and is_affordable

    def default_settings(self, summary: "DataSummary") -> Values:
        return super().default_settings(summary) | {"leaves": round(min(48, max(7, summary.rows**0.5 / 4)))}

    def parameters(self, columns: int, rows: int) -> dict[str, Any]:
        return {
            "extra_trees": True,
            "feature_fraction": 0.4,
            "lambda_l1": 0.3,
            "lambda_l2": 2.0,
            "max_bin": 63,
        }


MEMBER = FeatureTreesMember()
