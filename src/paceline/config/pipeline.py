"""Translate a TensorFlow multi-task classifier's `pipeline.config` into Paceline's settings."""

import re
from collections.abc import Sequence
from typing import Any

from google.protobuf import text_format

from paceline import notices, storage
from paceline.config.user_config import UserConfig, Values
from paceline.errors import PacelineError, suggest
from paceline.protobufs import field_names, message_class

IMAGE = "input"
UNLIMITED_EPOCHS, PATIENCE = 1000, 5
_NEAREST_ENCODERS = {
    **{encoder: encoder for encoder in ("cnn", "resnet", "pretrained")},
    **dict.fromkeys(("inception_v3", "inception_v4", "resnet_v2_50", "nasnet_mobile"), "resnet"),
    **dict.fromkeys(("mobile_nets", "mobilenet_v2"), "cnn"),
}
_READER_EXTRAS = (
    *("num_examples", "num_threads", "prefetch_queue_capacity", "eval_batch_mode"),
    *("fraction_of_examples_in_queue", "num_batches_past_min_queue_size"),
)
_IGNORED_FIELDS = {
    "train_input_reader": _READER_EXTRAS,
    "eval_input_reader": (*_READER_EXTRAS, "batch_size", "shuffle", "num_epochs"),
    "train_config": ("scopes_or_names_for_update_ops",),
    "eval_config": ("num_examples", "checkpoint_to_restore"),
}
_EXTRACTOR_SCOPE = re.compile(r"(inception|resnet_v|mobile_?net|nasnet)[^/]*/?", re.IGNORECASE)

_MESSAGES = {
    "Pipeline": "Model model, TrainConfig train_config, Reader train_input_reader, EvalConfig eval_config, "
    "Reader eval_input_reader",
    "Model": "string extractor!, Label multi_task_label[]",
    "Label": "string name!, int64 num=0, int64 starts_from=1, string loss_config=cross_entropy, "
    "bool has_accuracy=true, bool apply_logits=true",
    "Reader": "Records tf_record_input_reader, int64 batch_size, bool shuffle=true, int64 num_epochs=0, "
    "int64 num_examples, int64 image_height!, int64 image_width!, int64 image_channels!, "
    "LabelName multi_task_label_name[], int64 num_threads=4, int64 prefetch_queue_capacity=5, "
    "bool eval_batch_mode=false, double fraction_of_examples_in_queue, int64 num_batches_past_min_queue_size",
    "Records": "string input_path!",
    "LabelName": "string name!, string dtype=int64, string casttype, string decodetype, int64 shape[]",
    "TrainConfig": "int64 num_steps=0, double learning_rate=0.001, int64 log_frequency=10, "
    "double keep_checkpoint_every_n_minutes=1, bool eval_while_training=false, "
    "string from_classification_checkpoint, string fine_tune_checkpoint, string exclude_from_fine_tune[], "
    "string include_from_fine_tune[], string scopes_or_variables_to_train[], "
    "string scopes_or_names_for_update_ops[], bool is_training=true, "
    "bool eval_while_training_is_training=false",
    "EvalConfig": "int64 num_examples, string checkpoint_to_restore",
}
_TEXT = r""""[^"\n]*"|'[^'\n]*'"""
_BARE_NAMES = re.compile(rf"\bmulti_task_label_name\s*:\s*({_TEXT}|\[(?:\s*(?:{_TEXT})\s*,?)+\s*\])")
_DETECTOR = re.compile(r"^[^#\n]*\b(ssd|faster_rcnn|center_net|experimental_model)\s*:?\s*\{", re.MULTILINE)


def translate(text: str, location: str) -> UserConfig:
    """Return the config that is equivalent to the text of the `pipeline.config` at `location`."""
    name = storage.redact(location)
    pipeline, folder = _parse_pipeline(text, name), storage.parent(storage.resolve(location))
    for section in ("model", "train_input_reader"):
        if not pipeline.HasField(section):
            raise PacelineError(f"{name}: there is no {section}. Add one.")
    config, reader = pipeline.train_config, pipeline.train_input_reader
    if config.eval_while_training_is_training:
        raise PacelineError(
            f"{name}: eval_while_training_is_training would score with dropout on, "
            "and Paceline scores only in evaluation mode. Remove the field."
        )
    heads, train = _translate_heads(pipeline, name), _find_records(reader, folder, name)
    values: Values = {
        "data": {"train": train, "read": {"format": "tfrecord"}, "shuffle": reader.shuffle},
        "inputs": {IMAGE: _translate_image(pipeline, name)},
        "heads": heads,
        "train": {
            "optimizer": {"type": "adamw", "lr": config.learning_rate, "weight_decay": 0.0},
            "schedule": {"type": "constant", "warmup": 0},
            **({"batch_size": reader.batch_size} if reader.HasField("batch_size") else {}),
        },
        "log": {"every": config.log_frequency},
        "checkpoint": {"every": f"{60 * config.keep_checkpoint_every_n_minutes or 60:g}s"},
        "evaluate": {"every": "1 epoch"},
    }
    if has_limit := bool(config.num_steps or reader.num_epochs):
        values["train"] |= {"steps": config.num_steps or None, "epochs": reader.num_epochs or None}
        values["data"]["valid"] = 0.0
    else:
        values["train"] |= {"epochs": UNLIMITED_EPOCHS, "patience": PATIENCE}
        notices.inform(
            f"{name} sets no step or epoch limit, so training runs until early stopping (train.patience)."
        )
    if pipeline.HasField("eval_input_reader"):
        split = "valid" if config.eval_while_training or not has_limit else "test"
        values["data"][split] = _find_records(pipeline.eval_input_reader, folder, name)
    values |= _translate_transfer(config, list(heads), folder, name)

    ignored = [
        f"{section}.{field.name}"
        for section, fields in _IGNORED_FIELDS.items()
        for field, _ in getattr(pipeline, section).ListFields()
        if field.name in fields
    ]
    if ignored:
        notices.inform(
            f"{name}: these fields have no meaning here and are passed over: {', '.join(ignored)}."
        )
    out = config.from_classification_checkpoint
    return UserConfig(values, places={(): name}, out=storage.resolve(out, folder) if out else None)


def _find_records(reader: Any, folder: str, name: str) -> str:
    """Return the path or glob of an input reader's TFRecord files."""
    if not reader.HasField("tf_record_input_reader"):
        raise PacelineError(f"{name}: a reader has no tf_record_input_reader. Add one with its input_path.")
    location = _resolve_path(reader.tf_record_input_reader.input_path, folder)
    return storage.join(location, "*") if storage.is_folder(location) else location


def _resolve_path(path: str, folder: str) -> str:
    """Resolve a path from the config's folder, or else from the working folder, where TensorFlow looked."""
    in_config_folder, in_working_folder = storage.resolve(path, folder), storage.resolve(path)
    if not storage.glob(in_config_folder) and storage.glob(in_working_folder):
        return in_working_folder
    return in_config_folder


def _translate_image(pipeline: Any, name: str) -> Values:
    """Return the image input's settings, from the readers' image shape and the model's extractor."""

    def shape_of(reader: Any) -> list[int]:
        return [reader.image_height, reader.image_width, reader.image_channels]

    shape, extractor = shape_of(pipeline.train_input_reader), pipeline.model.extractor
    eval_shape = shape_of(pipeline.eval_input_reader)
    if pipeline.HasField("eval_input_reader") and eval_shape != shape:
        raise PacelineError(
            f"{name}: the readers' images differ in shape, {shape} and {eval_shape}. Make them equal."
        )
    if extractor not in _NEAREST_ENCODERS:
        hint = suggest(extractor, _NEAREST_ENCODERS)
        raise PacelineError(f'{name}: there is no extractor "{extractor}". {hint}')
    encoder = _NEAREST_ENCODERS[extractor]
    image = {"type": "image", "raw_shape": shape, "encoder": {"type": encoder}}
    if encoder != extractor:
        notices.inform(
            f"Paceline has no {extractor}, and uses its nearest encoder, {encoder} (inputs.{IMAGE}.encoder)."
        )
    if extractor == "pretrained":
        return image
    channels = 1 if shape[2] < 3 else 3
    return image | {"size": shape[:2], "channels": channels, "augment": {"crop": 0.0, "flip": False}}


def _translate_heads(pipeline: Any, name: str) -> Values:
    """Return a head's settings for each `multi_task_label`."""
    heads: Values = {}
    for label in pipeline.model.multi_task_label:
        place = f'{name}: multi_task_label "{label.name}"'
        if label.name in heads:
            raise PacelineError(f"{place} is given twice. Keep one.")
        if label.loss_config not in ("cross_entropy", "l1", "l2"):
            raise PacelineError(
                f'{place} has loss_config "{label.loss_config}". Choose cross_entropy, l1 or l2.'
            )
        head = {"loss": label.loss_config, "layer": "linear" if label.apply_logits else "none"}
        if label.loss_config != "cross_entropy" and label.num <= 1:
            heads[label.name] = {"type": "number", **head}
        else:
            classes = {"first_label": label.starts_from, "classes": label.num or None}
            metrics: list[str] | None = None if label.has_accuracy else []
            heads[label.name] = {"type": "category", **head, **classes, "metrics": metrics}
    if not heads:
        raise PacelineError(
            f"{name}: the model has no multi_task_label, so there is nothing to predict. Add one."
        )
    for reader in (pipeline.train_input_reader, pipeline.eval_input_reader):
        for feature in reader.multi_task_label_name:
            if feature.name in heads and (any(size != 1 for size in feature.shape) or feature.decodetype):
                raise PacelineError(
                    f'{name}: label "{feature.name}" has a shape or a decodetype, '
                    "but each label must be one plain number in its record. Write the records that way."
                )
    return heads


def _translate_transfer(config: Any, heads: list[str], folder: str, name: str) -> Values:
    """Return the `freeze` and `start_from` settings for the fine-tuning fields of `train_config`."""

    def patterns(scopes: Sequence[str]) -> list[str]:
        found = (_translate_scope(scope.strip(), heads) for text in scopes for scope in text.split(","))
        return list(dict.fromkeys(found))

    values: Values = {"freeze": {"all_but": patterns(config.scopes_or_variables_to_train) or None}}
    values["freeze"]["statistics"] = not config.is_training
    if config.fine_tune_checkpoint:
        run = _resolve_path(config.fine_tune_checkpoint, folder)
        if not any(storage.exists(storage.join(run, path)) for path in ("model.json", "model/model.json")):
            raise PacelineError(
                f'{name}: fine_tune_checkpoint "{storage.redact(config.fine_tune_checkpoint)}" is not a '
                "Paceline run, and TensorFlow checkpoints cannot be read. Remove the field, "
                'and set extractor: "pretrained" to start from ImageNet weights.'
            )
        load, skip = patterns(config.include_from_fine_tune), patterns(config.exclude_from_fine_tune)
        values["start_from"] = {"run": run, "load": load or ["*"], "skip": skip}
    return values


def _translate_scope(scope: str, heads: list[str]) -> str:
    """Return the tensor name pattern that corresponds to a TensorFlow variable scope."""
    if "logits" in scope.lower():
        matching = [head for head in heads if head in scope.split("/")]
        return f"heads.{matching[0]}" if matching else "heads"
    return "encoders" if _EXTRACTOR_SCOPE.fullmatch(scope) else scope


def _parse_pipeline(text: str, name: str) -> Any:
    """Parse a `pipeline.config` into a protobuf message. `name` is the file's name in error messages."""
    if detector := _DETECTOR.search(text):
        raise PacelineError(
            f"{name}: this is an object-detection pipeline.config ({detector[1]}), and Paceline does not "
            "detect objects. It reads the config of a multi-task classifier, whose model has an extractor."
        )

    def as_messages(match: re.Match[str]) -> str:
        """Expand older files' bare label names into messages, keeping the line numbers for errors."""
        names = " ".join(f"multi_task_label_name {{ name: {text} }}" for text in re.findall(_TEXT, match[1]))
        return names + "\n" * match[0].count("\n")

    pipeline = message_class(_MESSAGES)()
    try:
        text_format.Parse(_BARE_NAMES.sub(as_messages, text), pipeline)
    except text_format.ParseError as error:
        place = f"{name}:{error.GetLine()}" if error.GetLine() else name
        if unknown := re.search(r'type "(\w+)" has no field named "(\w+)"', str(error)):
            hint = suggest(unknown[2], field_names(_MESSAGES[unknown[1]]))
            raise PacelineError(f'{place}: unknown field "{unknown[2]}". {hint}') from None
        cause = re.sub(r"^\d+:\d+ : ", "", str(error)).rstrip(".")
        raise PacelineError(
            f"{place}: this is not protobuf text: {cause}. Check the braces and quotes."
        ) from None
    if absent := pipeline.FindInitializationErrors():
        raise PacelineError(f"{name}: {', '.join(absent)} must be given. Add it.")
    return pipeline
