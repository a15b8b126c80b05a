"""Differentiable modules."""
from imunet.nn.hmm import HMM
