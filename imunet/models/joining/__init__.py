"""Joins per-step outputs into states, events and alerts, the same however the steps are cut into chunks."""

from imunet.models.joining.module import Joiner
from imunet.models.joining.rules import INVALID, MIN_EVENT_STEPS, U_TURN_MARGIN_STEPS
from imunet.models.joining.states import StateJoiner

__all__ = ["INVALID", "MIN_EVENT_STEPS", "U_TURN_MARGIN_STEPS", "Joiner", "StateJoiner"]
