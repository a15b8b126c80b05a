"""Triton bodies."""
