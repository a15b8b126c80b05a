"""Nothing is lost: not an edit, not an earlier trip, and no log gets another's labels."""

import gzip
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from pyarrow import csv, parquet

import imunet
from imunet.errors import InputError
from imunet.io import Recording, read_labels, write_log
from imunet.io.results.corrections import Corrections
from imunet.io.results.folders import ResultFolders
from imunet.io.results.origin import origin_of
from imunet.train.data.label_files import LabelFinder
from imunet.vocabulary import GRAVITY


def edit(folder, mark="mine"):
    with (folder / "events.csv").open("a") as file:
        file.write(f"3,4,{mark}\n")


def labels(folder):
    return [label.label for label in read_labels(folder / "events.csv")]


def make_bare(folder, log):
    """As version 0.1 left it."""
    (folder / ".imunet-log").write_bytes(bytes(log))
    (folder / ".imunet-events").unlink()


@pytest.mark.parametrize(
    ("log", "name"),
    [("drive.csv", "drive"), ("drive.csv.gz", "drive"), ("2024.05.01.csv", "2024.05.01"), ("...csv", "log")],
)
def test_folder_is_the_name_without_extensions(tmp_path, log, name):
    (tmp_path / log).touch()
    assert ResultFolders(tmp_path / "out").store(origin_of(tmp_path / log), {}).folder == tmp_path / "out" / name


def test_a_rerun_removes_results_it_lacks_and_nothing_else(quick):
    quick.run(quick.log("a.csv", 0), report=True)
    (quick.out / "a/notes.txt").write_text("mine")
    quick.run("a.csv")
    names = sorted(path.name for path in quick.out.glob("a/[!.]*"))
    assert names == ["events.csv", "notes.txt", "states.csv", "summary.json"]


def test_other_results_for_an_edited_log_go_beside_it_and_it_is_listed_once(quick):
    quick.run(quick.log("a.csv", 0))
    edit(quick.out / "a")
    quick.run("a.csv", report=True)
    assert quick.folders() == ["a"] and (quick.out / "a/report.html").exists()
    for limit in (0.5, 0.6):
        [outcome] = quick.run("a.csv", aggressive={"brake": limit})
        assert outcome.stored == (quick.out / "a-2", [quick.out / "a/events.csv"])
    assert [(row["folder"], row["edited"]) for row in quick.rows()] == [("a-2", "a")]
    assert "mine" in labels(Corrections(quick.out).folder_of(quick.folder / "a.csv"))
    edit(quick.out / "a-2")
    with pytest.raises(InputError, match="may both hold its corrections"):
        Corrections(quick.out).folder_of(quick.folder / "a.csv")


def test_a_reused_path_keeps_each_trip_and_a_growing_log_stays_one(quick):
    for seed, seconds in [(0, 12), (1, 12), (1, 20), (2, 12), (0, 12)]:
        quick.run(quick.log("card/LOG.csv", seed, seconds))
    assert [(row["folder"], round(float(row["hours"]) * 3600)) for row in quick.rows()] == [
        ("LOG", 12),
        ("LOG-2", 20),
        ("LOG-3", 12),
    ]


def gzipped(log):
    (packed := log.with_name("a.csv.gz")).write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    return packed


def as_parquet(log):
    parquet.write_table(csv.read_csv(log), log.with_suffix(".parquet"))
    return log.with_suffix(".parquet")


def with_a_blank_line(log):
    log.write_bytes(log.read_bytes() + b"\n")
    return log


def rounded_by_a_spreadsheet(log):
    values, header = np.loadtxt(log, delimiter=",", skiprows=1), "time;ax;ay;az;gx;gy;gz"
    np.savetxt(log, values, ["%.2f"] * 4 + ["%.3f"] * 3, ";", "\r\n", header, comments="")
    return log


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("save", [gzipped, as_parquet, with_a_blank_line, rounded_by_a_spreadsheet])
def test_a_log_that_is_saved_again_keeps_its_corrections_and_is_listed_once(quick, save, is_edited):
    quick.run(log := quick.log("a.csv", 0), quick.log("b.csv", 1))
    if is_edited:
        edit(quick.out / "a")
    log = save(log)
    for _ in range(2):
        corrections = Corrections(quick.out)
        assert corrections.folder_of(log) == quick.out / "a" and not corrections.unused()
        quick.run(log)
        assert [(row["log"], row["edited"]) for row in quick.rows()] == [(log.name, "a" * is_edited), ("b.csv", "")]
    assert ("mine" in labels(quick.out / "a")) == is_edited


def test_like_logs_are_not_taken_for_the_same(quick):
    """Of a parked car, with other noise; with one brief jolt; and at another time."""
    time, noise = np.arange(300) / 10, np.random.default_rng(0).normal(0, 0.01, (2, 300, 6))
    jolted = noise[0] + (abs(time - 12) < 0.2)[:, None] * [1, 0, 0, 0, 0, 0]
    for start, values in [(0, noise[0]), (0, noise[1]), (0, jolted), (1.7e9, noise[0]), (1.7e9 + 60, noise[0])]:
        accel = values[:, :3] + np.array([0, 0, GRAVITY])
        write_log(quick.folder / "LOG.csv", Recording("LOG", start + time, accel, values[:, 3:] / 10))
        quick.run("LOG.csv")
    assert len(quick.rows()) == 5


def test_training_names_the_corrections_that_no_log_takes(quick):
    quick.run(quick.log("a.csv", 0), quick.log("b.csv", 1))
    edit(quick.out / "a")
    finder = LabelFinder(corrected=quick.out)
    assert finder(quick.log("a.csv", 0, seconds=20)) is None and finder(quick.folder / "b.csv")
    assert f"1 folder, such as {quick.out / 'a'}:" in finder.unused_corrections()


def test_a_renamed_log_takes_its_folder_along_and_a_copy_is_marked(quick):
    quick.run(log := quick.log("a.csv", 0))
    quick.run(log := log.rename(quick.folder / "b.csv"))
    quick.run(shutil.copy(log, quick.folder / "c.csv"))
    assert [(row["folder"], row["copy_of"]) for row in quick.rows()] == [("b", ""), ("c", "b")]
    log.unlink()
    quick.run("c.csv")
    assert [row["folder"] for row in quick.rows()] == ["c"]


def test_a_loggers_folder_stays_the_same_log_when_labels_and_results_are_put_in_it(quick):
    columns, quick.out = quick.columns(0), quick.folder / "ride/out"
    (quick.folder / "ride").mkdir()
    for sensor, names in {"accelerometer": "ax ay az", "gyroscope": "gx gy gz"}.items():
        values = np.column_stack([columns[name] for name in ["time", *names.split()]])
        np.savetxt(quick.folder / f"ride/{sensor}.csv", values, "%.3f", ",", header="time,x,y,z", comments="")
    quick.run("ride")
    (quick.folder / "ride/labels.csv").write_text("start,end,label\n1,2,brake\n")
    quick.run("ride")
    assert quick.folders() == ["ride"]


def test_folders_that_record_only_a_path_count_as_edited_and_are_told_apart_by_their_turns(quick):
    time, logs = np.arange(600) / 10, {}
    for car, turn in {"a": 10, "b": 40}.items():
        gyro = np.outer(np.exp(-((time - turn - 3) ** 2) / 4), [0, 0, 0.4]) + 0.002 * np.sin(time)[:, None]
        accel = np.outer(gyro[:, 2], [0, 8, 0]) + np.array([0, 0, GRAVITY])
        write_log(log := quick.folder / f"old/{car}/drive.csv", Recording("drive", time, accel, gyro))
        logs[log] = folder = quick.run(log)[0].stored.folder
        (folder / "events.csv").write_text(f"start,end,label\n{turn},{turn + 6},left_turn\n")
    for log, folder in logs.items():
        make_bare(folder, log)
    before = {path: path.read_bytes() for path in quick.out.glob("drive*/*")}
    (quick.folder / "old/a").rename(quick.folder / "y"), (quick.folder / "old/b").rename(quick.folder / "x")
    for _ in range(2):
        found = [Corrections(quick.out).folder_of(quick.folder / f"{place}/drive.csv") for place in "yx"]
        assert found == list(logs.values())
        quick.run("x", "y")
        assert [row["folder"] for row in quick.rows()] == ["drive-x", "drive-y"]
    assert {path: path.read_bytes() for path in before} == before
    assert Corrections(quick.out).folder_of(quick.log("old/a/drive.csv", 0, 60)) is None


def test_two_logs_never_share_a_folder_that_says_nothing_of_its_log(quick):
    (quick.out / "drive").mkdir(parents=True)
    (quick.out / "drive/events.csv").write_text("start,end,label\n1,2,brake\n")
    corrections = Corrections(quick.out)
    assert corrections.folder_of(quick.log("a/drive.csv", 0)) == quick.out / "drive"
    with pytest.raises(InputError, match="put its tables beside their log"):
        corrections.folder_of(quick.log("b/drive.csv", 1))


@pytest.mark.parametrize("name", ["drive", "é" * 124])
def test_racing_logs_of_one_name_each_get_a_folder(quick, name):
    logs = [quick.log(f"car{car}/imu/{name}.csv", car) for car in range(20)]
    with ThreadPoolExecutor(8) as pool:
        stored = list(pool.map(lambda log: ResultFolders(quick.out).store(origin_of(log), {"x": bytes(log)}), logs))
    assert [(one.folder / "x").read_bytes() for one in stored] == list(map(bytes, logs))


def test_the_users_own_folders_and_files_are_never_claimed(quick):
    (quick.out / "trip").mkdir(parents=True)
    (quick.out / "trip/events.csv").write_text("mine")
    (quick.out / "bare").write_text("mine")
    outcomes = quick.run(quick.log("logs/trip.csv", 0), quick.log("logs/bare.csv", 1))
    assert [outcome.stored.folder.name for outcome in outcomes] == ["trip-logs", "bare-logs"]
    assert (quick.out / "trip/events.csv").read_text() == (quick.out / "bare").read_text() == "mine"


def test_a_full_disk_leaves_the_earlier_results_whole(quick, monkeypatch):
    quick.run(quick.log("a.csv", 0))
    before = {path: path.read_bytes() for path in quick.out.glob("a/*")}
    write_bytes = Path.write_bytes

    def write_all_but_events(path, data):
        if b"severity" in data:
            raise OSError("no space left")
        write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_all_but_events)
    assert quick.run("a.csv", aggressive={"brake": 1})[0].error == "no space left"
    assert {path: path.read_bytes() for path in quick.out.glob("a/*")} == before


class Killed(BaseException):
    pass


def run_until_killed(quick, changes, *arguments, **settings):
    """After that many `changes` to the disk, none succeeds any more: not even those that would clean up."""

    def dying(act):
        def change(*args, **kwargs):
            nonlocal changes
            if (changes := changes - 1) < 0:
                raise Killed
            return act(*args, **kwargs)

        return change

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("write_bytes", "rename", "replace", "unlink", "mkdir"):
            patch.setattr(Path, name, dying(getattr(Path, name)))
        patch.setattr(shutil, "rmtree", dying(shutil.rmtree))
        quick.run(*arguments, **settings)


@pytest.mark.parametrize("seed", range(8))
def test_no_sequence_loses_an_edit_or_a_trip_or_gives_a_log_anothers_labels(quick, seed):
    rng, paths = random.Random(seed), [Path(place, name) for place in "ab" for name in ("drive.csv", "LOG.csv")]
    logs, seen, edits = {}, set(), {}  # each path's fingerprint; those that have had results; each edit's place

    def replace(path):
        logs[path] = labels_of(quick.log(path, rng.randrange(2**30)))

    def labels_of(log):
        return imunet.recognize(log, quick.model).event_rows[0]["label"]

    replace(paths[0])
    for step in range(30):
        path, other = rng.choice(sorted(logs)), rng.choice(paths)
        settings = {"aggressive": {"brake": rng.choice([0.3, 0.5])}, "signals": rng.random() < 0.5}
        match rng.choice(["recognise", "recognise", "kill", "edit", "move", "copy", "replace", "save"]):
            case "recognise":
                some = rng.sample(sorted(logs), rng.randint(1, len(logs)))
                for one, outcome in zip(some, quick.run(*some, **settings), strict=True):
                    assert labels(outcome.stored.folder)[0] == logs[one]
                originals = [labels(quick.out / row["folder"])[0] for row in quick.rows() if not row["copy_of"]]
                assert sorted(originals) == sorted(seen | {logs[one] for one in some})
            case "kill":
                run_until_killed(quick, rng.randrange(25), path, **settings)
            case "edit" if seen:
                edits[f"edit{step}"] = folder = quick.out / rng.choice(quick.folders())
                edit(folder, f"edit{step}")
            case ("move" | "copy") as how if other != path:
                (quick.folder / other).parent.mkdir(exist_ok=True)
                getattr(shutil, how)(quick.folder / path, quick.folder / other)
                logs[other] = logs.pop(path) if how == "move" else logs[path]
            case "save":
                with_a_blank_line(quick.folder / path)
            case "replace":
                replace(other)
        held = {labels(quick.out / name)[0] for name in quick.folders()} if quick.out.exists() else set()
        assert held >= seen and all(mark in labels(folder) for mark, folder in edits.items())
        seen, corrections = held, Corrections(quick.out)
        for path, fingerprint in logs.items():
            edited = {folder for folder in edits.values() if labels(folder)[0] == fingerprint}
            try:
                folder = corrections.folder_of(quick.folder / path)
            except InputError:
                assert len(edited) > 1
            else:
                assert labels(folder)[0] == fingerprint if fingerprint in seen else folder is None
                assert folder in edited or not edited
