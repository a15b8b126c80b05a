"""Shares a kernel's work among threads.

After each of torch's ops its OpenMP threads spin for milliseconds, and any other thread must fight them for a core.
So while they spin, the work goes to those very threads. Otherwise it goes to a pool, whose threads wait without
spinning, which is far better on a busy machine. Only Linux lets us tell, so other systems always use the pool.
numba's own `parallel=True` changes torch's thread count and does not survive a fork.
"""

import ctypes
import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

_FORKED_WITHOUT_EXEC = 0x40  # among a process's flags in /proc
_PAUSE_SOFT = 1  # omp_pause_soft
_call_from_c = ctypes.CFUNCTYPE(None, ctypes.py_object)(operator.call)
_team = threading.local()  # each thread has an OpenMP team of its own; `clock` counts one member's CPU time


def _is_forked() -> bool:
    """A fork hook would not do, since this module may first be imported after the fork."""
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


@cache
def _openmp() -> ctypes.CDLL | None:
    """torch's own OpenMP, where it is safe. After a fork it would wait for ever for the parent's threads."""
    try:
        if sys.platform != "linux" or _is_forked():
            return None
        library = ctypes.CDLL(torch._C.__file__)  # a look-up also searches the libraries that this one needs
    except OSError:
        return None
    return library if hasattr(library, "GOMP_parallel") and hasattr(library, "omp_pause_resource_all") else None


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="imunet")


def _before_fork() -> None:
    """End the OpenMP threads that a kernel may have started, or torch's own ops would hang in the child."""
    if openmp := _openmp():
        openmp.omp_pause_resource_all(_PAUSE_SOFT)


def _after_fork() -> None:
    _openmp.cache_clear()
    _pool.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)


def _team_is_resting() -> bool:
    """False also for a team that is yet to be met, or whose threads have been replaced."""
    try:
        return time.clock_gettime_ns(_team.clock) == time.clock_gettime_ns(_team.clock)
    except (AttributeError, OSError):
        return False


def _run_on_team(openmp: ctypes.CDLL, work: Callable[[], None], threads: int) -> None:
    caller, clocks = threading.get_ident(), []

    def member() -> None:
        if threading.get_ident() != caller:
            clocks.append(time.pthread_getcpuclockid(threading.get_ident()))
        work()

    # All of the team, even for fewer jobs: OpenMP would end the threads that a smaller one left out.
    openmp.GOMP_parallel(_call_from_c, ctypes.py_object(member), threads, 0)
    if clocks:
        _team.clock = clocks[0]


def _run_on_pool(work: Callable[[], None], threads: int) -> None:
    helpers = [_pool().submit(work) for _ in range(1, threads)]
    work()
    for helper in helpers:
        if not helper.cancel():  # one that has yet to wake would find nothing to do
            helper.result()


def run_jobs(jobs: Sequence[Callable[[], Any]], threaded: bool = True) -> None:
    """Up to `torch.get_num_threads()` threads take the jobs in order, as they come free."""
    waiting, errors = iter(jobs), []

    def work() -> None:
        try:
            for job in waiting:
                job()
        except BaseException as error:  # which cannot pass through C
            errors.append(error)

    if threaded and len(jobs) > 1 and (threads := torch.get_num_threads()) > 1:
        if (openmp := _openmp()) and not _team_is_resting():
            _run_on_team(openmp, work, threads)
        else:
            _run_on_pool(work, min(threads, len(jobs)))
    if errors:
        raise errors[0]
    for job in waiting:
        job()


def run_split(body: Callable[..., Any], count: int, *args: Any, threaded: bool = True) -> None:
    """Call `body(first, last, *args)` over `range(count)`, in one part for each of torch's threads."""
    parts = min(torch.get_num_threads(), count) if threaded else 1
    if parts <= 1:
        body(0, count, *args)
    else:
        run_jobs([partial(body, count * part // parts, count * (part + 1) // parts, *args) for part in range(parts)])
