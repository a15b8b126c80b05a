"""A kernel SVM, and how it is fitted."""

from typing import TYPE_CHECKING, Any

from imunet.nn.svm.module import KernelSVM

if TYPE_CHECKING:
    from imunet.nn.svm.classifier import KernelSVMClassifier

__all__ = ["KernelSVM", "KernelSVMClassifier"]


def __getattr__(name: str) -> Any:
    """scikit-learn takes a second to import, and recognition does not need it."""
    if name != "KernelSVMClassifier":
        raise AttributeError(f"module 'imunet.nn.svm' has no attribute {name!r}")
    from imunet.nn.svm.classifier import KernelSVMClassifier

    return KernelSVMClassifier
