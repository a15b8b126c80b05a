"""Motion states and driving events from a car's IMU log."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from imunet.errors import InputError

if TYPE_CHECKING:
    from imunet.recognition import load_model, recognize, recognize_trips, trip_events
    from imunet.stream import Stream

__all__ = ["InputError", "Stream", "load_model", "recognize", "recognize_trips", "trip_events"]

_HOMES = {"Stream": "stream"} | dict.fromkeys(
    ("load_model", "recognize", "recognize_trips", "trip_events"), "recognition"
)


def __getattr__(name: str) -> Any:
    """torch takes over a second to import, and reading or simulating logs does not need it."""
    if name not in _HOMES:
        raise AttributeError(f"module 'imunet' has no attribute {name!r}")
    return getattr(import_module(f"imunet.{_HOMES[name]}"), name)
