"""Read a pretrained model's configuration from a folder or the Hugging Face hub, without its weights."""

import contextlib
import json
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError

from paceline import notices, process
from paceline.config.user_config import Values
from paceline.data.downloads import (
    FOLDER_REMEDY,
    Snapshot,
    download_error,
    hidden_progress_bars,
    open_snapshot,
)
from paceline.errors import PacelineError, import_extra

T = TypeVar("T")

_CONFIG, _IMAGE_PROCESSOR, _PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
_POOLING = "1_Pooling/config.json"
_LENGTH = "sentence_bert_config.json"
_PROMPTS = "config_sentence_transformers.json"
_FILES = (_CONFIG, _IMAGE_PROCESSOR, _PROCESSOR, _POOLING, _LENGTH, _PROMPTS)
_POOLINGS = {"cls": "first", "lasttoken": "last", "max": "max", "mean": "mean"}
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_IMAGE_KEYS = "size", "crop_size", "do_center_crop", "do_normalize", "image_mean", "image_std"


@dataclass(frozen=True)
class PretrainedInfo:
    """The configuration files of a pretrained model, and the settings that follow from them."""

    name: str
    revision: str | None
    """This is the commit on the hub, or None for a local folder."""
    files: dict[str, Values]
    snapshot: Snapshot | None = None
    """This locates the cached files of a model on the hub."""

    @property
    def architecture(self) -> Values:
        """Return the transformers config, from which the model can be built offline."""
        left_out = ("id2label", "label2id", "_name_or_path")
        return {key: value for key, value in self.files[_CONFIG].items() if key not in left_out}

    @property
    def has_decoder(self) -> bool:
        return bool(self.architecture.get("is_encoder_decoder"))

    @property
    def width(self) -> int:
        """Return the hidden size."""
        return self._get_size("hidden_size", "d_model", "n_embd", "dim") or 768

    @property
    def blocks(self) -> int | None:
        """Return the number of layers, if the config gives it."""
        return self._get_size("num_hidden_layers", "num_layers", "encoder_layers", "n_layers", "n_layer")

    @property
    def positions(self) -> int | None:
        """Return the maximum sequence length in tokens, if the config gives it."""
        return self._get_size("max_position_embeddings", "n_positions")

    @property
    def trained_max_tokens(self) -> int | None:
        """Return the sequence length that a sentence-transformers model was trained on, or else None."""
        if length := self._get_embedding_settings(_LENGTH).get("max_seq_length"):
            return int(length)
        if not self.files[_POOLING]:
            return None
        # Since version 5.4, sentence-transformers keeps the length in the tokenizer alone.
        length = int(self.tokenizer().model_max_length)
        return length if length < 1 << 30 else self.positions  # transformers writes "no limit" as 1e30.

    @property
    def pooling(self) -> str:
        """Return the pooling that the model was trained with, or "mean" if it is unknown or unsupported."""
        settings = self._get_embedding_settings(_POOLING)
        modes = settings.get("pooling_mode") or [
            re.sub(r"^pooling_mode_|_tokens?$", "", key)
            for key, value in settings.items()
            if key.startswith("pooling_mode_") and value
        ]
        modes = [modes] if isinstance(modes, str) else modes or ["mean"]
        if len(modes) == 1 and modes[0] in _POOLINGS:
            return _POOLINGS[modes[0]]
        notices.warn(
            f'"{self.name}" was trained with {" and ".join(modes)} pooling, which Paceline does not have. '
            "It is read with mean pooling (pooling of its encoder)."
        )
        return "mean"

    @property
    def prompt(self) -> str:
        """Return the classification prompt, or else the default one. Retrieval prompts must be asked for."""
        settings = self._get_embedding_settings(_PROMPTS)
        prompts = {name.lower(): text for name, text in (settings.get("prompts") or {}).items()}
        default_name = str(settings.get("default_prompt_name")).lower()
        return prompts.get("classification") or prompts.get(default_name, "")

    @property
    def image_size(self) -> int | list[int]:
        """Return the expected image size, as one side or as [height, width]."""
        settings, config = self._get_image_settings(), self.architecture
        size = (settings.get("do_center_crop", True) and settings.get("crop_size")) or settings.get("size")
        if isinstance(size, dict):
            size = size.get("shortest_edge") or (size.get("height") and [size["height"], size["width"]])
        return size or config.get("vision_config", config).get("image_size") or 224

    @property
    def pixel_statistics(self) -> tuple[list[float], list[float]]:
        """Return the mean and the standard deviation of each channel, for pixels from 0 to 1."""
        if not (settings := self._get_image_settings()):
            notices.warn(
                f'"{self.name}" has no {_IMAGE_PROCESSOR}, so its images are normalised as for ImageNet. '
                "If it was trained otherwise, save its image processor in its folder."
            )
        mean, std = settings.get("image_mean") or _IMAGENET[0], settings.get("image_std") or _IMAGENET[1]
        if settings.get("do_normalize") is False:
            mean, std = 0.0, 1.0
        factor = settings.get("rescale_factor") or 1 / 255
        scale = round(255 * factor, 9) if settings.get("do_rescale", True) else 255

        def by_channel(values: Any) -> list[float]:
            return [value / scale for value in (values if isinstance(values, list | tuple) else [values] * 3)]

        return by_channel(mean), by_channel(std)

    def download_weights(self) -> None:
        """Fetch the weights of a model on the hub, unless they are cached."""
        if not self.snapshot or (files := self.snapshot.sizes) is None:
            return
        # Left to itself, transformers would ask a service on the hub to convert the model.
        if not any(file.endswith(".safetensors") for file in files):
            raise PacelineError(
                f'The pretrained model "{self.name}" has no safetensors weights, and other formats can run '
                f"code. Choose another model, or {FOLDER_REMEDY}."
            )
        shards = "model.safetensors.index.json", "model-*-of-*.safetensors"
        self.snapshot.download(*(["model.safetensors"] if "model.safetensors" in files else shards))

    def tokenizer(self) -> Any:
        """Load the model's tokenizer with transformers, and raise an error if it has none."""
        options = {"revision": self.revision, "trust_remote_code": False}
        if "num_channels" in self.architecture and "vocab_size" not in self.architecture:
            raise PacelineError(
                f'The pretrained model "{self.name}" does not read text. Choose one that does.'
            )
        if self.snapshot:
            patterns = ["vocab.txt", "vocab.json", "merges.txt", "*.model"]
            if "tokenizer.json" in (self.snapshot.sizes or {}):
                patterns = ["tokenizer.json"]
            self.snapshot.download("tokenizer_config.json", *patterns)
        tokenizer = load_with_transformers(
            self.name, lambda library: library.AutoTokenizer.from_pretrained(self.name, **options)
        )
        # Where its files are missing, transformers makes one that has only the special tokens.
        is_fast = hasattr(tokenizer, "backend_tokenizer")
        if not is_fast or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise PacelineError(
                f'The pretrained model "{self.name}" has no tokenizer, so it does not read text. Choose a '
                "text model, or save its tokenizer in its folder."
            )
        return tokenizer

    def _get_embedding_settings(self, file: str) -> Values:
        """Return one of the files that every sentence-transformers model lists in its modules.json."""
        if self.snapshot and self.snapshot.is_known_absent("modules.json"):
            return self.files[file]
        return self._get_settings(file, "set the pooling, prompt and max_tokens of its encoder")

    def _get_image_settings(self) -> Values:
        """Return the image processor's settings, which transformers 5 nests in those of a processor."""
        settings = self.files[_PROCESSOR].get("image_processor") or self._get_settings(
            _IMAGE_PROCESSOR, FOLDER_REMEDY
        )
        kind = settings.get("image_processor_type") or settings.get("feature_extractor_type")
        if not kind or settings.keys() >= {"size", "image_mean", "image_std"}:
            return settings
        # What a file leaves out is the default of its class. Only the Pil classes need no torchvision.
        name = re.sub(r"(FeatureExtractor|ImageProcessor\w*)$", "ImageProcessorPil", kind)
        processor = load_with_transformers(self.name, lambda library: getattr(library, name, None))
        defaults = {key: getattr(processor, key, None) for key in _IMAGE_KEYS}
        return {key: value for key, value in defaults.items() if value is not None} | settings

    def _get_settings(self, file: str, alternative: str) -> Values:
        """Return a file's content. Defaults stand in for it only if the model is known not to have it."""
        if self.snapshot and self.snapshot.may_lack(file):
            raise PacelineError(
                f'Cannot tell how "{self.name}" reads its input: its {file} has not been downloaded, and '
                f"the hub cannot be reached. Run this once with a connection, or {alternative}."
            )
        return self.files[file]

    def _get_size(self, *keys: str) -> int | None:
        """Return the first positive integer that the config has under one of `keys`, or None."""
        config = self.architecture.get("text_config") or self.architecture
        sizes = (config.get(key) for key in keys)
        return next((size for size in sizes if isinstance(size, int) and size > 0), None)


def load_pretrained_info(name: str, revision: str | None = None) -> PretrainedInfo:
    """Load the configuration of a pretrained model from a local folder or the hub."""
    snapshot = None
    if os.path.isdir(name):
        if revision:
            raise PacelineError(f'"{name}" is a folder, so a revision has no effect. Leave it out.')
        folder = Path(name)
    elif re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        snapshot = open_snapshot(name, revision, _FILES)
        folder, revision = snapshot.folder, snapshot.folder.name
    else:
        raise PacelineError(
            f'There is no folder "{name}". Name a model on the Hugging Face hub, or {FOLDER_REMEDY}.'
        )
    files = {file: _read_json(folder / file) for file in _FILES}
    if "model_type" not in files[_CONFIG]:
        raise PacelineError(
            f'"{name}" is not a transformers model: it has no {_CONFIG} with a model_type. Name one, or '
            f"{FOLDER_REMEDY}."
        )
    return PretrainedInfo(name, revision, files, snapshot)


def load_with_transformers(name: str, load: Callable[[Any], T]) -> T:
    """Call `load` with the transformers module, silencing its logs and explaining its errors."""
    transformers = import_extra("transformers", "pretrained", "A pretrained model")
    from huggingface_hub.errors import HTTPError, StrictDataclassError

    try:
        with _silence_transformers(transformers.logging):
            return load(transformers)
    except (
        *(OSError, ValueError, KeyError, TypeError, ImportError),
        *(SafetensorError, HTTPError, StrictDataclassError),
    ) as error:
        cause = " ".join(line.strip() for line in str(error).strip().splitlines()[:2])
        raise download_error(name, error) or PacelineError(
            f'Cannot load the pretrained model "{name}": {cause} It needs safetensors weights and an '
            "architecture that transformers knows, since a model's own code is never run."
        ) from None


@contextlib.contextmanager
def _silence_transformers(logging: Any) -> Iterator[None]:
    """Silence transformers until the end of the block. A program that calls Paceline keeps its settings."""
    logger = logging.get_logger()
    level = logger.level
    logger.setLevel(logging.ERROR)
    hook = logging.set_tqdm_hook(
        lambda make, arguments, options: make(*arguments, **options | {"disable": True})
    )
    try:
        with hidden_progress_bars():
            yield
    finally:
        logging.set_tqdm_hook(hook)
        if not process.is_tuned():
            logger.setLevel(level)


def _read_json(file: Path) -> Values:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError) as error:
        raise PacelineError(f"{file}: this file is damaged ({error}). Fetch the model again.") from None
