"""The HMM ops on a GPU."""

from imunet.ops.cuda.hmm.scans import hmm_adjoint, hmm_best_scores, hmm_filter, hmm_smooth, hmm_viterbi

__all__ = ["hmm_adjoint", "hmm_best_scores", "hmm_filter", "hmm_smooth", "hmm_viterbi"]
