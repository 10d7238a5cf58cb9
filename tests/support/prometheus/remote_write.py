"""A minimal remote-write client that stores historical samples and native histograms."""

import struct
from typing import NamedTuple

import requests


class NativeHistogram(NamedTuple):
    """A native histogram whose observations all equal `observed_value`, in the bucket that ends at 2 ** `exponent`."""

    count: int
    observed_value: float
    exponent: int


def write_series(url, series):
    """Send `series`, pairs of labels and a list of (Unix time in seconds, value), to the server at `url`."""
    message = b"".join(_encode_bytes_field(1, _encode_series(labels, points)) for labels, points in series)
    snappy = (
        _encode_varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
    )  # uncompressed: a single Snappy literal
    headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
    response = requests.post(f"{url}/api/v1/write", snappy, headers=headers, timeout=30)
    assert response.ok, response.text


def _encode_series(labels, points):
    fields = [
        _encode_bytes_field(1, _encode_bytes_field(1, key.encode()) + _encode_bytes_field(2, labels[key].encode()))
        for key in sorted(labels)
    ]
    for at, value in points:
        if isinstance(value, NativeHistogram):
            span = _encode_bytes_field(
                11, _encode_int_field(1, _encode_zigzag(value.exponent)) + _encode_int_field(2, 1)
            )
            totals = _encode_int_field(1, value.count) + _encode_double_field(3, value.count * value.observed_value)
            fields.append(
                _encode_bytes_field(
                    4,
                    totals
                    + span
                    + _encode_int_field(12, _encode_zigzag(value.count))
                    + _encode_int_field(15, at * 1000),
                )
            )
        else:
            fields.append(_encode_bytes_field(2, _encode_double_field(1, value) + _encode_int_field(2, at * 1000)))
    return b"".join(fields)


def _encode_varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _encode_varint(number >> 7)


def _encode_zigzag(number):
    return 2 * number if number >= 0 else -2 * number - 1


def _encode_int_field(field, number):
    return _encode_varint(field << 3) + _encode_varint(number)


def _encode_double_field(field, number):
    return _encode_varint(field << 3 | 1) + struct.pack("<d", number)


def _encode_bytes_field(field, content):
    return _encode_varint(field << 3 | 2) + _encode_varint(len(content)) + content
