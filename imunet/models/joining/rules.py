"""What a run of each class must have done to be an event."""

import math
from typing import Generic, NamedTuple, TypeVar

from imunet.vocabulary import AGGRESSIVE_G, NONE, STEP_SECONDS, U_TURN_MARGIN_SECONDS, track_of

INVALID = -1  # a step that is invalid for `REASONS[i]` has the class INVALID - 1 - i
MIN_EVENT_STEPS = 5
U_TURN_MARGIN_STEPS = round(U_TURN_MARGIN_SECONDS / STEP_SECONDS)
# The least that a finished event must have done. These allow for error, so they are below the definitions.
MIN_TURN_DEGREES, MIN_SHIFT_METRES, MIN_SPEED_CHANGE = 33.0, 1.6, 0.9
MIN_PUSH_G = 0.087  # the definition itself, since noise only ever raises a peak
SIDES = {"accelerate": 1, "brake": -1, "left_turn": 1, "right_turn": -1, "left_lane_change": 1, "right_lane_change": -1}
LEAD_IN_STEPS = (0, 3, 6, 10)  # a lane change may have begun this long before it was noticed
PEAKS = ("any", "accelerate", "brake", "left_turn", "right_turn")  # in any direction, then only in the event's own

Value = TypeVar("Value")


class Rule(NamedTuple, Generic[Value]):
    """One class's numbers, or a tensor of each with an entry for every run."""

    side: Value  # the sign of its turn, shift or change of speed
    least_steps: Value
    least_degrees: Value
    least_shift: Value  # m
    least_speed_change: Value  # m/s
    least_peak: Value  # g
    peak: Value  # an index into `PEAKS`
    limit: Value  # an index into `AGGRESSIVE_G`
    has_limit: Value
    is_turn: Value  # and so may prove to be a U-turn


def rule_for(label: str, least_steps: int) -> Rule[float]:
    """A turn turned, a lane change moved over, and a push changed the speed. A user's own class has only a length."""
    kinds = [kind for kind in AGGRESSIVE_G if track_of(label) and label.endswith(kind)]
    tested = kinds[0] if label in SIDES else None
    is_push = tested in ("accelerate", "brake")
    return Rule(
        side=SIDES.get(label, 1),
        least_steps=math.inf if label == NONE else least_steps,
        least_degrees=MIN_TURN_DEGREES if tested == "turn" else -math.inf,
        least_shift=MIN_SHIFT_METRES if tested == "lane_change" else -math.inf,
        least_speed_change=MIN_SPEED_CHANGE if is_push else -math.inf,
        least_peak=MIN_PUSH_G if is_push else -math.inf,
        peak=PEAKS.index(label if label in PEAKS else "any"),
        limit=list(AGGRESSIVE_G).index(kinds[0]) if kinds else 0,
        has_limit=bool(kinds),
        is_turn=tested == "turn",
    )
