"""Registers the papers' models. They are imported only for a file that is not of the default kind."""

from imunet.models.events_paper.model import EventsPaper
from imunet.models.states_paper.model import StatesPaper
from imunet.registry import register

register("events_paper")(EventsPaper)
register("states_paper")(StatesPaper)
