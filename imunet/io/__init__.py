"""Logs and labels in, results out."""
