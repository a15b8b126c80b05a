"""Findings against labels, and the score of a trip."""
