import pytest
import torch


def _draw(batch, steps, states, shape="dense", spread=2.0, dtype=torch.float64, seed=0):
    """Log-likelihoods, a transition matrix ("dense", "ring" or one-way "chain") and initial probabilities."""
    generator = torch.Generator().manual_seed(seed)
    log_likelihoods = spread * torch.randn(batch, steps, states, generator=generator, dtype=torch.float64)
    transition = 0.05 + torch.rand(states, states, generator=generator, dtype=torch.float64)
    initial = 0.05 + torch.rand(batch, states, generator=generator, dtype=torch.float64)
    if shape != "dense":
        allowed = torch.ones(states, states).triu().tril(1)
        allowed[-1, 0] += shape == "ring" and states > 1
        transition *= allowed
        initial[:, 1:] = 0
    model = log_likelihoods, transition / transition.sum(1, True), initial / initial.sum(1, True)
    return tuple(x.to(dtype) for x in model)


@pytest.fixture
def draw():
    return _draw
