"""Trips from one long table of many devices, or from a partitioned folder."""

from imunet.io.trips.partitions import join_partitions
from imunet.io.trips.split import Trip, has_keys, only_trip, split_trips

__all__ = ["Trip", "has_keys", "join_partitions", "only_trip", "split_trips"]
