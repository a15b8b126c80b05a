"""The states paper's pipeline."""

from imunet.models.states_paper.model import StatesPaper

__all__ = ["StatesPaper"]
