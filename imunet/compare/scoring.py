"""Findings against labels, in one import for scripts. `imunet.scoring` holds the definitions."""

from imunet.scoring.figures import error_ratios, event_counts, figures, state_confusion, summarize
from imunet.scoring.matching import match_events
from imunet.scoring.tallies import Tally, tally, total

__all__ = [
    "Tally",
    "error_ratios",
    "event_counts",
    "figures",
    "match_events",
    "state_confusion",
    "summarize",
    "tally",
    "total",
]
