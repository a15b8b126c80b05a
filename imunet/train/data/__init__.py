"""The drives that a run learns from."""

from imunet.train.data.module import DriveData

__all__ = ["DriveData"]
