"""Training the events paper's pipeline."""

from imunet.train.events_paper.task import EventsPaperTask

__all__ = ["EventsPaperTask"]
