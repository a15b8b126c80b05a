"""The Gaussian kernel sums on a CPU."""

from imunet.ops.cpu.rbf.sums import rbf_sum, rbf_sum_backward

__all__ = ["rbf_sum", "rbf_sum_backward"]
