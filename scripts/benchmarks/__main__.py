"""Time imunet beside its peers and print a Markdown table. Every library may use all of this process's cores."""

import argparse
import os
import pkgutil
import re
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import product
from pathlib import Path

import torch

from benchmarks.harness import Bench, Case, Measurement, Outcome

CPU = torch.device("cpu")
SUITES = ("targets", "sweeps")
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
MODULES = sorted({found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])} - {"__main__", "harness"})


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.3g}"


def _milliseconds(seconds: float) -> str:
    return _figure(1e3 * seconds)


def _megabytes(measurement: Measurement) -> str:
    return "–" if measurement.peak_bytes is None else f"{measurement.peak_bytes / 1e6:,.0f}"


def _verdict(case: Case, outcome: Outcome, ratio: float | None) -> str:
    if outcome.mismatches:
        return "**answers differ**"
    if case.target is None or ratio is None:
        return "–"
    fits = case.memory_limit is None or (outcome.ours.peak_bytes or 0) <= case.memory_limit
    return f"{case.target:,g}x " + ("met" if ratio >= case.target and fits else "**missed**")


def _cells(case: Case, outcome: Outcome) -> list[str]:
    peers = sorted(outcome.peers.items(), key=lambda peer: peer[1].seconds)
    fastest = peers[0][1] if peers else None
    ratio = fastest.seconds / outcome.ours.seconds if fastest else None
    return [
        case.work,
        case.size,
        _milliseconds(outcome.ours.seconds),
        "; ".join(f"{name} {_milliseconds(peer.seconds)}" for name, peer in peers) or "–",
        f"{_figure(ratio)}x" if ratio else "–",
        _verdict(case, outcome, ratio),
        _megabytes(outcome.ours),
        _megabytes(fastest) if fastest else "–",
    ]


def _print_row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _cases(name: str, suite: str, device: torch.device, absent: set[str]) -> Iterator[Case]:
    try:
        yield from import_module(f"benchmarks.{name}").cases(suite, device)
    except ModuleNotFoundError as error:
        absent.add(f"{error.name} (needed by the remaining {name} rows)")


def _selected(
    options: argparse.Namespace, device: torch.device, absent: set[str]
) -> Iterator[tuple[Case, Case | None]]:
    """Each case that is asked for, and on a GPU the CPU's case of the same work and size."""
    done = set()
    for suite, name in product(SUITES if options.suite == "all" else [options.suite], options.modules or MODULES):
        on_cpu, passed = _cases(name, suite, CPU, absent), {}
        for case in _cases(name, suite, device, absent):
            title = f"{case.work} {case.size}"
            if title in done or not re.search(options.only, title, re.IGNORECASE):
                continue
            done.add(title)
            while device != CPU and (case.work, case.size) not in passed and (other := next(on_cpu, None)):
                passed[other.work, other.size] = other
            yield case, passed.pop((case.work, case.size), None)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"any of {', '.join(MODULES)} (default: all)")
    parser.add_argument("--suite", choices=[*SUITES, "all"], default="targets")
    parser.add_argument("--only", default="", metavar="REGEX", help="keep the rows whose work and size match")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--clock", choices=list(CLOCKS), default="wall", help="cpu: CPU seconds, for a busy machine")
    options = parser.parse_args()
    if unknown := set(options.modules) - set(MODULES):
        parser.error(f"no benchmark module {', '.join(sorted(unknown))}; choose from {', '.join(MODULES)}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device")
    return options


def main() -> int:
    options = _options()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take most of a GPU from torch
    os.environ.setdefault("JAX_PLATFORMS", "cpu" if options.device == "cpu" else "")
    bench = Bench(torch.device(options.device), CLOCKS[options.clock])
    header = ["Work", "Size", "imunet, ms", "Peers, ms", "Ratio", "Target", "imunet, MB", "Fastest peer, MB"]
    setting = f"torch {torch.__version__}, {torch.get_num_threads()} threads, {options.clock} clock"
    absent, faults = set(), []
    if on_gpu := options.device == "cuda":
        bandwidth = bench.bandwidth()
        header += ["imunet on CPU, ms", "Bandwidth floor, ms"]
        setting += f", {torch.cuda.get_device_name()} copying {bandwidth / 1e9:,.0f} GB/s"
    print(setting, end="\n\n")
    _print_row(header)
    _print_row(["---"] * len(header))
    for case, twin in _selected(options, bench.device, absent):
        try:
            outcome = bench.compare(case)
            cells = _cells(case, outcome)
            if on_gpu:
                cells.append(_milliseconds(Bench(CPU, bench.clock).measure_ours(twin)[0].seconds) if twin else "–")
                cells.append(_milliseconds(case.bytes_moved / bandwidth) if case.bytes_moved else "–")
        except ModuleNotFoundError as error:
            absent.add(f"{error.name} (needed by {case.work})")
            continue
        except Exception as error:  # time on a device may be short, so one row must not cost the others
            traceback.print_exc()
            faults.append(f"{case.work}, {case.size}, failed: {error!r}")
            continue
        _print_row(cells)
        absent.update(outcome.absent)
        faults += [f"{case.work}, {case.size}, differs from {mismatch}" for mismatch in outcome.mismatches]
    if absent:
        print(f"\nNot installed, so skipped: {', '.join(sorted(absent))}.")
    for fault in faults:
        print(f"\n{fault}")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
