"""Differentiable modules."""
from imunet.nn.hmm import HMM
from imunet.nn.svm import KernelSVM
