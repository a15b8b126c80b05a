import csv
import io
import json
import shutil
import sys

import pytest
import torch

import imunet.cli.progress
import imunet.io.trips.split
from imunet.cli.main import main
from imunet.io import write_log
from imunet.simulate import Scenario, simulate_drive


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for seconds in (120, 180):
        drive = simulate_drive(seconds, 3, Scenario(roads=("town",), rates=(25,), poor_sensor=0, yaw_only=0))
        write_log(folder / f"{seconds}.csv", drive.recording)
    return folder


@pytest.fixture
def place(originals, tmp_path, monkeypatch):
    """Works in an empty folder, and copies a drive of 120 or 180 s to a path in it."""
    monkeypatch.chdir(tmp_path)

    def copy(name, seconds=120):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy(originals / f"{seconds}.csv", tmp_path / name)

    return copy


def recognize(*arguments, out="out"):
    return main(["recognize", *arguments, "--out", out])


def rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def seconds(folder):
    return round(json.loads((folder / "summary.json").read_text())["seconds"])


def test_one_log_gets_its_files_a_page_and_a_short_summary(place, tmp_path, capsys, open_page):
    place("drive.csv")
    assert recognize("drive.csv", "--report") == 0
    printed = capsys.readouterr()
    assert printed.err == "" and len(printed.out.splitlines()) < 16
    assert all(word in printed.out for word in ("2 min 00 s", "25 Hz", "straight", "of 100", "report.html"))
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["drive"]
    page = open_page(tmp_path / "out/drive/report.html")
    page.wait_for_selector("#chart[data-end]")
    assert page.locator("#events button").count() == len(rows(tmp_path / "out/drive/events.csv")) > 0


def test_signals_are_written_on_request_and_match_pythons(place, tmp_path):
    place("drive.csv")
    assert recognize("drive.csv", "--signals") == 0
    written, signals = rows(tmp_path / "out/drive/signals.csv"), imunet.recognize("drive.csv").signals
    assert list(written[0]) == signals.column_names == ["time", "speed", "speed_sd", "forward", "left", "yaw_rate"]
    for name, values in signals.to_pydict().items():
        assert [float(row[name]) if row[name] else None for row in written] == pytest.approx(values, abs=1e-3)
    assert list(rows(tmp_path / "out/drive/states.csv")[0])[-1] == "reason"


def test_bad_logs_do_not_stop_the_others(place, tmp_path, capsys):
    place("logs/a.csv"), place("logs/z.csv", 180)
    (tmp_path / "logs/empty.csv").touch()
    assert recognize("logs", "missing.csv", "--jobs", "2") == 1
    printed = capsys.readouterr()
    assert len(printed.err.splitlines()) == 2 and "unexpected" not in printed.err
    tally = next(line for line in printed.out.splitlines() if line.startswith("Recognised 2 of 4 logs"))
    assert "empty.csv" in tally and "missing.csv" in tally
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == [
        "a",
        "fleet.csv",
        "fleet_events.parquet",
        "z",
    ]
    status = {row["log"]: row["status"] for row in rows(tmp_path / "out/fleet.csv")}
    assert status == {"a.csv": "ok", "z.csv": "ok", "empty.csv": "failed", "missing.csv": "failed"}


def test_corrections_outlast_the_same_command(place, tmp_path, capsys):
    place("drive.csv")
    assert recognize("drive.csv") == 0
    (tmp_path / "out/drive/events.csv").write_text("start,end,label\n1,2,brake\n")
    assert recognize("drive.csv") == 0
    assert rows(tmp_path / "out/drive/events.csv") == [{"start": "1", "end": "2", "label": "brake"}]
    assert "edits of yours: out/drive/events.csv" in capsys.readouterr().out.replace("\\", "/")


def test_an_unexpected_error_fails_only_its_log(place, tmp_path, capsys, monkeypatch):
    place("a.csv"), place("b.csv")
    read_log = imunet.io.trips.split.read_log
    monkeypatch.setattr(
        imunet.io.trips.split, "read_log", lambda log, options: 1 / 0 if str(log) == "a.csv" else read_log(log, options)
    )
    assert recognize("a.csv", "b.csv") == 1
    assert capsys.readouterr().err == "imunet recognize: a.csv: unexpected ZeroDivisionError: division by zero\n"
    assert seconds(tmp_path / "out/b") == 120


@pytest.mark.parametrize("calls", [[["a/x.csv", "b/x.csv", "a/../a/x.csv"]], [["a/x.csv"], ["b/x.csv"], ["a/x.csv"]]])
def test_logs_of_one_name_keep_their_own_results(place, tmp_path, calls):
    place("a/x.csv"), place("b/x.csv", 180)
    assert [recognize(*logs) for logs in calls] == [0] * len(calls)
    assert {path.name: seconds(path) for path in (tmp_path / "out").iterdir() if path.is_dir()} == {
        "x": 120,
        "x-b": 180,
    }


def test_a_rerun_replaces_its_results_and_refreshes_the_fleet(place, tmp_path):
    place("a.csv"), place("b.csv")
    assert recognize("a.csv", "b.csv", "--report") == 0
    assert recognize("a.csv", "--aggressive", "brake=0.01") == 0
    assert not (tmp_path / "out/a/report.html").exists()
    assert ["brake=0.01" in row["aggressive_g"] for row in rows(tmp_path / "out/fleet.csv")] == [True, False]
    page = (tmp_path / "out/fleet.html").read_text(encoding="utf-8")
    assert "b/report.html" in page and "a/report.html" not in page


@pytest.mark.parametrize("out", ["logs", "logs/out"])
def test_results_among_the_logs_neither_touch_them_nor_become_logs(place, tmp_path, capsys, out):
    logs = {path: path.read_bytes() for path in (place("logs/fleet.csv"), place("logs/states.csv", 180))}
    for _ in range(2):
        assert recognize("logs", "--report", out=out) == 0
        assert "Recognised 2 of 2 logs" in capsys.readouterr().out
    assert {path: path.read_bytes() for path in logs} == logs


def test_a_batch_gives_what_single_runs_give_and_restores_torch(place, tmp_path):
    names = [place(f"{index}.csv", length).name for index, length in enumerate([120, 180] * 2)]
    threads = torch.get_num_threads()
    assert recognize(*names, "--jobs", "4") == recognize(*names, "--jobs", "1", out="serial") == 0
    assert torch.get_num_threads() == threads
    for path in (tmp_path / "out").glob("*/events.csv"):
        spans = [
            [(row["start"], row["end"], row["label"]) for row in rows(file)]
            for file in (path, tmp_path / "serial" / path.parent.name / path.name)
        ]
        assert spans[0] == spans[1] != []


def test_aggressive_limits_reach_the_events(place, tmp_path):
    place("drive.csv")
    limits = ["--aggressive", "brake=0.01", "accelerate=0.01", "--aggressive", "turn=2", "lane_change=2"]
    assert recognize("drive.csv", *limits) == 0
    events = rows(tmp_path / "out/drive/events.csv")
    assert {(row["label"] in ("brake", "accelerate"), row["severity"]) for row in events} == {
        (True, "aggressive"),
        (False, "normal"),
    }


@pytest.mark.parametrize("limit", ["brake", "brakes=0.3", "brake=nan", "brake=-1", "brake=3.5"])
def test_a_wrong_limit_is_a_usage_error(limit, capsys):
    with pytest.raises(SystemExit, match="2"):
        recognize("drive.csv", "--aggressive", limit)
    assert limit in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "out", "cause"),
    [
        (["a.csv", "b.csv", "--mount", "fru"], "out", "right-handed"),
        (["a.csv", "b.csv", "--model", "absent.safetensors"], "out", "absent.safetensors"),
        (["a.csv", "b.csv", "--device", "abacus"], "out", "abacus"),
        (["a.csv"], "b.csv/out", "is a file"),
        (["nothing"], "out", "no log"),
        (["short.csv"], "out", "short.csv"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(place, tmp_path, capsys, arguments, out, cause):
    place("a.csv"), place("b.csv")
    (tmp_path / "nothing").mkdir()
    (tmp_path / "short.csv").write_text("time,ax\n0,1\n0.1,1\n")
    assert recognize(*arguments, out=out) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and "unexpected" not in line
    assert not (tmp_path / "out").exists()


def test_long_work_names_its_stage_without_a_terminal(place, capsys, monkeypatch):
    monkeypatch.setattr(imunet.cli.progress, "QUIET_SECONDS", -1)
    place("drive.csv")
    assert recognize("drive.csv") == 0
    assert capsys.readouterr().out.startswith("reading drive.csv ...\nrecognising drive.csv ...\n")


def test_a_terminal_gets_a_bar_and_names_stay_text(place, monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setenv("TERM", "xterm")
    place("[bold]a\x1b[2J.csv"), place("b.csv")
    assert recognize(".") == 0
    text = terminal.getvalue()
    assert "2/2" in text and "[bold]a\\x1b[2J.csv: 2 min" in text and "\x1b[2J" not in text


def test_a_shell_pattern_may_take_in_labels_but_an_empty_folder_fails(place, tmp_path, capsys):
    place("a.csv")
    (tmp_path / "a.labels.csv").write_text("start,end,label\n0,5,brake\n")
    (tmp_path / "card").mkdir()
    assert recognize("a.csv", "a.labels.csv") == 0
    assert recognize("a.csv", "a.labels.csv", "card", "out") == 1
    assert capsys.readouterr().err == "imunet recognize: card: no logs were found in this folder\n"
