"""The `Family` of language models. Modules that are slow to import are imported only when needed."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from paceline.config.schema import Config
from paceline.config.user_config import UserConfig
from paceline.data.cells import arrow
from paceline.data.read.limits import batched
from paceline.errors import PacelineError
from paceline.language.dataset import TextDataset, open_dataset
from paceline.language.model import LanguageModel
from paceline.language.numpy_rnn import can_generate_in_numpy
from paceline.language.onnx import OnnxLanguageBackend
from paceline.language.plan import plan
from paceline.language.prepared import PreparedText, prepare
from paceline.language.stream import LanguageBackend
from paceline.language.tokenizers import Tokenizer, load_tokenizer
from paceline.language.trained import TOKENIZER, TrainedLanguage
from paceline.metrics import Evaluation
from paceline.process import freeze_imports
from paceline.run.family import Family, Inspection, Options, RowScores
from paceline.run.onnx import open_session
from paceline.run.record import Analysis, Measure
from paceline.run.resume import RunLock
from paceline.run.saved import GRAPH, Files, SavedModel

if TYPE_CHECKING:
    from paceline.run.folder import Result
    from paceline.run.graph import Graph
    from paceline.run.session import Session
    from paceline.run.training import TrainContext, Training

_WINDOWS_PER_TABLE = 32
"""Writing a table has a fixed cost, so this many windows are joined into one."""
_COLUMN_TYPES = {"tokens": int, "log_probability": float, "perplexity": float}


class LanguageFamily(Family):
    """Implements `Family` for language models."""

    description = "a language model"
    foreign_sections: tuple[str, ...] = ("inputs", "heads", "trunk", "blend", "calibrate")
    foreign_options = ("top_k", "min_confidence", "explain", "probabilities", "interval", "errors", "by")
    open, plan, public_model = staticmethod(open_dataset), staticmethod(plan), LanguageModel

    def check(self, user_config: UserConfig, head: int) -> Inspection:
        return open_dataset(user_config).inspect()

    def prepare(
        self, dataset: TextDataset, config: Config, files: Files | None, lock: RunLock | None
    ) -> PreparedText:
        return prepare(dataset, config, files)

    def fit(self, prepared: PreparedText, session: "Session") -> "Result":
        with freeze_imports():
            from paceline.run.trainer import train_alone

        return train_alone(session, lambda context: self.training(prepared, context))

    def training(self, prepared: PreparedText, context: "TrainContext") -> "Training":
        from paceline.language.training import LanguageTraining

        return LanguageTraining(prepared, context)

    def load(self, saved: SavedModel) -> TrainedLanguage:
        tokenizer = load_tokenizer(saved.files[TOKENIZER])
        model = TrainedLanguage(saved, partial(_open_network, saved, tokenizer), tokenizer)
        if not can_generate_in_numpy(saved):
            model.network  # noqa: B018 - open it now, so that any error is raised on loading
        return model

    def graph(self, saved: SavedModel) -> "Graph":
        """Return the network in the form that the ONNX exporter traces."""
        from paceline.language.backend import open_network
        from paceline.language.graph import LanguageGraph

        return LanguageGraph(open_network(saved, load_tokenizer(saved.files[TOKENIZER])))

    def save_generator(self, saved: SavedModel, folder: str) -> None:
        """Save a fine-tuned pretrained model and its tokenizer to a folder that transformers can load."""
        from paceline.run.pretrained import save_folder

        model: Any = self.load(saved)
        save_folder(model.network.network.model, model.tokenizer.definition, folder)

    def predict(self, model: TrainedLanguage, source: str, options: Options) -> Iterator[pa.Table]:
        """Yield tables with a row for each token of the file, or for each line with `options.lines`."""
        corpus, any_text = model.open(source), False
        if options.lines and options.cache:
            raise PacelineError(
                "--lines reads each line on its own, so a cache has nothing to recall. Leave out one."
            )
        by_line = (model.line_scores(block.removesuffix("\n").split("\n")) for block in corpus.blocks())
        chunks = by_line if options.lines else model.predictions(corpus.blocks(), options.cache)
        tables = (
            pa.Table.from_arrays(
                [arrow.typed(v, _COLUMN_TYPES.get(n, str)) for n, v in chunk.items()], list(chunk)
            )
            for chunk in chunks
        )
        for joined in batched(tables, lambda table: table.nbytes, _WINDOWS_PER_TABLE):
            any_text = True
            yield pa.concat_tables(joined).combine_chunks()
        if not any_text:
            raise PacelineError(f"{corpus.name}: this file holds no text. Give one that does.")

    def evaluate(self, model: TrainedLanguage, source: str, options: Options) -> tuple[Evaluation, Analysis]:
        return model.score(model.open(source), options.cache).metrics, {}

    def score_rows(
        self, model: TrainedLanguage, source: str
    ) -> tuple[Evaluation, dict[str | None, list[RowScores]]]:
        """Return a file's metrics, and the scores of its blocks for paired comparisons."""
        scored = model.score(model.open(source), in_blocks=True)
        blocks: Analysis = {"block_losses": scored.block_losses, "block_bits": scored.block_bits}
        return scored.metrics, self.stored_row_scores(blocks)

    def stored_row_scores(self, analysis: Analysis) -> dict[str | None, list[RowScores]]:
        """Return the blocks' scores from a run's analysis, negated so that higher is better."""
        blocks = {"loss": analysis.get("block_losses"), "bits_per_byte": analysis.get("block_bits")}
        row_scores = [
            RowScores(Measure(name, sign=-1), np.arange(len(values)), -np.array(values, float))
            for name, values in blocks.items()
            if values
        ]
        return {None: row_scores} if row_scores else {}


def _open_network(saved: SavedModel, tokenizer: Tokenizer) -> LanguageBackend:
    """Return the ONNX backend for an export, and otherwise the PyTorch one."""
    if GRAPH in saved.files:
        return OnnxLanguageBackend(open_session(saved))
    from paceline.language.backend import open_network

    return open_network(saved, tokenizer)


FAMILY = LanguageFamily()
