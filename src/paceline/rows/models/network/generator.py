"""Export of a text head's fine-tuned encoder-decoder in the transformers format."""

from typing import Any

from paceline import notices
from paceline.config.heads import pretrained_sources
from paceline.errors import quote_all
from paceline.rows.columns.preprocessor import Preprocessor
from paceline.rows.models.network.backend import open_network
from paceline.run.pretrained import save_folder
from paceline.run.saved import SavedModel


def save_generator(saved: SavedModel, folder: str) -> None:
    """Save the first pretrained text head's model and tokenizer to a folder that transformers can load."""
    preprocessor = Preprocessor.from_files(saved.files)
    head, source = next(iter(pretrained_sources(saved.config().heads).items()))
    if others := [name for name in preprocessor.heads if name != head]:
        notices.warn(f'The folder only writes "{head}". For {quote_all(others)}, use the run itself.')
    task: Any = open_network(saved, preprocessor).task
    task = task.copies[-1] if hasattr(task, "copies") else task  # with cross-validation, use the refit
    subwords: Any = preprocessor.inputs[source][0]
    save_folder(
        task.encoder_of[source].model,
        subwords.exported_tokenizer(),
        folder,
        model_max_length=subwords.max_tokens,
    )
