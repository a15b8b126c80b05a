"""Measures that `imunet.scoring` does not have."""

import numpy as np

from imunet.scoring.matching import match_events, mostly_labelled
from imunet.vocabulary import AGGRESSIVE_G, NONE, TRACKS, UNKNOWN, track_of

MODES = {"offline": False, "causal": True}


def find(model, recording, mount="auto", causal=False):
    return model.find(recording, recording.mount or mount, causal, AGGRESSIVE_G)


def states_at(states, time):
    """The label of a covering list of states at each time."""
    index = np.searchsorted([state.end for state in states], time).clip(max=len(states) - 1)
    return np.array([state.label for state in states])[index]


def matched(events, labels):
    """(true events, the event that each found or None), over both tracks."""
    truths = sorted(label for label in labels if track_of(label.label) in TRACKS)
    matches = match_events(events, truths)
    return [(truth, events[matches[row]] if row in matches else None) for row, truth in enumerate(truths)]


def state_confidences(findings, labels):
    """(confidence, right) at each labelled step."""
    motion = findings.motion
    truth = np.full(len(motion.time), UNKNOWN, object)
    for label in labels:
        if label.track == "state":
            truth[slice(*np.searchsorted(motion.time, label[:2]))] = label.label
    probs = np.stack(list(motion.state_probs.values()), 1)
    scored = (truth != UNKNOWN) & np.isfinite(probs[:, 0])
    best = np.array(list(motion.state_probs))[probs[scored].argmax(1)]
    return np.stack([probs[scored].max(1), best == truth[scored]], 1)


def event_confidences(findings, labels):
    """(confidence, right) for each event that matches a label, or lies mostly in labelled time."""
    right = {event for _, event in matched(findings.events, labels)}
    rows = []
    for track in TRACKS:
        own = [event for event in findings.events if track_of(event.label) == track]
        covered = mostly_labelled(own, sorted(label for label in labels if label.track == track))
        rows += [
            (event.confidence, event in right)
            for event, seen in zip(own, covered, strict=True)
            if seen or event in right
        ]
    return np.array(rows).reshape(-1, 2)


def calibration_error(parts, bins=10):
    """Expected calibration error of (confidence, right) rows."""
    confidence, right = np.concatenate(parts).T
    gaps = np.bincount(np.minimum(confidence * bins, bins - 1).astype(int), confidence - right)
    return np.abs(gaps).sum() / len(right)


def false_lane_changes(events, labels):
    """Their count, and the hours free of lateral events in which they could fall."""
    free = [label for label in labels if label.track == "lateral" and label.label == NONE]
    found = {event for _, event in matched(events, labels)}
    count = sum(event.label.endswith("lane_change") and event not in found for event in events)
    return count, sum(label.end - label.start for label in free) / 3600


def recall_once_known(findings, labels):
    """Events found and events in all that began with the mount known, and the events that began before."""
    known = np.isfinite(findings.motion.forward)
    first = findings.motion.time[known.argmax()] if known.any() else np.inf
    pairs = matched(findings.events, labels)
    later = [event is not None for truth, event in pairs if truth.start >= first]
    return np.array([sum(later), len(later), len(pairs) - len(later)])
