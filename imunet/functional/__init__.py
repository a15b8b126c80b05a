"""Kalman, HMM and kernel maths on tensors."""
