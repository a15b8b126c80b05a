"""Differentiable modules."""
