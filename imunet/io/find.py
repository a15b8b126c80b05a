"""Which paths are logs, and where their labels are."""

from collections.abc import Iterable
from pathlib import Path


def log_name(path: Path) -> str:
    """A log's name without its format extensions."""
    return path.name.removesuffix(".gz").removesuffix(".csv").removesuffix(".parquet")


def find_logs(paths: Iterable[str | Path]) -> list[Path]:
    """The logs at or under `paths`."""
    logs = []
    for path in map(Path, paths):
        inside = [p for p in sorted(path.glob("*")) if log_name(p) != p.name and "." not in log_name(p)]
        logs += inside if path.is_dir() else [path]
    return logs


def find_labels(log_path: str | Path) -> Path | None:
    """The label file beside a log."""
    path = Path(log_path).with_name(log_name(Path(log_path)) + ".labels.csv")
    return path if path.is_file() else None
