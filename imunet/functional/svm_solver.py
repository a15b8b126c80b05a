from imunet.functional.svm.solver import cluster

__all__ = ["cluster"]
