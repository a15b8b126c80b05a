"""Columns to a Recording: names, units, clock, physics and merging."""
