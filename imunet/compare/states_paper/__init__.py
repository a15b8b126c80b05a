"""The states paper's experiments."""
