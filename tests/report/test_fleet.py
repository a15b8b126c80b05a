import gzip
import json

import pyarrow as pa
from pyarrow import parquet

from imunet.io.results.folders import ResultFolders
from imunet.io.results.origin import Origin
from imunet.io.results.result import result_files
from imunet.report.fleet import FleetFiles


def store(out, name, result, **keys):
    origin = Origin(out.parent / f"{name}.csv", name, keys, content=name)
    return ResultFolders(out).store(origin, result_files(result)).folder


def test_fleet_table(quick, make_result):
    store(quick.out, "=drive", make_result(speed=10))
    store(quick.out, "blind", make_result(events=[], forward=0))
    store(quick.out, "größe", make_result(None, [(1, 2, "hole", "", 1, 1, 0)], classes=["hole", "bump"], mount=None))
    (store(quick.out, "zero", make_result()) / "summary.json").write_text("{")
    FleetFiles(quick.out).write()
    good, blind, own, damaged = quick.rows()
    assert (good["log"], good["harsh_brake"], good["harsh_turn"]) == ("'=drive.csv", "1", "0")
    assert (good["harsh_per_hour"], good["score"]) == ("7.2", "69.0")
    assert (good["distance_km"], good["distance_source"], good["harsh_per_100km"]) == ("5.0", "estimate", "20.0")
    assert [blind[name] for name in ("score", "harsh_brake", "harsh_events", "harsh_turn")] == ["", "", "", "0"]
    assert (own["log"], own["status"], own["score"]) == ("größe.csv", "ok", "")
    assert (own["count_hole"], own["count_bump"], good["count_hole"]) == ("1", "0", "")
    assert "damaged" in damaged["error"]


def test_devices_are_rolled_up_within_each_set_of_limits(quick, make_result):
    store(quick.out, "a1", make_result(speed=10), device="a", trip=1)
    store(quick.out, "a2", make_result(events=[], speed=30), device="a", trip=2)
    store(quick.out, "a3", make_result(events=[], forward=0, speed=10), device="a", trip=3)
    store(quick.out, "a4", make_result(aggressive_g={"brake": 0.2}), device="a", trip=4)
    store(quick.out, "b1", make_result(model_id="other"), device="b", trip=1)
    assert "3 models or sets of limits" in FleetFiles(quick.out).write()[-1]
    assert [row["score_group"] for row in quick.rows()] == list("11123")
    first, *others = quick.rows("fleet_devices.csv")
    assert [(row["device"], row["score_group"]) for row in others] == [("a", "2"), ("b", "3")]
    assert [first[name] for name in ("logs", "unscored", "distance_km", "score")] == ["3", "1", "25.0", "84.5"]
    assert (first["harsh_per_100km"], first["harsh_per_hour"]) == ("5.0", "3.6")  # of the two that were measured
    events = parquet.read_table(quick.out / "fleet_events.parquet")
    assert events.column_names[:5] == ["log", "folder", "device", "trip", "start"] and events["trip"].type == pa.int64()
    assert events["folder"].to_pylist() == ["a1"] * 3 + ["a4"] * 3 + ["b1"] * 3


def test_failures_stay_until_their_log_succeeds(quick):
    for name in ("a/drive.csv", "b/drive.csv"):
        quick.log(name, 0).write_text(f"time,ax\n0,1\n# {name}")
    quick.run("a", "b")
    quick.run(quick.log("new.csv", 1))
    assert [row["status"] for row in quick.rows()] == ["failed", "failed", "ok"]
    (quick.folder / "b").rename(quick.folder / "c")
    quick.run(quick.log("a/drive.csv", 2), "c")
    assert [row["path"] for row in quick.rows() if row["error"]] == [str(quick.folder / "c/drive.csv")]


def test_a_failure_at_a_reused_path_does_not_hide_the_earlier_trip(quick):
    quick.run(log := quick.log("LOG.csv", 0))
    log.write_text("")
    quick.run(log)
    assert [(row["status"], row["folder"]) for row in quick.rows()] == [("failed", ""), ("ok", "LOG")]


def test_a_file_that_is_cut_short_says_so_and_has_no_score(quick):
    text = quick.log("whole.csv", 0, 120).read_bytes()
    (quick.folder / "line.csv").write_bytes(text[:-20])
    (quick.folder / "packed.csv.gz").write_bytes(gzip.compress(text)[:-2000])
    quick.run(".")
    found = [(row["status"], bool(row["score"]), row["harsh_brake"]) for row in quick.rows()]
    assert found == [("cut_short", False, "1"), ("cut_short", False, "1"), ("ok", True, "1")]


def test_results_of_version_1_are_listed_and_lose_a_score_that_was_not_measured(quick):
    for name, share in {"blind": 0.0, "seen": 1.0}.items():
        (folder := quick.out / name).mkdir(parents=True)
        (folder / ".imunet-log").write_bytes(bytes(quick.folder / f"{name}.csv"))
        score = {"score": 83.3, "driving_seconds": 60, "harsh_events": 1, "harsh_per_hour": 60}
        summary = {"seconds": 60, "state_seconds": {"straight": 60}, "mount": {"known_share": share}, "causal": False}
        summary |= {
            "model": "default",
            "counts": {"u_turn": 1},
            "trip_score": score | {"harsh_by_label": {"u_turn": 1}},
        }
        (folder / "summary.json").write_text(json.dumps(summary))
    (quick.out / "blind/events.csv").write_text("start;end;label\n1,5;4;u_turn\n")
    (quick.out / "seen/events.csv").write_text(
        "start,end,label,severity,confidence,peak_g,heading_change_deg\n2,4,u_turn,aggressive,1,0.4,180\n"
    )
    FleetFiles(quick.out).write()
    found = [(row["score"], row["harsh_brake"], row["harsh_turn"]) for row in quick.rows()]
    assert found == [("", "", "1"), ("83.3", "0", "1")]
    events = parquet.read_table(quick.out / "fleet_events.parquet")
    assert (events["start"].to_pylist(), events["peak_g"].to_pylist()) == ([1.5, 2], [None, 0.4])


def test_fleet_files_of_the_user_are_left_alone_and_edited_ones_are_kept(tmp_path):
    names = ("fleet.csv", "fleet.html", "fleet_events.parquet")
    for name in names:
        (tmp_path / name).write_text("mine")
    FleetFiles(tmp_path).write(page=True)
    edited = (tmp_path / "fleet-2.csv").read_bytes() + b"my note"
    (tmp_path / "fleet-2.csv").write_bytes(edited)
    assert "fleet-2.kept.csv" in FleetFiles(tmp_path).write()[1] and len(FleetFiles(tmp_path).write()) == 1
    assert [(tmp_path / name).read_text() for name in names] == ["mine"] * 3
    assert (tmp_path / "fleet-2.kept.csv").read_bytes() == edited
    assert len(list(tmp_path.glob("fleet*"))) == 7
