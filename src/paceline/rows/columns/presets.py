"""The table of what the `fast`, `balanced` and `best` presets choose."""

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

LARGE_TABLE = 150_000
"""Above this many rows, one large model is a better use of the time than several unlike ones."""
MIN_FINETUNING_ROWS = 2_000
"""The row count below which fine-tuning adds little to an encoder's frozen features in cross-validation."""


class _Row(Generic[T]):
    """A row of the table. As an attribute of a `Preset`, it gives that preset's value."""

    def __init__(self, fast: T, balanced: T, best: T) -> None:
        self._values = {"fast": fast, "balanced": balanced, "best": best}

    def __get__(self, preset: "Preset", owner: type) -> T:
        """Return this setting's value for the given preset."""
        return self._values[preset.name]


@dataclass(frozen=True)
class Preset:
    """The defaults that trade time for accuracy. Each row lists the `fast`, `balanced` and `best` values.

    `DataSummary.length` scales each pair of `epochs` and `min_steps` to the number of rows.

    Example:
        >>> Preset("balanced").ensemble_folds
        5
    """

    name: str

    # k folds take k - 1 times as long as one fit, so a costly network is cross-validated only on few rows.
    ensemble_folds = _Row(3, 5, 8)
    small_table_folds = _Row(3, 8, 10)
    table_rows_for_all_folds = _Row(5_000, 35_000, 60_000)  # more rows get fewer folds, down to three
    table_max_rows_for_folds = _Row(5_000, LARGE_TABLE, LARGE_TABLE)
    pretrained_max_rows_for_folds = _Row(1_000, 20_000, MIN_FINETUNING_ROWS)  # `best` fine-tunes on more
    other_max_rows_for_folds = _Row(1_000, 2_000, 5_000)
    image_folds = _Row(3, 3, 5)
    image_max_rows_for_folds = _Row(1_000, 1_000, 2_000)

    # Validations in a run. Cross-validation scores every row, so it validates less often.
    holdout_validations = _Row(3, 8, 8)
    fold_validations = _Row(3, 5, 5)

    # The ensemble: each class needs its own linear model, and a tree in each round. A refit trains again.
    linear_max_outputs = _Row(100, 300, 1000)
    trees_max_outputs = _Row(8, 12, 30)
    trees_rate = _Row(0.15, 0.07, 0.03)
    trees_rounds = _Row(300, 1000, 3000)
    large_trees_rate = _Row(0.2, 0.1, 0.05)
    large_trees_rounds = _Row(100, 250, 1200)
    feature_trees_max_rows = _Row(20_000, LARGE_TABLE, LARGE_TABLE)
    deep_trees_max_rows = _Row(0, LARGE_TABLE, LARGE_TABLE)
    extra_trees_max_rows = _Row(3_000, 10_000, 50_000)
    extra_trees_count = _Row(30, 30, 40)
    refits_ensemble = _Row(False, True, True)

    # A tabular network in an ensemble is small, since the folds and the other models do the averaging.
    ensemble_width = _Row(64, 128, 192)
    ensemble_width_on_few_rows = _Row(48, 96, 128)
    ensemble_depth = _Row(2, 3, 3)
    ensemble_dropout = _Row(0.0, 0.3, 0.3)
    ensemble_trunk_members = _Row(1, 1, 4)
    ensemble_trunk_members_in_folds = _Row(1, 1, 2)
    ensemble_epochs = _Row(4, 22, 40)
    ensemble_min_steps = _Row(80, 450, 800)
    ensemble_stops_early = _Row(False, True, True)
    ensemble_batch_size = _Row(256, 512, 512)

    # Any other tabular network averages its own trunk members: half as many where its inputs are costly.
    standalone_width = _Row(128, 192, 256)
    standalone_depth = _Row(2, 2, 3)
    standalone_trunk_members = _Row(4, 8, 16)
    standalone_epochs = _Row(5, 15, 30)
    standalone_min_steps = _Row(200, 400, 600)

    # N-grams train for less time in an ensemble, whose linear model fits the same n-grams to convergence.
    ngrams_max_width = _Row(64, 128, 256)
    ngrams_epochs = _Row(3.0, 6, 10)
    ngrams_min_steps = _Row(120, 250, 400)
    ngrams_min_steps_on_long_text = _Row(120, 500, 800)
    ngrams_epochs_in_ensemble = _Row(1.5, 3, 6)
    ngrams_min_steps_in_ensemble = _Row(60, 150, 300)

    # An LSTM is slow beside n-grams, above all when an ensemble needs one for each of several texts or folds.
    uses_lstm = _Row(False, True, True)
    uses_several_lstms = _Row(False, False, True)
    lstm_epochs = _Row(3, 6, 12)
    lstm_min_steps = _Row(200, 600, 1000)
    # In an ensemble, a narrow LSTM with large batches and high rates gains nearly as much, four times sooner.
    is_short_lstm_run_in_ensemble = _Row(True, True, False)
    hierarchical_epochs = _Row(3, 6, 10)
    lstm_decoder_epochs = _Row(3, 6, 10)
    lstm_decoder_min_steps = _Row(150, 250, 400)

    # A tagger is cheap beside the pretrained encoder that may be below it.
    tagger_hidden = _Row(64, 128, 192)
    tagger_epochs = _Row(4.0, 10, 20)
    tagger_min_steps = _Row(300, 1000, 2000)
    pretrained_tagger_epochs = _Row(0.7, 1.5, 4)

    # A frozen encoder's features are computed once, so its epochs are cheap. Fine-tuning runs it in each.
    finetunes_text = _Row(False, False, True)
    frozen_epochs = _Row(6, 12, 20)
    finetuning_epochs = _Row(1, 3, 4)
    pretrained_image_side = _Row(112, 154, 224)

    # The larger pretrained encoder-decoder is four times slower, which short titles can afford.
    large_seq2seq_for_titles = _Row(False, True, True)
    large_seq2seq_for_summaries = _Row(False, False, True)
    seq2seq_token_budget = _Row(100_000, 250_000, 1_000_000)
    seq2seq_max_epochs = _Row(4, 8, 12)
    seq2seq_beams = _Row(1, 4, 4)

    # A CNN's time grows with its pixels, channels and depth. A short run gets settings that learn sooner.
    cnn_image_side = _Row(48, 64, 96)
    cnn_first_channels = _Row(24, 32, 48)
    cnn_depth = _Row(1, 2, 2)
    cnn_epochs = _Row(3, 9, 20)
    cnn_min_steps = _Row(150, 400, 1200)
    is_short_image_run = _Row(True, False, False)

    # Permutation importance makes this many predictions, which take a few percent of a run's time.
    importance_predictions = _Row(8_000, 24_000, 100_000)
