"""A hidden Markov model with learnable transitions."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from imunet.functional.hmm.fixed_lag import FixedLagPath, fixed_lag_viterbi
from imunet.functional.hmm.inference import (
    HMMPosterior,
    ViterbiPath,
    as_log_likelihoods,
    checked_labels,
    hmm_conditional_log_likelihood,
    hmm_expectations,
    hmm_filter,
    hmm_smooth,
    only_labelled_states,
    viterbi,
)
from imunet.functional.inputs import Array, Lengths, Seed, as_tensor, checked_lengths, random_source, require_steps
from imunet.nn.emissions.base import Emissions, draw_indices, store_log_frequencies
from imunet.ops.hmm import count_transitions
from imunet.ops.reference.hmm import within


@dataclass(frozen=True)
class HMMStatistics:
    """What EM needs from some data, in float64. Those of several batches add up, with `+` or `sum`."""

    first: Tensor
    """(K,): the expected number of sequences that start in each state."""
    transitions: Tensor
    """(from K, to K): the expected number of each transition."""
    emissions: Tensor
    """The emission model's own sums; empty if it has none."""
    log_likelihood: Tensor
    """Of the data and its labels, in nats, under the parameters at the time."""
    steps: Tensor

    def __add__(self, other: "HMMStatistics") -> "HMMStatistics":
        return HMMStatistics(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def __radd__(self, zero: int) -> "HMMStatistics":
        return self if zero == 0 else NotImplemented


class HMMSample(NamedTuple):
    states: Tensor
    """(batch, time) int64."""
    observations: Tensor | None
    """(batch, time, ...), or None for a model without emissions."""


class HMM(nn.Module):
    """A hidden Markov model over K = `num_states` states, trainable by gradient or by EM.

    Args:
        emissions: a module from observations `x` (batch, time, ...) to log-likelihoods (batch, time, K). With None,
            `x` is the log-likelihoods. EM fits it too if it is an `Emissions`.
        allowed: (from K, to K) booleans. The other transitions have probability 0 whatever is learned.

    `lengths` is (batch,) or None throughout, and `imunet.functional` describes the results.
    """

    allowed: Tensor

    def __init__(self, num_states: int, emissions: nn.Module | None = None, allowed: Array | None = None) -> None:
        super().__init__()
        shape = (num_states, num_states)
        allowed = torch.ones(shape, dtype=torch.bool) if allowed is None else as_tensor("allowed", allowed) != 0
        if allowed.shape != shape:
            raise ValueError(f"allowed must be {shape}, not {tuple(allowed.shape)}")
        if dead_ends := (~allowed.any(1)).nonzero()[:, 0].tolist():
            raise ValueError(f"allowed leaves state {dead_ends[0]} nowhere to go; let it at least follow itself")
        if isinstance(emissions, Emissions) and emissions.num_states != num_states:
            raise ValueError(f"the emissions have {emissions.num_states} states, not {num_states}")
        self.num_states, self.emissions = num_states, emissions
        self.register_buffer("allowed", allowed)
        self.transition_logits = nn.Parameter(torch.zeros(shape))
        self.initial_logits = nn.Parameter(torch.zeros(num_states))

    @property
    def transition(self) -> Tensor:
        """(from K, to K) probabilities."""
        return self.transition_logits.masked_fill(~self.allowed, -torch.inf).softmax(1)

    @property
    def initial(self) -> Tensor:
        """(K,) probabilities."""
        return self.initial_logits.softmax(0)

    def _observed(self, x: Array) -> Tensor:
        if isinstance(x, Tensor) or self.emissions is None:
            return as_log_likelihoods(x, self.allowed)
        if isinstance(self.emissions, Emissions):
            return self.emissions.observed(x)
        x = as_tensor("x", x, self.allowed, missing=torch.nan)
        return x.to(self.initial_logits.dtype) if x.is_floating_point() else x

    def _without_padding(self, x: Array, lengths: Lengths) -> Tensor:
        """Padding may hold anything, so the emissions see it as missing."""
        x = self._observed(x)
        if lengths is None or not isinstance(self.emissions, Emissions):
            return x
        valid = within(checked_lengths(lengths, x), x.shape[1])
        signed = x if x.is_floating_point() else x.long()
        return torch.where(valid.view(*valid.shape, *[1] * (x.ndim - 2)), signed, self.emissions.missing)

    def log_likelihoods(self, x: Array, lengths: Lengths = None) -> Tensor:
        """(batch, time, K), in nats."""
        return self._observed(x) if self.emissions is None else self.emissions(self._without_padding(x, lengths))

    def filter(self, x: Array, lengths: Lengths = None, initial: Array | None = None) -> HMMPosterior:
        """p(state t | steps up to t). A stream goes on from `initial = probs[:, -1] @ self.transition`."""
        initial = self.initial if initial is None else initial
        return hmm_filter(self.log_likelihoods(x, lengths), self.transition, initial, lengths)

    def forward(self, x: Array, lengths: Lengths = None, initial: Array | None = None) -> HMMPosterior:
        """The same as `filter`."""
        return self.filter(x, lengths, initial)

    def smooth(self, x: Array, lengths: Lengths = None) -> HMMPosterior:
        """p(state t | all steps)."""
        return hmm_smooth(self.log_likelihoods(x, lengths), self.transition, self.initial, lengths)

    def viterbi(self, x: Array, lengths: Lengths = None) -> ViterbiPath:
        """The most probable path."""
        return viterbi(self.log_likelihoods(x, lengths), self.transition, self.initial, lengths)

    def fixed_lag_viterbi(self, x: Array, lag: int, state: Array | None = None) -> FixedLagPath:
        """The path of a stream, decided `lag` steps late."""
        return fixed_lag_viterbi(self.log_likelihoods(x), self.transition, self.initial, lag, state)

    def conditional_log_likelihood(self, x: Array, labels: Array, lengths: Lengths = None) -> Tensor:
        """log p(labels | all steps), (batch,) in nats. `labels` (batch, time) is -1 where the state is unknown."""
        scores = self.log_likelihoods(x, lengths)
        return hmm_conditional_log_likelihood(scores, self.transition, self.initial, labels, lengths)

    def forecast(self, x: Array, steps: int, lengths: Lengths = None) -> Tensor:
        """p(state | all of `x`) at each of the `steps` after a sequence's own end: (batch, steps, K)."""
        require_steps(steps)
        filtered = self.filter(x, lengths).probs
        transition, initial = self.transition.to(filtered), self.initial.to(filtered)
        ends = checked_lengths(lengths, filtered)
        last = nn.functional.pad(filtered, (0, 0, 1, 0))[torch.arange(len(ends)), ends]
        probs = [torch.where(ends[:, None] > 0, (last[..., None] * transition).sum(1), initial)]
        for _ in range(steps - 1):
            probs.append((probs[-1][..., None] * transition).sum(1))  # autocast would round a matrix product
        return torch.stack(probs, 1)

    @torch.no_grad()
    def sample(self, steps: int, batch: int = 1, *, seed: Seed = None) -> HMMSample:
        """Draw `batch` sequences. `seed` is a number, a CPU `torch.Generator`, or None for torch's global one."""
        require_steps(steps)
        if self.emissions is not None and not isinstance(self.emissions, Emissions):
            raise TypeError(f"sampling needs emissions that subclass Emissions, not {type(self.emissions).__name__}")
        generator, transition = random_source(seed), self.transition.cpu()
        path = [draw_indices(self.initial[None], torch.zeros(batch, dtype=torch.int64), generator)[:, None]]
        for _ in range(steps - 1):
            path.append(transition[path[-1][:, 0]].multinomial(1, generator=generator))
        states = torch.cat(path, 1).to(self.allowed.device)
        return HMMSample(states, None if self.emissions is None else self.emissions.sample(states, generator))

    @torch.no_grad()
    def statistics(self, x: Array, lengths: Lengths = None, labels: Array | None = None) -> HMMStatistics:
        """The E step on one batch. `labels` (batch, time) fixes the states that are known, and is -1 elsewhere."""
        x = self._without_padding(x, lengths)
        scores = self.log_likelihoods(x)
        if labels is not None:
            scores = only_labelled_states(scores, labels, lengths)
        probs, transitions, log_likelihood = hmm_expectations(scores, self.transition, self.initial, lengths)
        emitted = self.emissions.statistics(x, probs) if isinstance(self.emissions, Emissions) else probs.new_zeros(0)
        first, steps = probs[:, :1].double().sum((0, 1)), checked_lengths(lengths, x).sum()
        return HMMStatistics(first, transitions.double(), emitted, log_likelihood.double().sum(), steps)

    def _store_counts(self, first: Tensor, transitions: Tensor, pseudo_count: float) -> None:
        if pseudo_count < 0:
            raise ValueError(f"pseudo_count must be 0 or more, not {pseudo_count}")
        store_log_frequencies(self.initial_logits, first + pseudo_count)
        store_log_frequencies(self.transition_logits, (transitions + pseudo_count) * self.allowed)

    @torch.no_grad()
    def maximize(self, statistics: HMMStatistics, pseudo_count: float = 1.0) -> None:
        """The M step. `pseudo_count` is added to the count of every allowed transition, first state and symbol."""
        if statistics.log_likelihood.isneginf():
            raise ValueError("a sequence is impossible under the model: do its labels take a forbidden transition?")
        if not statistics.log_likelihood.isfinite():
            raise ValueError("the log-likelihood is not a number: the data or the parameters hold NaN or infinity")
        self._store_counts(statistics.first, statistics.transitions, pseudo_count)
        if isinstance(self.emissions, Emissions):
            self.emissions.maximize(statistics.emissions, pseudo_count)

    def fit(
        self,
        x: Array,
        lengths: Lengths = None,
        labels: Array | None = None,
        iterations: int = 100,
        tolerance: float = 1e-6,
        pseudo_count: float = 1.0,
    ) -> list[float]:
        """Baum–Welch, from the present parameters. Gives the log-likelihood before each update.

        It stops early once that changes by less than `tolerance` nats a step. `labels` is as in `statistics`.
        """
        x = self._observed(x)
        if isinstance(self.emissions, Emissions):
            known = None if labels is None else checked_labels(labels, x, self.num_states, lengths)
            self.emissions.initialize(self._without_padding(x, lengths), known)
        history: list[float] = []
        for _ in range(iterations):
            statistics = self.statistics(x, lengths, labels)
            self.maximize(statistics, pseudo_count)
            history.append(float(statistics.log_likelihood))
            if len(history) > 1 and abs(history[-1] - history[-2]) < tolerance * int(statistics.steps):
                break
        return history

    @torch.no_grad()
    def fit_labels(self, paths: Array, lengths: Lengths = None, pseudo_count: float = 1.0) -> "HMM":
        """Set the initial and transition probabilities by counting in `paths` (batch, time).

        Steps to or from -1, which is unknown, and forbidden steps are not counted. `fit` also fits the emissions.
        """
        paths = as_tensor("paths", paths, missing=-1)
        paths = checked_labels(paths, paths, self.num_states, lengths).to(self.allowed.device)
        first = paths[:, :1][paths[:, :1] >= 0].bincount(minlength=self.num_states).double()
        self._store_counts(first, count_transitions(paths, first.new_ones(len(paths)), self.num_states), pseudo_count)
        return self
