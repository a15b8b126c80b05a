"""Training the default model."""

from imunet.train.recognizer.task import RecognizerTask

__all__ = ["RecognizerTask"]
