"""Bytes to text, for logs, label files and configs alike."""


def decode_text(data: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252."""
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")


def encoding_of(data: bytes) -> str:
    """The encoding that a byte order mark names, or else the first of the usual ones that fits."""
    if data.isascii():  # nothing to decide, and the import takes longer than reading most logs
        return "utf-8"
    from bs4 import UnicodeDammit

    return UnicodeDammit(data, user_encodings=["utf-8", "cp1252", "latin-1"]).original_encoding or "utf-8"
