"""The default model."""

from imunet.models.recognizer.model import Recognizer

__all__ = ["Recognizer"]
