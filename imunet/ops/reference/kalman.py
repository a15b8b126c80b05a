"""The Kalman filter and smoother, and their gradients, in plain torch."""


def kalman(*args):  # type: ignore[no-untyped-def]
    raise NotImplementedError


def kalman_backward(*args):  # type: ignore[no-untyped-def]
    raise NotImplementedError
