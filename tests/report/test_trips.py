"""A table of many trips gives what its logs give one by one."""

import json
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from pyarrow import parquet

import imunet
from imunet.cli.main import main
from imunet.io import ReadOptions
from imunet.io.trips import holding, split_trips, tables
from imunet.recognition import TRIP_EVENTS_DDL, TRIP_EVENTS_SCHEMA, recognize_trips, trip_events
from imunet.simulate import Scenario, simulate_drive
from imunet.train.data.module import DriveData
from imunet.train.predicting import Prediction

KEYS = [("van/1", 1), ("van/1", 2), ("car", 1), ("bus", 7)]


def interleaved(logs, names=("device_id", "trip")):
    parts = [
        log.add_column(0, names[0], pa.repeat(device, len(log))).append_column(names[1], pa.repeat(trip, len(log)))
        for (device, trip), log in logs.items()
    ]
    return pa.concat_tables(parts).sort_by("time")


@pytest.fixture
def logs(quick, monkeypatch):
    """The last device appears only after the first 200 rows, and the tables are read in several batches."""
    monkeypatch.setattr(tables, "BATCH_ROWS", 100)
    starts = (0, 20, 0.05, 100)
    return {key: pa.table(quick.columns(seed, start=starts[seed])) for seed, key in enumerate(KEYS)}


@pytest.fixture
def check(quick, logs):
    """Recognises a path, and holds each trip's fingerprint against that of its own log."""

    def run(path, names=("device_id", "trip"), **settings):
        outcomes = quick.run(path, **settings)
        assert [outcome.error for outcome in outcomes] == [""] * len(KEYS)
        events = parquet.read_table(quick.out / "fleet_events.parquet").to_pylist()
        found = {tuple(map(event.get, names)): event["label"] for event in events if event["label"] != "brake"}
        assert found == {key: imunet.recognize(log, quick.model).event_rows[0]["label"] for key, log in logs.items()}
        return outcomes

    return run


@pytest.mark.parametrize("ending", [",,,,,,,,\n" * 5, "Total,,1,2,3,4,5,6,\n", ",Total,1,2,3,4,5,6,\n"])
def test_a_spreadsheets_trimmings_are_no_trip(quick, logs, check, ending):
    table, path = interleaved(logs), quick.folder / "all.csv"
    rows = (",".join(map(str, row.values())) + ".0\n" for row in table.to_pylist())  # as pandas writes the trips
    path.write_text(",".join(table.column_names) + "\n" + "".join(rows) + ending)
    check(path)


@pytest.mark.parametrize("kind", ["parquet", "spilled", "shuffled", "csv", "zip", "hive", "parts"])
def test_each_kind_of_table_is_split(quick, logs, check, kind, monkeypatch):
    table, path = interleaved(logs), quick.folder / "all"
    if kind == "spilled":
        monkeypatch.setattr(holding, "HELD_BYTES", 10_000)
    if kind == "shuffled":
        table = table.take(np.random.default_rng(0).permutation(len(table)))
    if kind == "hive":
        parquet.write_to_dataset(
            table.append_column("date", [np.arange(len(table)) // 50]), path, ["date", "device_id"]
        )
    elif kind == "parts":
        path.mkdir()
        for part in range(2):
            parquet.write_table(table.take(np.arange(part, len(table), 2)), path / f"part-0000{part}.snappy.parquet")
    elif kind in ("csv", "zip"):
        pyarrow.csv.write_csv(table, path := path.with_suffix(".csv"))
        if kind == "zip":
            with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
                archive.write(path, path.name)
            path = path.with_suffix(".zip")
    else:
        parquet.write_table(table, path := path.with_suffix(".parquet"))
    for _ in range(2):
        check(path)
    assert quick.folders() == ["all-bus-7", "all-car-1", "all-van_1-1", "all-van_1-2"]
    assert [(row["device"], row["logs"]) for row in quick.rows("fleet_devices.csv")] == [
        ("bus", "1"),
        ("car", "1"),
        ("van/1", "2"),
    ]


def test_by_names_other_columns_and_never_blends_devices(quick, logs, check):
    parquet.write_table(interleaved(logs, ("Vehicle ID", "leg")), quick.folder / "all.parquet")
    check("all.parquet", ("Vehicle ID", "leg"), by=["leg"])
    assert "--by names 'lug'" in quick.run("all.parquet", by=["lug"])[0].error


@pytest.mark.parametrize("name", ["id", "unit", "Sensor Name", "equipmentID", "MAC"])
def test_devices_that_take_turns_are_split_whatever_their_column_is_called(quick, logs, check, name):
    table = interleaved(logs, (name, "trip"))
    pyarrow.csv.write_csv(table, quick.folder / "all.csv")
    check("all.csv", (name, "trip"))
    assert len(list(split_trips(table.drop_columns("trip")))) == 3
    assert len(list(split_trips(table, by=[]))) == 1


@pytest.mark.parametrize("cells", [np.arange(600), np.arange(600) % 2, np.arange(600) % 16, np.arange(600) // 100])
def test_an_id_that_counts_rows_or_packets_splits_nothing(quick, cells):
    [trip] = split_trips(pa.table(quick.columns(0, 60) | {"id": cells}))
    assert not trip.is_part and not trip.keys


def test_json_lines_in_a_folder_are_found_and_split(quick, logs, check):
    (quick.folder / "in").mkdir()
    (quick.folder / "in/all.jsonl").write_text("\n".join(map(json.dumps, interleaved(logs).to_pylist())))
    check("in")


def test_a_copy_counts_once_for_its_device(quick, logs):
    pyarrow.csv.write_csv(table := interleaved({KEYS[0]: logs[KEYS[0]]}), quick.folder / "a.csv")
    parquet.write_table(table, quick.folder / "b.parquet")
    quick.run("a.csv", "b.parquet")
    assert [row["copy_of"] for row in quick.rows()] == ["", "a"]
    assert [(row["logs"], row["events"]) for row in quick.rows("fleet_devices.csv")] == [("1", "2")]


def test_columns_are_numbered_as_in_the_table(quick, logs, check):
    table = interleaved(logs).rename_columns(["device_id", *"tabcdef", "trip"])
    parquet.write_table(table, quick.folder / "all.parquet")
    columns = dict(zip(("time", "ax", "ay", "az", "gx", "gy", "gz"), range(2, 9), strict=True))
    check("all.parquet", options=ReadOptions(columns))


def test_a_table_that_has_grown_lists_each_trip_once(quick, logs, check):
    table = interleaved(logs)
    parquet.write_table(table[:300], quick.folder / "all.parquet")
    quick.run("all.parquet")
    parquet.write_table(table, quick.folder / "all.parquet")
    check("all.parquet")
    assert len(quick.rows()) == len(quick.folders()) == 4


def test_a_bad_trip_fails_alone_and_a_cut_line_marks_only_the_last(quick, logs):
    logs["scooter", 3] = logs["car", 1][:5]
    pyarrow.csv.write_csv(interleaved(logs), path := quick.folder / "all.csv")
    path.write_bytes(path.read_bytes()[:-20])
    [failed] = [outcome for outcome in quick.run(path) if outcome.error]
    assert failed.title.endswith("(device_id=scooter, trip=3)") and failed.error.startswith("too short")
    assert [row["status"] for row in quick.rows()] == ["failed", "cut_short", "ok", "ok", "ok"]


def test_a_trip_comes_as_soon_as_it_is_whole(quick, logs, monkeypatch):
    added, add = [], holding.Holding.add
    monkeypatch.setattr(holding.Holding, "add", lambda self, key, piece: added.append(key) or add(self, key, piece))
    assert next(split_trips(interleaved(logs))).keys == {"device_id": "van/1", "trip": 1}
    assert ("bus", 7) not in added


def test_one_device_stays_a_plain_log_and_a_trip_meter_splits_nothing(quick, logs):
    table = interleaved({KEYS[0]: logs[KEYS[0]]}).drop_columns("trip").append_column("trip", [np.arange(120) // 9 / 10])
    pyarrow.csv.write_csv(table, quick.folder / "drive.csv")
    [outcome] = quick.run("drive.csv")
    assert (outcome.stored.folder.name, outcome.result.summary["keys"]) == ("drive", {"device_id": "van/1"})


@pytest.mark.parametrize("stamps", ["seconds", "milliseconds", "dates", "text"])
def test_months_of_a_device_are_cut_into_days_at_their_gaps(quick, stamps, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_ROWS", 500)
    midnight = 1_714_521_600  # 1 May 2024
    starts = [3600, 7200, 86_400 - 6, 86_400 + 7200 - 1, 40 * 86_400 + 60]
    logs = {("a", seed): pa.table(quick.columns(seed, start=midnight + start)) for seed, start in enumerate(starts)}
    table = interleaved(logs | {("b", 0): logs["a", 0]}).drop_columns("trip")
    time = np.rint(1000 * table["time"].to_numpy()).astype("M8[ms]")
    kinds = {"seconds": table["time"], "milliseconds": time.astype(np.int64), "dates": time, "text": time.astype(str)}
    table = table.set_column(1, "time", [kinds[stamps]])
    assert {trip.name("all"): len(trip.log) for trip in split_trips(table)} == {
        "all-a-2024-05-01": 360,
        "all-a-2024-05-02": 120,
        "all-a-2024-06-10": 120,
        "all-b-2024-05-01": 120,
    }
    assert [trip.name("all") for trip in split_trips(table[:-120])] == ["all-b", "all-a"]


def test_rows_with_no_device_are_not_blended_into_the_one_that_has_a_name(logs):
    table = interleaved({("a", 1): logs["car", 1], ("", 1): logs["van/1", 1]})
    assert {trip.name("all"): len(trip.log) for trip in split_trips(table)} == {"all-a-1": 120, "all-blank-1": 120}


def test_predict_takes_tables_and_partitioned_folders(quick, logs):
    parquet.write_table(interleaved(logs), quick.folder / "one.parquet")
    parquet.write_to_dataset(interleaved(logs, ("unit", "trip")), quick.folder / "many", ["unit"])
    quick.log("plain.csv", 9)
    data, prediction = DriveData(predict_logs=str(quick.folder)), Prediction(quick.out)
    prediction.check(data)
    prediction.step(list(map(str, data.to_predict)), quick.model, data)
    prediction.finish(data, is_rank_zero=True)
    assert (len(quick.folders()), prediction.failures) == (9, [])


def test_sensor_picks_one_devices_trips(quick, logs):
    found = split_trips(interleaved(logs), ReadOptions(sensor="van/1"))
    assert [tuple(trip.keys.values()) for trip in found] == KEYS[:2]


def test_a_column_that_numbers_the_rows_is_refused():
    with pytest.raises(imunet.InputError, match="a trip of every few rows"):
        next(split_trips(pa.table({"trip_id": np.arange(5000), "time": np.arange(5000)})))


def test_a_clock_that_was_set_back_is_not_sorted_into_a_blend(quick):
    again = pa.concat_tables(pa.table(quick.columns(seed, 30)) for seed in range(2))
    [trip] = split_trips(again.append_column("car", pa.repeat("a", len(again))), by=["car"])
    assert trip.log == again


def test_python_never_blends_devices(quick, logs):
    table = interleaved(logs)
    parquet.write_table(table, quick.folder / "all.parquet")
    for log in (table, table.to_reader(), table.to_pydict(), table.to_pandas(), quick.folder / "all.parquet"):
        with pytest.raises(imunet.InputError, match="several devices or trips"):
            imunet.recognize(log, quick.model)
    found = {tuple(keys.values()): result.events for keys, result in recognize_trips(table.to_pandas(), quick.model)}
    assert found == {key: imunet.recognize(log, quick.model).events for key, log in logs.items()}


@pytest.fixture(scope="module")
def drives():
    """Three simulated trips with calendar times, and the events of each by itself."""
    logs = {}
    for seed, key in enumerate(KEYS[:3]):
        log = simulate_drive(90, seed, Scenario(roads=("town",), rates=(25,), poor_sensor=0, yaw_only=0)).recording
        stamps = pa.array((1e6 * (log.time + 1.7e9 + 40 * seed)).astype(np.int64), pa.timestamp("us", "UTC"))
        names = ["time", "ax", "ay", "az", "gx", "gy", "gz"]
        logs[key] = pa.table([stamps, *log.accel.T, *log.gyro.T], names)
    events = {key: imunet.recognize(log).events.to_pylist() for key, log in logs.items()}
    assert all(events.values()) and events[KEYS[0]][0]["clock"].startswith("2023-11-14T22:1")
    return interleaved(logs), events


def by_trip(table, device, trip):
    found = {}
    for row in table.sort_by("start").to_pylist():
        event = {name: row[name] for name in TRIP_EVENTS_SCHEMA.names[2:-1]}
        found.setdefault((row[device], int(row[trip])), []).append(event)
    return found


def test_the_command_gives_the_events_of_the_logs_one_by_one(drives, tmp_path, capsys):
    parquet.write_table(drives[0], tmp_path / "fleet.parquet")
    for by in ([], ["--by", "device_id, trip"]):
        assert main(["recognize", str(tmp_path), "--out", str(tmp_path), *by]) == 0
        assert "Recognised 3 of 3 logs" in capsys.readouterr().out
    assert by_trip(parquet.read_table(tmp_path / "fleet_events.parquet"), "device_id", "trip") == drives[1]


def test_trip_events_takes_rows_in_any_order_and_keeps_its_schema(drives):
    table = drives[0].filter(np.array(drives[0]["device_id"]) == "car")
    found = trip_events(pa.concat_tables([table.take(np.arange(first, len(table), 2)) for first in (1, 0)]))
    assert by_trip(found, "device", "trip") == {("car", 1): drives[1]["car", 1]}
    failed = trip_events(table[:5])
    assert found.schema == failed.schema == TRIP_EVENTS_SCHEMA and "too short" in failed["error"][0].as_py()


def test_spark_calls_trip_events_as_it_is(drives, tmp_path, monkeypatch):
    sql = pytest.importorskip("pyspark.sql", reason="needs PySpark")
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    parquet.write_table(drives[0], tmp_path / "fleet.parquet")
    settings = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "1", "spark.local.dir": str(tmp_path)}
    with sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate() as spark:
        rows = spark.read.parquet(str(tmp_path / "fleet.parquet")).repartition(3)
        events = rows.groupBy("device_id", "trip").applyInArrow(trip_events, TRIP_EVENTS_DDL).toArrow()
    assert by_trip(events, "device", "trip") == drives[1]
