"""The most that one log may hold. Each limit is well above real use, and input past it is refused."""

from imunet.errors import InputError

MAX_BYTES = 16 << 30  # one file, unpacked
MAX_LOADED_BYTES = 1 << 30  # a format that is parsed whole: a workbook, JSON, WitMotion binary
MAX_LINE_BYTES = 1 << 20
MAX_EXPANSION = 200  # unpacked over packed size; logs reach about 20
FREE_EXPANSION_BYTES = 32 << 20  # below this, any expansion is harmless
MAX_FILES = 200_000  # in an archive or a logger's folder; KITTI writes one for each sample
MAX_CELLS = 50_000_000  # in one sheet of a workbook
MAX_SAMPLES = 50_000_000  # 24 hours at 400 Hz is 35 million
MAX_SPAN_SECONDS = 7 * 86400.0


def check_size(unpacked: int, packed: int, limit: int = MAX_BYTES) -> None:
    """Refuse data that is too large, or that unpacks to too many times its size."""
    if unpacked > limit:
        raise InputError(f"larger than the limit of {limit >> 30} GiB for its format; split it")
    if unpacked > max(FREE_EXPANSION_BYTES, MAX_EXPANSION * packed):
        raise InputError(f"expands past the limit of {MAX_EXPANSION} times its size; unpack it if it is a real log")


def check_samples(count: int) -> None:
    """Refuse too many rows."""
    if count > MAX_SAMPLES:
        raise InputError(f"more than the limit of {MAX_SAMPLES:,} samples; split it")
