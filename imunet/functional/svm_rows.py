from imunet.functional.svm.rows import spread_over_classes

__all__ = ["spread_over_classes"]
