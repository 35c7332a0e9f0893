"""Protocol buffer classes from a short description, in a private pool that cannot clash with TensorFlow's."""

import re
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_FIELD = re.compile(r"(\w+) (\w+)(?:@(\d+))?(!|\[\]|=([^,]*))?")


def message_class(messages: dict[str, str]) -> Any:
    """The first message's class.

    Each field is "type name", then @ and its number unless that is its place, and then ! if it is required,
    [] if it is repeated, or = and a default.
    """
    file, kinds = descriptor_pb2.FileDescriptorProto(name="own.proto"), descriptor_pb2.FieldDescriptorProto
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for place, (kind, field_name, number, mark, default) in enumerate(_FIELD.findall(fields), 1):
            label = {"!": kinds.LABEL_REQUIRED, "[]": kinds.LABEL_REPEATED}.get(mark, kinds.LABEL_OPTIONAL)
            field = message.field.add(
                name=field_name, number=int(number or place), label=label, default_value=default or None
            )
            if kind in messages:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(messages))))


def field_names(fields: str) -> list[str]:
    return [name for _, name, *_ in _FIELD.findall(fields)]
