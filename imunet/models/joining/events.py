"""Which runs are events, and when each is due."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.models.joining.measures import Measured, SteeringWindows, Steps, measure, turned_degrees
from imunet.models.joining.rules import LEAD_IN_STEPS, MIN_EVENT_STEPS, U_TURN_MARGIN_STEPS, Rule, rule_for
from imunet.models.joining.totals import chosen
from imunet.nn.memory import Memory
from imunet.vocabulary import DEGREE, LOOP_DEGREES, SHARP_DEGREES, U_TURN_DEGREES


class _Judged(NamedTuple):
    """All are (1, runs). Zeros are no event."""

    since: Tensor
    steps: Tensor
    label: Tensor
    severity: Tensor
    confidence: Tensor
    peak: Tensor
    degrees: Tensor
    arc_before: Tensor
    wait: Tensor  # steps after its end at which it is due


def event_labels(tracks: Mapping[str, Sequence[str]]) -> list[str]:
    """What a row's `label` is an index into: each track's classes, and then the U-turn that any turn can become."""
    return [*(label for classes in tracks.values() for label in classes), "u_turn"]


class EventJoiner(nn.Module):
    """A run that has ended must have done what its kind says. A possible U-turn waits for the arc after it."""

    rules: Tensor
    first_labels: Tensor
    lead_ins: Tensor

    def __init__(self, tracks: Mapping[str, Sequence[str]], least_steps: Mapping[str, int]) -> None:
        super().__init__()
        self.labels, self.steering = event_labels(tracks), SteeringWindows()
        rules = [rule_for(label, least_steps.get(label, MIN_EVENT_STEPS)) for label in self.labels]
        self.most_waiting = 1 + sum(math.ceil(U_TURN_MARGIN_STEPS / rule.least_steps) for rule in rules if rule.is_turn)
        sizes = torch.tensor([len(classes) for classes in tracks.values()])
        buffers = {
            "rules": torch.tensor(rules).T.contiguous(),
            "first_labels": (sizes.cumsum(0) - sizes)[:, None],
            "lead_ins": torch.tensor(LEAD_IN_STEPS)[:, None],
        }
        for name, value in buffers.items():
            self.register_buffer(name, value.float(), persistent=False)

    def forward(
        self, steps: Steps, since: Tensor, now: Tensor, limits: Tensor, memory: Memory
    ) -> tuple[Tensor, Tensor]:
        """The events that ended and the open ones, each as (len(EVENT_COLUMNS), events).

        Args:
            since: (1 + steps,), counting down to 0.
            now: (1,), the number of the step after these.
            limits: (len(AGGRESSIVE_G),) g.
        """
        turned = turned_degrees(steps)
        steering = self.steering(turned, memory)
        new = self._judge(measure(steps, turned, steering, self.first_labels, since, memory), limits)
        held = memory.recall("waiting", (len(new), self.most_waiting), turned)
        ageing = held.new_tensor([[name == "since"] for name in _Judged._fields]) * since[:1]
        columns = torch.cat([held + ageing, torch.cat(new)], 1)
        run = _Judged(*columns.split(1))

        is_event, is_due = run.label > 0, run.since >= run.wait
        is_open = is_event & ~is_due
        waiting = chosen(columns, is_open & (run.since > 0))
        slots = torch.arange(self.most_waiting, device=held.device)  # a slice of an unknown length would not export
        memory.store("waiting", torch.cat([waiting, held.new_zeros(held.shape)], 1).index_select(1, slots))

        # The arc after a run counts as 0 until all of it has been seen.
        arcs = nn.functional.pad(steering.arc_up_to, (0, U_TURN_MARGIN_STEPS))[0]
        arc_after = arcs.gather(1, (since[:1] + (U_TURN_MARGIN_STEPS - 1) - run.since).long())
        net = (run.degrees + run.arc_before + arc_after).abs()
        heads_back = (run.wait > 1) & (net > U_TURN_DEGREES) & (net < LOOP_DEGREES)
        label, end = torch.where(heads_back, len(self.labels) - 1, run.label), now - run.since
        rows = torch.cat([end - run.steps, end, label, run.severity, run.confidence, run.peak, run.degrees])
        return chosen(rows, is_event & is_due), chosen(rows, is_open)

    def _judge(self, run: Measured, limits: Tensor) -> _Judged:
        rule = Rule(*self.rules.index_select(1, run.label.long().flatten()).split(1))
        peak = run.peaks.gather(0, rule.peak.long())
        # Metres moved across the road, whose heading is taken to change evenly meanwhile.
        off_road = run.turned * (run.steps - (1 + self.lead_ins)) / 2 - run.moments
        shift = (rule.side * off_road).amax(0, keepdim=True) * DEGREE * run.metres / run.steps.clamp(min=1)
        did_it = (
            (rule.side * run.degrees >= rule.least_degrees)
            & ((shift >= rule.least_shift) | (run.metres == 0))
            & (rule.side * run.speed_change >= rule.least_speed_change)
            & (peak >= rule.least_peak)
        )
        counts = (run.steps >= rule.least_steps) & (did_it | (run.since == 0))
        is_aggressive = peak > limits[None].gather(1, rule.limit.long())
        may_head_back = (rule.is_turn * run.degrees.abs() > U_TURN_DEGREES) & (run.sharp_degrees.abs() > SHARP_DEGREES)
        return _Judged(
            since=run.since,
            steps=run.steps,
            label=run.label.where(counts, 0),
            severity=rule.has_limit * (1 + is_aggressive.to(peak.dtype)),
            confidence=run.confidence,
            peak=peak,
            degrees=run.degrees,
            arc_before=run.arc_before,
            wait=torch.where(may_head_back, float(U_TURN_MARGIN_STEPS), 1.0),
        )
