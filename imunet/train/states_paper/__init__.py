"""Training the states paper's pipeline."""

from imunet.train.states_paper.task import StatesPaperTask

__all__ = ["StatesPaperTask"]
