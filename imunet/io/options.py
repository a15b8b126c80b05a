"""What a user can say about a log that the log does not say itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    """Each field left at its default is worked out from the log."""

    columns: Mapping[str, str] = field(default_factory=dict)
    rate: float | None = None
