"""Bytes to text, for logs, label files and configs alike."""

from bs4 import UnicodeDammit

_ENCODINGS = ["utf-8", "cp1252", "latin-1"]  # tried in order where there is no byte order mark


def decode_text(data: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252."""
    return (UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup or "") if data else ""


def encoding_of(data: bytes) -> str:
    """The encoding that `decode_text` uses for these bytes, for decoding the rest of a long file in blocks."""
    return (UnicodeDammit(data, user_encodings=_ENCODINGS).original_encoding if data else None) or "utf-8"
