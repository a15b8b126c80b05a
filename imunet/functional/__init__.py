"""Kalman, HMM and kernel maths on tensors."""
from imunet.functional.hmm import hmm_filter, hmm_smooth, viterbi
from imunet.functional.kernels import Kernel, kernel_matrix, kernel_sum
