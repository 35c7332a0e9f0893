"""TFRecord files, written without Paceline's own code."""

import struct

from tensorboardX.record_writer import masked_crc32c


def field(number, content):
    size = len(content)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + content


def record(**features):
    """A tf.Example, encoded by hand and framed with another library's checksum."""
    entries = b""
    for name, values in features.items():
        if values and isinstance(values[0], bytes):
            feature = field(1, b"".join(field(1, value) for value in values))
        elif values and isinstance(values[0], float):
            feature = field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
        else:
            feature = field(3, field(1, bytes(values)))
        entries += field(1, field(1, name.encode()) + field(2, feature))
    payload = field(1, entries)
    length = struct.pack("<Q", len(payload))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, payload))
