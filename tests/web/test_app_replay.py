"""Replay in the web app: a log as people save it gives the clean one's result, or a message with the true cause."""

import base64
import gzip
import re

import numpy as np
import pytest

import imunet

pytest.importorskip("playwright.sync_api")

from .phone import HEADER, as_csv

READ = """async (content) => {
    window.reader ??= new (await import("./model/background.js")).Background();
    const file = new File([Uint8Array.from(atob(content), (letter) => letter.charCodeAt())], "drive.csv");
    return reader.run("readLog", file).then(
        ({ values, notes }) => ({ values: values.join(), notes: notes.join(" ") }),
        (error) => ({ error: error.message }),
    );
}"""


@pytest.fixture
def log():
    """40 s of a winding road, from kinematics, at 20 Hz."""
    rng, time = np.random.default_rng(0), np.arange(800) / 20
    speed, yaw = 9 + 4 * np.sin(time / 3), 0.4 * np.sin(time / 4.3 + 1) ** 5
    accel = rng.normal(np.c_[np.gradient(speed, time), speed * yaw, 9.81 + 0 * time], 0.1)
    gyro = rng.normal(np.c_[0 * time, 0 * time, yaw], 0.005)
    return np.column_stack([time, accel, gyro, speed]).round(5)


def read(phone, content):
    answer = phone.page.evaluate(
        READ, base64.b64encode(content.encode() if isinstance(content, str) else content).decode()
    )
    if "values" in answer:
        answer["rows"] = np.array(answer["values"].split(","), float).reshape(-1, 10)[:, :8]
    return answer


def scaled(log, time=1, accel=1, gyro=1, speed=1):
    return log * [time, accel, accel, accel, gyro, gyro, gyro, speed]


def european(log):
    return as_csv(log).replace(",", ";").replace(".", ",")


def with_line(log, place, line):
    lines = as_csv(log).splitlines()
    return "\n".join([*lines[:place], line, *lines[place:]])


SAVINGS = {
    "gzip": lambda log: gzip.compress(as_csv(log).encode()),
    "semicolons": lambda log: as_csv(log).replace(",", ";"),
    "decimal commas": european,
    "quoted decimal commas": lambda log: re.sub(r"(-?\d+)\.(\d+(e-\d+)?)", r'"\1,\2"', as_csv(log)),
    "unicode text": lambda log: as_csv(log).replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "packed unicode text": lambda log: gzip.compress(european(log).encode("utf-16")),
    "windows-1252": lambda log: as_csv(log, "Time (s),ax (m/s²),ay (m/s²),az (m/s²),gx,gy,gz,speed").encode("cp1252"),
    "spaces": lambda log: as_csv(log).replace(",", " "),
    "padded": lambda log: as_csv(log).replace(",", " , "),
    "old mac": lambda log: as_csv(log).replace("\n", "\r"),
    "two line ends": lambda log: as_csv(log).replace("\n", "\r\n", 100),
    "titles": lambda log: "sep=;\nMy drive, in time\n\n" + european(log),
    "a row of units": lambda log: with_line(log, 1, "s,m/s2,m/s2,m/s2,rad/s,rad/s,rad/s,m/s"),
    "empty rows and columns": lambda log: with_line(log, 9, ",,,,,,,").replace("\n", ",,\n"),
    "a cut last line": lambda log: as_csv(log) + "\n40.0,0.1",
    "a swapped pair": lambda log: as_csv(log[[*range(100), 101, 100, *range(102, len(log))]]),
    "newest first": lambda log: as_csv(log[::-1]),
    "shuffled": lambda log: as_csv(np.random.default_rng(0).permutation(log)),
    "sent twice": lambda log: as_csv(np.vstack([log[:400], log[300:]])),
    "a wild stamp": lambda log: with_line(log, 300, "1700000000,0,0,9.8,0,0,0,9"),
    "whole seconds": lambda log: as_csv(np.c_[log[:, 0] // 1, log[:, 1:]]),
    "ms": lambda log: as_csv(scaled(log, time=1000)),
    "g and deg/s": lambda log: as_csv(scaled(log, accel=1 / 9.80665, gyro=180 / np.pi)),
    "km/h": lambda log: as_csv(scaled(log, speed=3.6)),
    "mph": lambda log: as_csv(scaled(log, speed=1 / 0.44704)),
    "knots in the header": lambda log: as_csv(scaled(log, speed=3600 / 1852), f"{HEADER}_knots"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_log_as_people_save_it_gives_the_clean_samples(phone, log, saving):
    answer = read(phone, SAVINGS[saving](log))
    assert "error" not in answer
    np.testing.assert_allclose(answer["rows"], log, rtol=0, atol=0.025 if saving == "whole seconds" else 1e-9)


def test_only_a_repair_gets_a_note(phone, log):
    assert read(phone, european(log))["notes"] == ""
    assert "Speed was read as km/h" in read(phone, SAVINGS["km/h"](log))["notes"]
    unfit = read(phone, as_csv(scaled(log, speed=10)))
    assert "Speed was left out" in unfit["notes"]
    assert np.isnan(unfit["rows"][:, 7]).all()


def test_a_late_speed_shows_its_unit_on_a_straight_road(phone):
    time = np.arange(700) / 10
    late = 12 + 3 * np.sin((time - 1.5) // 1 / 2)
    log = np.column_stack([time, 1.5 * np.cos(time / 2), 0 * time, 9.81 + 0 * time, np.zeros((700, 3)), late]).round(5)
    np.testing.assert_allclose(read(phone, as_csv(scaled(log, speed=3.6)))["rows"], log, atol=1e-9)


def test_degrees_are_found_where_the_gyroscope_shows_little_but_its_bias(phone, log):
    log[:, 4:7] = [0, 0, 0.05]
    log[:, 3] += 3 * np.sin(40 * log[:, 0]) * (log[:, 0] // 1 % 3 == 0)  # bumps leave no calm stretch
    np.testing.assert_allclose(read(phone, as_csv(scaled(log, gyro=180 / np.pi)))["rows"][:, 6], 0.05)


REFUSALS = {
    "it is empty": lambda log: "",
    "no samples": lambda log: HEADER,
    "under 2 s": lambda log: as_csv(log[:20]),
    "no column called gx, gy, gz": lambda log: as_csv(log[:, :4], "time,ax,ay,az").replace(",", ";"),
    "decimal commas are also separated by commas": lambda log: as_csv(log).replace(".", ","),
    "line 2 has “12:00:0.0” for time": lambda log: as_csv(log).replace("\n", "\n12:00:"),
    "line 2 has no gz": lambda log: as_csv(scaled(log, gyro=np.nan)[:, [0, 1, 2, 3, 3, 3, 6, 7]]),
    "line 301 has a quote that is not closed": lambda log: with_line(log, 300, '15,0,0,9.8,0,0,0,"9'),
    "goes back by 40 s at line 802": lambda log: as_csv(np.vstack([log, scaled(log, speed=1.1)])),
    "steps by 1, which is 1 Hz": lambda log: as_csv(scaled(log, time=20)),
    "leaves gravity out": lambda log: as_csv(log - [0, 0, 0, 9.81, 0, 0, 0, 0]),
    "raw counts": lambda log: as_csv(scaled(log, gyro=940)),
    "“speed (ft/s)” is not in m/s": lambda log: as_csv(log, f"{HEADER} (ft/s)"),
    "gzip data is cut short": lambda log: gzip.compress(as_csv(log).encode())[:-900],
    "zip archive or a workbook": lambda log: b"PK\x03\x04" + bytes(99),
    "JSON": lambda log: '[{"time": 0, "ax": 0}]',
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_log_that_cannot_be_replayed_is_refused_with_the_true_cause(phone, log, cause):
    assert cause in read(phone, REFUSALS[cause](log))["error"]


def test_a_long_log_with_quoted_notes_is_read_whole(phone, log):
    lines = as_csv(log).splitlines()
    note = f'"{"wet, dark " * 300}"'
    text = "\n".join([f"note,{lines[0]}", *(f"{note},{line}" for line in lines[1:])])
    np.testing.assert_array_equal(read(phone, gzip.compress(text.encode()))["rows"], log)


def test_the_example_plays_live_and_is_then_refined(phone, vectors, assert_same_events):
    rows = np.column_stack([vectors["plain"]["time"], np.array(vectors["plain"]["samples"], float)])[:-1]
    phone.page.click("#example")
    phone.sees("#title", "Simulated drive")
    phone.sees("#status", "ended, refined")
    expected = [dict(list(event.items())[:7]) for event in imunet.recognize(rows[:, :7]).event_rows]
    assert_same_events(phone.final_events(), expected, tolerance=2e-3)


def test_a_spreadsheets_log_replays_as_the_clean_one_and_its_name_stays_text(phone, rows, assert_same_events):
    rows[-100:, 0] += 86_400
    phone.replay(as_csv(rows), "clean.csv")
    phone.sees("#status", "clean.csv · 24:00:49 · ended")
    clean = phone.final_events()

    rows[:, 0] += 1.7e9
    rows[[50, 51]] = rows[[51, 50]]
    header, *lines = as_csv(rows[:, ::-1], '"Speed", GZ,gy,gx,az,ay,ax,"Time"').splitlines()
    text = "\r\n".join([f"\ufeffnote,{header}", *(f'"wet, dark",{line}' for line in lines), "", '"wet, dark",,0.0'])
    phone.replay(gzip.compress(text.encode()), "<img src=x>.csv.gz")
    phone.sees("#status", "<img src=x>.csv.gz · 24:00:49 · ended")
    phone.sees("#title", "<img src=x>.csv.gz")
    assert_same_events(phone.final_events(), clean)

    phone.replay("<b>,x", "<img src=y>.csv")
    phone.sees("#problem", "<img src=y>.csv: it has no column called time")
    phone.sees("#status", "<img src=x>.csv.gz")
    assert phone.page.locator("img").count() == 0


def test_a_replay_has_its_own_mount_and_says_so(phone, rows):
    def pedals(name, text):
        phone.replay(text, name)
        phone.sees("#status", f"{name} · 0:49 · ended")
        return [event for event in phone.final_events() if event["label"] in ("accelerate", "brake")]

    found = pedals("found", as_csv(rows))
    assert found
    phone.page.select_option("#mount", "+x")  # the wrong way round for this log
    assert pedals("live mount", as_csv(rows)) == found
    assert not phone.page.is_visible("#notes")
    assert pedals("column", as_csv(rows, f"{HEADER},mount") + ",earth") == []
    phone.page.select_option("#log-mount", "-x")
    assert pedals("chosen", as_csv(rows, f"{HEADER},mount") + ",earth")
    phone.sees("#notes", "Forward was declared: −x.")
