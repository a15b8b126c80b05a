"""The events paper's pipeline."""

from imunet.models.events_paper.model import EventsPaper

__all__ = ["EventsPaper"]
