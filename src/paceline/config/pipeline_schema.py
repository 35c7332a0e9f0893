"""Define the protobuf messages of `pipeline.config`, and parse its text format."""

import re
from typing import Any

from google.protobuf import text_format

from paceline.errors import PacelineError, suggest
from paceline.protobufs import field_names, message_class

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


def parse(text: str, name: str) -> Any:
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
