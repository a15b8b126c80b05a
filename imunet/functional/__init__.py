"""Kalman, HMM and kernel maths on tensors."""

from imunet.functional.hmm.fixed_lag import fixed_lag_viterbi
from imunet.functional.hmm.inference import (
    hmm_conditional_log_likelihood,
    hmm_expectations,
    hmm_filter,
    hmm_smooth,
    viterbi,
)
from imunet.functional.kalman import kalman_filter, kalman_smooth
from imunet.functional.kernels import Kernel, kernel_matrix, kernel_sum
from imunet.functional.recurrence import running_sum

__all__ = [
    "Kernel",
    "fixed_lag_viterbi",
    "hmm_conditional_log_likelihood",
    "hmm_expectations",
    "hmm_filter",
    "hmm_smooth",
    "kalman_filter",
    "kalman_smooth",
    "kernel_matrix",
    "kernel_sum",
    "running_sum",
    "viterbi",
]
