import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch


@pytest.fixture
def table(monkeypatch, capsys):
    """Runs the command on one case, whose callables take as many seconds of a made-up clock as they are given."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    command, harness = import_module("benchmarks.__main__"), import_module("benchmarks.harness")
    now = [0.0]

    def taking(seconds, answer=1):
        def run():
            now[0] += seconds
            return answer

        return lambda: run

    def print_table(**peers):
        builders = {name: taking(*peer) if isinstance(peer, tuple) else peer for name, peer in peers.items()}
        rivals = [harness.Peer(*peer) for peer in builders.items()]
        case = harness.Case("work", "size", taking(0.125)(), rivals, torch.testing.assert_close, target=2)
        monkeypatch.setitem(sys.modules, "benchmarks.made_up", SimpleNamespace(cases=lambda *_: [case]))
        return command.main(), capsys.readouterr().out

    monkeypatch.setattr(command, "MODULES", ["made_up"])
    monkeypatch.setitem(command.CLOCKS, "wall", lambda: now[0])
    monkeypatch.setattr("sys.argv", ["benchmark"])
    monkeypatch.setattr("os.environ", {})
    return print_table


def test_the_ratio_is_to_the_fastest_peer(table):
    assert "| 125 | quick 500; slow 2,000 | 4.00x | 2x met |" in table(slow=(2.0,), quick=(0.5,))[1]
    assert "| 1.50x | 2x **missed** |" in table(slow=(2.0,), quick=(0.1875,))[1]


def test_a_different_answer_fails_the_run(table):
    status, text = table(wrong=(0.5, 7))
    assert status == 1
    assert "**answers differ**" in text


def test_a_missing_peer_is_named(table):
    status, text = table(present=(0.5,), absent=lambda: import_module("not_a_package"))
    assert status == 0
    assert "Not installed, so skipped: absent." in text


def test_gpu_rows_meet_their_own_cpu_rows_and_outlive_a_failure(table, monkeypatch, capsys):
    command, harness = import_module("benchmarks.__main__"), import_module("benchmarks.harness")

    def cases(suite, device):
        """A run returns its own seconds."""
        if device.type == "cpu":
            yield harness.Case("only on a CPU", "1", lambda: 9.0)
            yield harness.Case("step", "1", lambda: 0.5)
            yield harness.Case("scan", "1", lambda: 0.3)
            return
        yield harness.Case("broken", "1", lambda: 1 / 0)
        yield harness.Case("needy", "1", lambda: import_module("not_a_package"))
        yield harness.Case("scan", "1", lambda: 0.1)
        yield harness.Case("scan", "2", lambda: 0.2)
        yield harness.Case("step", "1", lambda: 0.4, repeats=20)

    monkeypatch.setitem(sys.modules, "benchmarks.made_up", SimpleNamespace(cases=cases))
    monkeypatch.setattr(harness.Bench, "measure", lambda self, run, slow: (harness.Measurement(run()), None))
    monkeypatch.setattr(harness.Bench, "bandwidth", lambda self: 1e9)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a made-up GPU")
    monkeypatch.setattr("sys.argv", ["benchmark", "--device", "cuda"])
    assert command.main() == 1
    text = capsys.readouterr().out
    rows = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("|")][2:]
    assert [(*row[:3], row[-2]) for row in rows] == [
        ("scan", "1", "100", "300"),
        ("scan", "2", "200", "–"),
        ("step", "1", "20.0", "500"),
    ]
    assert "broken, 1, failed: ZeroDivisionError" in text and "not_a_package (needed by needy)" in text
