"""The Kalman filter as a module, and how it is fitted."""

from imunet.nn.kalman.em import KalmanStatistics
from imunet.nn.kalman.module import KalmanFilter

__all__ = ["KalmanFilter", "KalmanStatistics"]
