"""Which steps can be judged, and what they may teach."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.nn.frontend.evidence import Evidence
from imunet.nn.frontend.faults import STALE_STEPS_LIVE, STALE_STEPS_OFFLINE, STUCK_STEPS, Suspicion
from imunet.nn.frontend.framing import MAX_DROPOUT_SECONDS, STEP_SECONDS
from imunet.nn.frontend.situation import LEAST_RIDING_CHANCE
from imunet.nn.frontend.sums import fading_sums
from imunet.nn.frontend.windows import LONG_STEPS, SHORT_STEPS
from imunet.nn.memory import Memory
from imunet.nn.vectors import TIME, length
from imunet.vocabulary import DEGREE, REASONS

GAP, HANDLED, NO_VEHICLE, SENSOR = (
    float(1 + REASONS.index(name)) for name in ("gap", "handled", "no_vehicle", "sensor")
)
OFFLINE_LEAD_STEPS = 3  # offline: a hand is on the device before that is plain
# What a device that was handled must have turned by, from before to after, for up and for forward to be forgotten.
UP_ANGLE, FORWARD_ANGLE = 8 * DEGREE, 28 * DEGREE
WAVING_ANGLE = 200 * DEGREE  # and to and fro, since large turns do not add up as vectors
DROPOUT_STEPS = round(MAX_DROPOUT_SECONDS / STEP_SECONDS) + 1  # with the step that it blurs into
SETTLING_STEPS = 10  # live, after a longer gap
KEEP_BEFORE_HANDLING = 0.7  # the first steps of a turn by hand pass unnoticed
KEEP_IN_GAP = 0.7  # a device can be turned in a long gap


class Trust(NamedTuple):
    """All are (batch, 1, time)."""

    reason: Tensor  # 0 where the state can be judged, and otherwise 1 + an index into `REASONS`
    valid: Tensor  # 1 where events can be judged, which includes dropouts
    settling: Tensor  # 1 where a stream's estimates are still finding their feet after a gap
    teaches: Tensor  # 1 where the step itself is sound
    settled: Tensor  # 1 where the 8 s behind it are sound too
    keeps_up: Tensor  # how far what was known of up still holds after this step
    keeps_forward: Tensor
    same_ride: Tensor  # how far the device is in the same vehicle
    has_speed: Tensor  # 1 where the log's speed is there and alive


def judge(evidence: Evidence, situation: Tensor, causal: bool, memory: Memory) -> Trust:
    """`situation` (batch, time, 3) holds the chances of riding, handled and no vehicle."""
    riding, handled, no_vehicle = situation.mT.contiguous().split(1, 1)
    # Samples that are not numbers are a dropout only until they have lasted as long as one can.
    present = evidence.sampled + evidence.dropout * memory.highest("sampled", evidence.sampled, DROPOUT_STEPS + 1, TIME)
    away = (riding < LEAST_RIDING_CHANCE).to(riding.dtype) * present
    if not causal:
        padded = nn.functional.pad(away, (0, OFFLINE_LEAD_STEPS))
        away = memory.highest("lead", padded, OFFLINE_LEAD_STEPS + 1, TIME)[..., OFFLINE_LEAD_STEPS:]
    stuck = Suspicion(evidence.sensor_frozen, evidence.against_sensor).proven(STUCK_STEPS, causal, memory / "stuck")
    stale_steps = STALE_STEPS_LIVE if causal else STALE_STEPS_OFFLINE
    stale = Suspicion(evidence.speed_frozen, evidence.against_speed).proven(stale_steps, causal, memory / "stale")

    misscaled = memory.highest("gravity", evidence.feels_gravity, SHORT_STEPS, TIME) < evidence.sampled
    on_foot = no_vehicle > handled
    reason = torch.where(stuck | misscaled, SENSOR, away * torch.where(on_foot, NO_VEHICLE, HANDLED))
    sound = (reason == 0).to(riding.dtype)
    teaches = sound * evidence.sampled
    in_gap = KEEP_IN_GAP + (1 - KEEP_IN_GAP) * present
    absent = 1 - present  # a stream's first step is half a gap, so it takes two
    settling = (
        memory.highest("settling", absent * memory.delay("absent", absent, 1, TIME), SETTLING_STEPS + 1, TIME) * causal
    )
    turns = evidence.gyro * STEP_SECONDS
    net = fading_sums({"turn": turns}, KEEP_BEFORE_HANDLING + (1 - KEEP_BEFORE_HANDLING) * away, True, memory / "turn")
    put_back = memory.delay("turned", away * length(net["turn"]), 1, TIME) * (1 - away)
    unwaved = in_gap * torch.exp(away * length(turns) / -WAVING_ANGLE)
    return Trust(
        reason=torch.where(sound > evidence.sampled * (1 - settling), GAP, reason),
        settling=settling,
        valid=sound * present,
        teaches=teaches,
        settled=teaches * (1 - memory.highest("unsound", 1 - sound, LONG_STEPS, TIME)),
        keeps_up=unwaved * torch.exp(-((put_back / UP_ANGLE) ** 2)),
        keeps_forward=unwaved * torch.exp(-((put_back / FORWARD_ANGLE) ** 4)),
        same_ride=in_gap * (1 - 0.1 * away * no_vehicle),
        has_speed=torch.where(stale, 0, evidence.has_speed),
    )
