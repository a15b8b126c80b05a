"""Logs and labels in, results out."""

from imunet.io.find import find_gps, find_labels, find_logs
from imunet.io.labels import Label, read_labels, write_labels
from imunet.io.options import ReadOptions
from imunet.io.read import read_log
from imunet.io.recording import Recording
from imunet.io.signals.requirements import require_motion
from imunet.io.write import write_log

__all__ = [
    "Label",
    "ReadOptions",
    "Recording",
    "find_gps",
    "find_labels",
    "find_logs",
    "read_labels",
    "read_log",
    "require_motion",
    "write_labels",
    "write_log",
]
