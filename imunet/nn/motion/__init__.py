"""Speed, and acceleration without the gravity that slope and tilt leak into it."""

from imunet.nn.motion.basic import BasicMotion
from imunet.nn.motion.cued import CuedMotion
from imunet.nn.motion.estimator import REQUIRED_OUTPUTS, MotionEstimator
from imunet.nn.motion.kalman import UNITS, KalmanMotion

__all__ = ["REQUIRED_OUTPUTS", "UNITS", "BasicMotion", "CuedMotion", "KalmanMotion", "MotionEstimator"]
