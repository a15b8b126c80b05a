"""A filter bank and its projection in numba."""

from imunet.ops.cpu.filter_bank.packing import project_features, project_features_backward

__all__ = ["project_features", "project_features_backward"]
