"""The Kalman ops on a CPU."""

from imunet.ops.cpu.kalman.handover import kalman, kalman_backward

__all__ = ["kalman", "kalman_backward"]
