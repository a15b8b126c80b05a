"""The events paper's experiments."""
