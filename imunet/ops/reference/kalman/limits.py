"""Where arithmetic on float64 covariances has too few digits left, and square roots must take over."""

SWAMPED = 1e9  # a variance this many times a channel's noise leaves an update about seven digits
# By the results' item size: how many times a smoothed variance the terms that it is the difference of may be.
MOST_CANCELLED = {4: 1e11, 8: 1e10}
