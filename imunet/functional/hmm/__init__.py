"""Inference in a hidden Markov model."""
