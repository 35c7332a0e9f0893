"""Builds protocol buffer classes from a short spec, in a private pool that cannot clash with TensorFlow."""

import re
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_FIELD = re.compile(r"(\w+) (\w+)(?:@(\d+))?(!|\[\]|=([^,]*))?")


def message_class(messages: dict[str, str]) -> Any:
    """Build the messages, given as names and field lists, and return the class of the first.

    Each field is "type name", then @ and its number unless that is its position, and then ! if it is
    required, [] if it is repeated, or = and a default.
    """
    file, field_proto = (
        descriptor_pb2.FileDescriptorProto(name="own.proto"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for position, (type_name, field_name, number, modifier, default) in enumerate(
            _FIELD.findall(fields), 1
        ):
            label = {"!": field_proto.LABEL_REQUIRED, "[]": field_proto.LABEL_REPEATED}.get(
                modifier, field_proto.LABEL_OPTIONAL
            )
            field = message.field.add(
                name=field_name, number=int(number or position), label=label, default_value=default or None
            )
            if type_name in messages:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field_proto, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(messages))))


def field_names(fields: str) -> list[str]:
    return [name for _, name, *_ in _FIELD.findall(fields)]
