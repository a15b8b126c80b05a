"""Importing this registers the papers' models, which is needed only for a file that is not of the default kind."""

from imunet.models.events_paper.model import EventsPaper
from imunet.models.states_paper.model import StatesPaper

__all__ = ["EventsPaper", "StatesPaper"]
