"""Builds the protocol buffers and checksums of TensorFlow's formats, without importing TensorFlow.

The classes live in private descriptor pools, which cannot clash with TensorFlow's own.
"""

import re
import struct
from typing import Any

_FIELD = re.compile(r"(\w+) (\w+)(?:@(\d+))?(!|\||\[\]|=([^,]*))?")


def message_class(messages: dict[str, str], syntax: str = "proto2") -> Any:
    """Build the messages, given as names and field lists, and return the class of the first.

    Each field is "type name", then @ and its number unless that is its position, and then ! if it is
    required, [] if it is repeated, | if it is in the oneof "kind", or = and a default. A map is a repeated
    field whose type is named for it with "Entry" at the end.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="paceline.proto", syntax=syntax)
    field_proto = descriptor_pb2.FieldDescriptorProto
    labels = {"!": field_proto.LABEL_REQUIRED, "[]": field_proto.LABEL_REPEATED}
    for name, fields in messages.items():
        message = file.message_type.add(name=name, options={"map_entry": name.endswith("Entry")})
        if "|" in fields:
            message.oneof_decl.add(name="kind")
        specs = _FIELD.findall(fields)
        for position, (type_name, field_name, number, modifier, default) in enumerate(specs, 1):
            label = labels.get(modifier, field_proto.LABEL_OPTIONAL)
            field = message.field.add(
                name=field_name, number=int(number or position), label=label, default_value=default or None
            )
            if modifier == "|":
                field.oneof_index = 0
            if type_name in messages:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".{type_name}"
            else:
                field.type = getattr(field_proto, f"TYPE_{type_name.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(messages))))


def field_names(fields: str) -> list[str]:
    """Return the field names in the text of a protobuf message definition."""
    return [name for _, name, *_ in _FIELD.findall(fields)]


def masked_crc(content: bytes) -> bytes:
    """Return the CRC-32C of the content as four bytes, masked as in TFRecord and TensorBoard files."""
    import google_crc32c

    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
