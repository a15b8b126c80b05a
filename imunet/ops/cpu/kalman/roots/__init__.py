"""The Kalman ops on square roots: many times slower than the passes, but they subtract no covariances."""

from imunet.ops.cpu.kalman.roots.sequences import estimate, gradients

__all__ = ["estimate", "gradients"]
