"""The Gaussian kernel sums on a CPU."""

from imunet.ops.cpu.rbf.sums import framed_rbf_sum, framed_rbf_sum_backward, rbf_sum, rbf_sum_backward

__all__ = ["framed_rbf_sum", "framed_rbf_sum_backward", "rbf_sum", "rbf_sum_backward"]
