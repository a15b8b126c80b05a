"""True motion becomes labels, by imunet's definitions of each state and event."""

import numpy as np

from imunet.definitions import REST_SPEED, lateral_events, peak_sizes, pedal_events, pedal_push, states
from imunet.io.labels import Label
from imunet.runs import runs
from imunet.simulate.noise import RATE, rate_of
from imunet.simulate.plan import Path
from imunet.vocabulary import AGGRESSIVE_G, NONE, STATES, severity


def label_path(path: Path) -> list[Label]:
    """Labels that cover the whole drive on the state track and on both event tracks."""
    lateral = lateral_events(path.road_yaw_rate, path.lane_changes, RATE)
    tracks = {
        "lateral": (lateral, path.speed * path.yaw_rate),
        "longitudinal": (pedal_events(pedal_push(path.speed, RATE), RATE), rate_of(path.speed)),
    }
    count, labels = len(path.speed), []
    for track, (events, accel) in tracks.items():
        size, free_from = peak_sizes(accel, RATE), 0
        for start, end, name in [*events, (count, count, NONE)]:
            if start > free_from:
                labels.append(Label(free_from / RATE, start / RATE, NONE, "", track))
            if end > start:
                level = severity(name, size[start:end].max(), AGGRESSIVE_G)
                labels.append(Label(start / RATE, end / RATE, name, level, track))
            free_from = end

    state = states(lateral, np.abs(path.speed) < REST_SPEED)
    spans = zip(*(edges.tolist() for edges in runs(state)), strict=True)
    return labels + [Label(start / RATE, end / RATE, STATES[state[start]], "", "state") for start, end in spans]
