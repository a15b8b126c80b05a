"""What all the CPU kernels rely on: their threads, and the memory of their outputs."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from imunet.ops.cpu import memory, threads


@pytest.fixture(params=["team", "pool"])
def two_threads(request, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(threads, "_team_is_resting", lambda: request.param == "pool")


def test_jobs_run_at_once_and_a_helpers_error_reaches_the_caller(two_threads):
    caller, together = threading.get_ident(), threading.Barrier(2, timeout=30)

    def job():
        together.wait()
        if threading.get_ident() != caller:
            raise KeyError("from the helper")

    with pytest.raises(KeyError, match="from the helper"):
        threads.run_jobs([job, job])


def test_each_part_runs_once_when_calls_overlap_and_nest(two_threads):
    def covered(_):
        found = []

        def outer(first, last):
            for tens in range(first, last):
                threads.run_split(
                    lambda start, stop, base: found.extend(range(base + start, base + stop)), 10, 10 * tens
                )

        threads.run_split(outer, 3)
        return sorted(found)

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(covered, range(6))) == [list(range(30))] * 6


@pytest.mark.skipif(sys.platform != "linux", reason="only there are torch's threads borrowed")
def test_no_fork_hangs():
    script = """
import os, signal, threading, torch
def split():
    from imunet.ops.cpu.threads import run_split
    together = threading.Barrier(2)
    run_split(lambda first, last: together.wait(), 2)
def fill():
    torch.ones(1 << 17).exp_()
def in_child(*calls):
    if os.fork() == 0:
        signal.alarm(30)
        for call in calls:
            call()
        os._exit(0)
    assert os.wait()[1] == 0
torch.set_num_threads(2)
fill()
in_child(split)  # which imports the module only after the fork
split()
in_child(split, fill, split)
split(), fill()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_an_outputs_memory_is_reused_only_once_nothing_refers_to_it(monkeypatch):
    monkeypatch.setattr(memory, "REUSED_FROM", 64)
    monkeypatch.setattr(memory, "MOST_SPARE", 100)
    monkeypatch.setattr(memory, "_spare", {})
    view = torch.from_numpy(memory.empty((4, 5), np.float32)[1:])[0]
    address = view.data_ptr() - 20
    assert not memory._spare
    del view
    assert memory._spare
    again, other = memory.empty((10,), np.float64), memory.empty((10,), np.float64)
    assert again.ctypes.data == address != other.ctypes.data
    del again, other
    memory.empty((101,), np.uint8)  # frees what was spare, and is too large to be kept itself
    assert not memory._spare
