"""One track of decisions: features, a scorer for each step, and an HMM that makes spans of the scores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.functional import hmm_filter, viterbi
from imunet.nn.filter_bank import FilterBank, Taps
from imunet.nn.hmm import HMM
from imunet.nn.memory import Memory
from imunet.nn.scorers import Scorer, SvmScorer
from imunet.nn.signals import Signals

SWITCH_ODDS = 0.3  # how readily the decoded path leaves a class


class Mirror(NamedTuple):
    """What changes when left and right swap."""

    signals: Sequence[str]  # change sign
    classes: Sequence[int]  # the class that each one becomes


class Scores(NamedTuple):
    logits: Tensor  # (batch, time, phases), from the scorer alone
    phases: Tensor  # (batch, time, phases), posterior
    classes: Tensor  # (batch, time, classes), posterior


class TrackHead(nn.Module):
    """Each class is a left-to-right chain of phases, such as a turn's entry, core and exit. Runs `ahead` steps late.

    Args:
        taps: how to sample the signals, from `past` steps before to `ahead` steps after.
        context: signals that change slowly, and are read once.
        phases: how many each class has.
        causal: filter, where offline mode smooths.
        mirror: builds in the symmetry of left and right.
        scorer: makes the scorer, from the numbers of features and of phases.
        use_hmm: `False` takes each step's scores as they are.
    """

    membership: Tensor
    progress: Tensor
    first_phases: Tensor
    shared_phases: Tensor
    signs: Tensor
    twins: Tensor
    side_signs: Tensor
    side_mean: Tensor

    def __init__(
        self,
        taps: Sequence[Taps],
        context: Sequence[str],
        past: int,
        ahead: int,
        phases: Sequence[int],
        causal: bool,
        mirror: Mirror | None = None,
        scorer: Callable[[int, int], Scorer] = SvmScorer,
        use_hmm: bool = True,
    ) -> None:
        super().__init__()
        self.context, self.ahead, self.causal, self.mirrored = list(context), ahead, causal, mirror is not None
        self.use_hmm = use_hmm
        first_phases = [sum(phases[:index]) for index in range(len(phases))]
        owner = torch.arange(len(phases)).repeat_interleave(torch.tensor(phases))
        position = torch.arange(len(owner)) - torch.tensor(first_phases)[owner]
        last = position == torch.tensor(phases)[owner] - 1
        same = owner[:, None] == owner
        onward = position - position[:, None]
        allowed = (same & (onward >= 0) & (onward <= 1)) | (~same & last[:, None] & (position == 0))

        self.bank = FilterBank(taps, past, ahead)
        names = self.bank.feature_signals + self.context
        self.scorer = scorer(len(names), len(owner))
        self.hmm = HMM(len(owner), allowed=allowed).requires_grad_(use_hmm)
        odd, twin_classes = mirror or ((), range(len(phases)))
        signs = torch.tensor([-1.0 if name in odd else 1.0 for name in names])
        twins = torch.tensor([first_phases[twin] for twin in twin_classes])[owner] + position
        buffers = {
            "membership": (owner[:, None] == torch.arange(len(phases))).float(),
            "progress": torch.stack([(owner > 0) & ((position > 0) | last | (not use_hmm)), owner > 0], 1).float(),
            # A row for each class and a last one for class -1; a column each for entry, core and exit.
            "first_phases": torch.tensor([*first_phases, -1])[:, None]
            + torch.tensor([(0, min(1, count - 1), count - 1) for count in (*phases, 1)]),
            "shared_phases": torch.tensor([(0, max(count - 2, 0), 0) for count in (*phases, 1)]),
            "signs": signs,
            "twins": twins,
            "side_signs": torch.stack([torch.ones_like(signs), signs][: 1 + self.mirrored]),
            "side_mean": torch.cat([torch.eye(len(twins)), torch.eye(len(twins))[twins]]) / 2,
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def features(self, signals: Signals, memory: Memory) -> Tensor:
        """(batch, time, features)."""
        return self.bank(signals, self.context, memory).values()

    def phase_of(self, classes: Tensor, positions: Tensor, through: Tensor | None = None) -> Tensor:
        """The phase at each position in a run of a class: 0 in its entry, 1 in its core and 2 in its exit.

        More than three phases share out the core, by how far `through` it each step is, from 0 to under 1.
        Class -1, which is unknown, gives -1.
        """
        phases = self.first_phases[classes, positions]
        if through is None:
            return phases
        return phases + (through * self.shared_phases[classes, positions]).long()

    def logits(self, signals: Signals, memory: Memory) -> Tensor:
        """(batch, time, phases). A mirrored head takes the mean of what it sees and of its mirror image."""
        features = self.bank(signals, self.context, memory)
        sides = self.scorer.sides(features, self.side_signs)
        logits = sides.reshape(features.history.shape[0], -1, len(self.side_signs) * self.hmm.num_states)
        return logits @ self.side_mean if self.mirrored else logits

    def forward(self, signals: Signals, memory: Memory, leans: Tensor | None = None) -> Scores:
        """`leans` (batch, time, classes) has the nats by which each class is favoured."""
        logits = signals.in_chunks(lambda chunk: self.logits(chunk, memory), 1)
        if leans is not None:
            logits = logits + leans @ self.membership.T
        if not self.use_hmm:
            phases = logits.softmax(-1)
        elif self.causal:
            phases = self._filter(logits, memory)
        else:
            phases = self.hmm.smooth(logits).probs
        return Scores(logits, phases, phases @ self.membership)

    def _filter(self, logits: Tensor, memory: Memory) -> Tensor:
        transition, initial = self.hmm.transition, self.hmm.initial
        if (previous := memory.stored("phases")) is not None:  # an exported stream starts with zeros there
            initial = torch.where(previous.sum(1, keepdim=True) == 0, initial, previous @ transition)
        phases = hmm_filter(logits, transition, initial).probs
        memory.store("phases", phases[:, -1])
        return phases

    def finishing(self, phases: Tensor) -> Tensor:
        """(batch, time, 1): the chance that an event, if there is one, is past its first phase. Class 0 is none."""
        past_entry, any_event = (phases @ self.progress).split(1, -1)
        return past_entry / (any_event + 1e-3)

    def decode(self, classes: Tensor) -> Tensor:
        """The best legal path (batch, time) through class posteriors. Viterbi on the scores would drop short events."""
        if not self.use_hmm:
            return classes.argmax(-1)
        same_class = self.membership @ self.membership.T
        steps = self.hmm.allowed * (SWITCH_ODDS + (1 - SWITCH_ODDS) * same_class)
        scores = classes.clamp(min=1e-12).log()  # the exporter would drop so small a sum
        path = viterbi(scores @ self.membership.T, steps, torch.ones_like(steps[0])).path
        return self.membership.argmax(1)[path]
