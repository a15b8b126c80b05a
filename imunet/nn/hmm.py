"""A hidden Markov model with learnable transitions."""

import torch
from torch import Tensor, nn

from imunet.functional.hmm import HMMPosterior, Lengths, ViterbiPath, hmm_filter, hmm_smooth, viterbi
from imunet.ops.hmm import count_transitions


class HMM(nn.Module):
    allowed: Tensor

    def __init__(self, num_states: int, emissions: nn.Module | None = None, allowed: Tensor | None = None) -> None:
        super().__init__()
        self.num_states, self.emissions = num_states, emissions
        shape = (num_states, num_states)
        self.register_buffer("allowed", torch.ones(shape, dtype=torch.bool) if allowed is None else allowed.clone())
        self.transition_logits = nn.Parameter(torch.zeros(shape))
        self.initial_logits = nn.Parameter(torch.zeros(num_states))

    @property
    def transition(self) -> Tensor:
        return self.transition_logits.masked_fill(~self.allowed, -torch.inf).softmax(1)

    @property
    def initial(self) -> Tensor:
        return self.initial_logits.softmax(0)

    def log_likelihoods(self, x: Tensor) -> Tensor:
        return x if self.emissions is None else self.emissions(x)

    def filter(self, x: Tensor, lengths: Lengths = None, initial: Tensor | None = None) -> HMMPosterior:
        return hmm_filter(self.log_likelihoods(x), self.transition, self.initial if initial is None else initial, lengths)

    def smooth(self, x: Tensor, lengths: Lengths = None) -> HMMPosterior:
        return hmm_smooth(self.log_likelihoods(x), self.transition, self.initial, lengths)

    def viterbi(self, x: Tensor, lengths: Lengths = None) -> ViterbiPath:
        return viterbi(self.log_likelihoods(x), self.transition, self.initial, lengths)

    @torch.no_grad()
    def fit_labels(self, paths: Tensor, lengths: Lengths = None, pseudo_count: float = 1.0) -> "HMM":
        if lengths is not None:
            paths = paths.masked_fill(torch.arange(paths.shape[1]) >= torch.as_tensor(lengths)[:, None], -1)
        counts = count_transitions(paths.long(), torch.ones(len(paths), dtype=torch.float64), self.num_states)
        self.transition_logits.copy_((counts + pseudo_count).log().log_softmax(1))
        first = paths[:, 0].long()
        self.initial_logits.copy_((first[first >= 0].bincount(minlength=self.num_states) + pseudo_count).log())
        return self
