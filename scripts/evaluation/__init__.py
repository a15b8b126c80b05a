"""The accuracy figures in docs/accuracy.md."""
