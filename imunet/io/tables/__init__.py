"""Bytes to columns: files, text, sheets, stamps and loggers."""
