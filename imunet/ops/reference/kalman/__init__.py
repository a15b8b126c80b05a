"""The Kalman ops in plain torch."""

from imunet.ops.reference.kalman.loops import SCANS, kalman, kalman_backward

__all__ = ["SCANS", "kalman", "kalman_backward"]
