"""Computes the checksum of TensorFlow's record files: TFRecord data and TensorBoard events."""

import struct


def masked_crc(content: bytes) -> bytes:
    """Return the CRC-32C of the content as four bytes, masked as TensorFlow does."""
    import google_crc32c

    crc = google_crc32c.value(content)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
