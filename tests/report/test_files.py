import csv
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from imunet.io import read_labels
from imunet.io.atomic import atomic_path
from imunet.io.results.folders import claim_folder, owner
from imunet.io.results.result import write_result
from imunet.report.fleet import write_fleet


def visible(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != ".imunet-log")


def rows(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    target = tmp_path / "model.onnx"
    target.write_text("old")
    with pytest.raises(RuntimeError), atomic_path(target) as temporary:
        assert (temporary.parent, temporary.suffix) == (tmp_path, ".onnx")
        temporary.write_text("half")
        raise RuntimeError
    assert (visible(tmp_path), target.read_text()) == (["model.onnx"], "old")


def test_files_have_the_documented_columns(tmp_path, make_result):
    events = [(0.1 + 0.2, 2, "brake", "normal", 0.912345, float("nan"), -0.01)]
    write_result(make_result([(0, 2, "straight", 1)], events, model=np.float32("nan")), tmp_path)
    assert (tmp_path / "states.csv").read_text() == "start,end,label,confidence\n0.0,2.0,straight,1.0\n"
    assert (tmp_path / "events.csv").read_text().splitlines() == [
        "start,end,label,severity,confidence,peak_g,heading_change_deg",
        "0.3,2.0,brake,normal,0.9123,,0.0",
    ]
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["model"], summary["mount"]["matrix"][0]) == (None, [1, 0, 0])


def test_a_rerun_removes_results_it_lacks_and_nothing_else(tmp_path, make_result):
    write_result(make_result(), tmp_path, page="<p>")
    (tmp_path / "notes.txt").write_text("mine")
    write_result(make_result(events=None), tmp_path)
    assert visible(tmp_path) == ["notes.txt", "states.csv", "summary.json"]


def test_a_full_disk_leaves_the_earlier_results_whole(tmp_path, make_result, monkeypatch):
    write_result(make_result(), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    write_bytes = Path.write_bytes

    def write_all_but_events(path, data):
        if b"severity" in data:
            raise OSError("no space left")
        write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_all_but_events)
    with pytest.raises(OSError, match="no space"):
        write_result(make_result([(0, 1, "straight", 1)], []), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["=1+1", "+left", "-right", "@home"])
def test_class_names_stay_text_and_come_back_as_labels(tmp_path, make_result, name):
    write_result(make_result([(0, 1, name, 1)], None), tmp_path)
    assert rows(tmp_path / "states.csv")[0]["label"] == f"'{name}"
    assert read_labels(tmp_path / "states.csv")[0].label == name


@pytest.mark.parametrize(
    ("log", "name"),
    [("drive.csv", "drive"), ("drive.csv.gz", "drive"), ("2024.05.01.csv", "2024.05.01"), ("...csv", "log")],
)
def test_folder_is_the_name_without_extensions(tmp_path, log, name):
    assert claim_folder(tmp_path / "out", tmp_path / log) == tmp_path / "out" / name


def test_a_log_finds_its_folder_however_its_path_is_spelt(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    first = claim_folder(tmp_path / "out", tmp_path / "a/drive.csv")
    monkeypatch.chdir(tmp_path / "a")
    assert claim_folder(tmp_path / "out", "drive.csv") == claim_folder(tmp_path / "out", "../a/drive.csv") == first


def test_a_log_keeps_its_folder_when_the_plain_name_comes_free(tmp_path):
    first, second = (claim_folder(tmp_path, f"/{day}/drive.csv") for day in ("monday", "tuesday"))
    first.rename(tmp_path / "kept")
    assert claim_folder(tmp_path, "/tuesday/drive.csv") == second == tmp_path / "drive-tuesday"


@pytest.mark.parametrize("name", ["drive", "é" * 124])
def test_racing_logs_of_one_name_each_get_a_folder(tmp_path, name):
    logs = [tmp_path / f"car{car}" / "imu" / f"{name}.csv" for car in range(20)]
    with ThreadPoolExecutor(8) as pool:
        folders = list(pool.map(lambda log: claim_folder(tmp_path / "out", log), logs * 2))
    assert [owner(folder) for folder in folders] == logs * 2
    assert len(visible(tmp_path / "out")) == 20


def test_the_users_own_folders_and_files_are_never_claimed(tmp_path):
    (tmp_path / "trip").mkdir()
    (tmp_path / "trip/events.csv").write_text("mine")
    (tmp_path / "bare").write_text("a log")
    for log in (tmp_path / "trip", tmp_path / "bare"):
        assert claim_folder(tmp_path, log).name == f"{log.name}-{tmp_path.name}"
    assert visible(tmp_path / "trip") == ["events.csv"]


def test_fleet_table(tmp_path, make_result):
    write_result(make_result(), claim_folder(tmp_path, "/logs/=drive.csv"))
    write_result(make_result(None, [], mount=None), claim_folder(tmp_path, "/logs/größe.csv"))
    write_result(make_result(), claim_folder(tmp_path, "/logs/bad.csv"))
    (claim_folder(tmp_path, "/logs/zero.csv") / "summary.json").write_text("{")
    assert write_fleet(tmp_path, {Path("/logs/bad.csv"): "no column gx"}) == [tmp_path / "fleet.csv"]
    bad, good, unscored, damaged = rows(tmp_path / "fleet.csv")
    assert (bad["status"], bad["error"], bad["score"]) == ("failed", "no column gx", "")
    assert (good["log"], good["harsh_brake"], good["harsh_turn"]) == ("'=drive.csv", "1", "0")
    assert (good["harsh_per_hour"], good["score"]) == ("7.2", "69.0")
    assert (unscored["log"], unscored["status"], unscored["score"]) == ("größe.csv", "ok", "")
    assert "damaged" in damaged["error"]


def test_fleet_files_of_the_user_are_left_alone(tmp_path):
    for name in ("fleet.csv", "fleet.html"):
        (tmp_path / name).write_text("mine")
    for _ in range(2):
        assert [path.name for path in write_fleet(tmp_path, {}, page=True)] == ["fleet-2.csv", "fleet-2.html"]
    assert (tmp_path / "fleet.csv").read_text() == (tmp_path / "fleet.html").read_text() == "mine"
