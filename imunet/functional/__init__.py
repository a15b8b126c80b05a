"""Kalman, HMM and kernel maths on tensors."""
from imunet.functional.hmm import hmm_filter, hmm_smooth, viterbi
