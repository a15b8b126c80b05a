"""The figures in docs/labels.md: what labels from speed hold, and what training on them or on own classes gains."""
