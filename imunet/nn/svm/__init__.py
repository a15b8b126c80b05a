"""A kernel SVM, and how it is fitted."""

from imunet.nn.svm.module import KernelSVM

__all__ = ["KernelSVM"]
