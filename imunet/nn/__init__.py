"""Differentiable modules."""

from imunet.nn.emissions import CategoricalEmissions, GaussianEmissions, GaussianMixtureEmissions
from imunet.nn.hmm import HMM, HMMStatistics
from imunet.nn.kalman import KalmanFilter
from imunet.nn.svm.module import KernelSVM

__all__ = [
    "HMM",
    "CategoricalEmissions",
    "GaussianEmissions",
    "GaussianMixtureEmissions",
    "HMMStatistics",
    "KalmanFilter",
    "KernelSVM",
]
