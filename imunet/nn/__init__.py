"""Differentiable modules."""
from imunet.nn.emissions import CategoricalEmissions, GaussianEmissions
from imunet.nn.hmm import HMM, HMMStatistics
from imunet.nn.svm import KernelSVM
from imunet.nn.kalman import KalmanFilter
