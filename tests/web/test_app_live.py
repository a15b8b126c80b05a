"""A live drive in the web app: what reaches the models, and what the driver is told."""

import csv

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import imunet
from imunet.io.results.result import EVENT_COLUMNS
from imunet.report.pages import STATE_COLOURS

pytest.importorskip("playwright.sync_api")

from .phone import IPHONE, UNIX_ZERO

HOLDERS = {"upright": (320, 568), "on its side": (568, 320), "laptop": (1280, 720)}
HARD_BRAKE_SECONDS = 20  # that brake has crossed its limit by then, and goes on
LANE_PIXELS = 24
COLOURS_IN_ROW = """(y) => {
    const pixels = plot.getContext("2d").getImageData(62, y, plot.width - 62, 1).data;
    return [...new Uint32Array(pixels.buffer)];
}"""


def until(rows, end, start=0):
    return rows[(rows[:, 0] >= start) & (rows[:, 0] < end)]


def notices(phone, kind):
    return [(notice["start"], notice["end"]) for notice in phone.listed("notice") if notice["kind"] == kind]


def lane_colours(phone, lane):
    """The colour at each pixel along the top of a lane, above its text."""
    phone.page.evaluate("new Promise((resolve) => requestAnimationFrame(resolve))")
    pixels = phone.page.evaluate(COLOURS_IN_ROW, lane * LANE_PIXELS + 1)
    return [f"#{pixel.to_bytes(4, 'little')[:3].hex()}" for pixel in pixels]


def straight_road(seconds):
    """A phone with its top forward, in a car that holds its speed: nothing shows which way is forward."""
    rng, time = np.random.default_rng(0), np.arange(20 * seconds) / 20
    return np.column_stack([time, rng.normal([0, 0, 9.81], 0.4, (len(time), 3)), rng.normal(0, 0.01, (len(time), 3))])


def test_an_iphone_without_the_whole_trip_model_keeps_pythons_live_events(
    new_phone, streaming_model, rows, python_events, assert_same_events
):
    phone = new_phone(agent=IPHONE)
    phone.context.route("**/imunet-offline.onnx", lambda route: route.fulfill(status=404))
    phone.load()
    assert_same_events(phone.drive(rows), python_events(streaming_model, rows))
    phone.sees("#status", "not refined")
    phone.sees("#problem", "imunet-offline.onnx")


@pytest.mark.parametrize("with_gps", [False, True], ids=["plain", "gps and a declared mount"])
def test_a_drive_is_refined_and_exported_as_python_finds_it_in_the_log(phone, town, rows, tmp_path, with_gps):
    fixes = {}
    if with_gps:
        phone.page.check("#gps")
        phone.page.select_option("#mount", "-x")
        speed, place = town.speed, np.cumsum(town.speed * np.exp(1j * town.heading)) / 20 / 111_195
        for row in range(100, len(rows) // 2, 20):
            fixes[row] = {"speed": speed[row], "latitude": 1 + place[row].imag, "longitude": 2 + place[row].real}
    listed = phone.drive(rows, fixes)
    phone.sees("#status", "ended, refined")
    expected = imunet.recognize(phone.download("#export-log", tmp_path))
    assert expected.summary["start"].startswith("2027-01-15T08:")
    assert (expected.summary["mount"]["setting"][0] == "b") == with_gps

    with phone.download("#export-events", tmp_path).open() as file:
        exported = list(csv.DictReader(file))
    assert tuple(exported[0]) == EVENT_COLUMNS
    assert [event["label"] for event in listed] == [event["label"] for event in exported]
    tolerances = {"heading_change_deg": 0.11, "speed": 0.02, "latitude": 2e-7, "longitude": 2e-7}
    for ours, theirs in zip(exported, expected.event_rows, strict=True):
        for name, value in theirs.items():
            if isinstance(value, float):
                assert float(ours[name]) == pytest.approx(value, abs=tolerances.get(name, 2e-3)), name
            else:
                assert ours[name] == (value or ""), name
    assert any(event["latitude"] for event in exported) == with_gps


def test_a_gps_speed_that_the_model_refuses_costs_no_events(phone, rows, assert_same_events):
    without = phone.drive(rows)
    phone.page.check("#gps")
    phone.start()
    phone.feed(rows, {row: {"speed": 150 + row / 100} for row in range(0, len(rows), 10)})
    phone.sees("#hints", "Speed left out")
    phone.sees("#events", "Right turn")
    assert_same_events(phone.stop(), without)
    phone.sees("#notes", "Speed was left out")


def test_chromiums_own_events_arrive_in_the_sensors_axes_and_units(phone):
    devtools = phone.context.new_cdp_session(phone.page)
    readings = {"accelerometer": [1, 2, 9], "gyroscope": [0.1, -0.2, 0.3], "linear-acceleration": [0, 0, 0]}
    for sensor, values in readings.items():
        devtools.send("Emulation.setSensorOverrideEnabled", {"enabled": True, "type": sensor})
        reading = {"xyz": dict(zip("xyz", values, strict=True))}
        devtools.send("Emulation.setSensorOverrideReadings", {"type": sensor, "reading": reading})
    row = phone.page.evaluate("""async () => {
        const stopper = new AbortController();
        const take = (await import("./live/sensors.js")).watchSensors({ signal: stopper.signal });
        await new Promise((resolve) => addEventListener("devicemotion", resolve, { once: true }));
        stopper.abort();
        return take()[0];
    }""")
    for sensor in readings:
        devtools.send("Emulation.setSensorOverrideEnabled", {"enabled": False, "type": sensor})
    assert row[0] > UNIX_ZERO
    assert row[1:7] == pytest.approx(readings["accelerometer"] + readings["gyroscope"], abs=2e-3)


def test_refused_and_missing_sensors_are_explained(phone):
    phone.page.evaluate("answer = 'denied'")
    phone.page.click("#live")
    phone.sees("#problem", "refused")
    phone.page.evaluate("answer = 'granted'")
    phone.start()
    phone.wait(4)
    phone.sees("#problem", "No motion data")
    phone.page.wait_for_selector("#live")


def test_samples_that_stop_end_live_and_turning(phone, rows):
    phone.start()
    phone.feed(until(rows, 5))
    phone.sees("#state", "Turning")
    phone.wait(3)
    phone.sees("#state", "No samples")
    phone.sees("#status", "Paused")
    assert phone.page.inner_text("#happening") == ""
    phone.feed(until(rows, 12, start=9))
    phone.sees("#hints", "No samples for 4.")
    phone.stop()
    assert notices(phone, "silent") == [pytest.approx((5, 9), abs=0.1)]
    assert notices(phone, "gap") == []


def test_a_hidden_page_is_told_though_its_clock_slept(phone, rows):
    phone.start()
    phone.feed(until(rows, 10))
    phone.hide()
    phone.page.evaluate("zero += 20")
    phone.began -= 20
    phone.hide(False)
    phone.feed(until(rows, 35, start=30))
    phone.sees("#hints", "Page was hidden for 20 s")
    phone.stop()
    assert notices(phone, "hidden") == [pytest.approx((10, 30), abs=0.1)]
    phone.sees("#drives li", "Page was hidden")


def test_a_moved_phone_is_told(phone, rows):
    time = rows[:, :1]
    lifted = np.sin(np.pi * np.clip((time - 28) / 6, 0, 1)) ** 2
    pose = Rotation.from_rotvec(lifted * ([0.9, 0.6, 0] + 0.2 * np.sin(time * [4, 5.3, 3.1])))
    rows[:, 1:4], rows[:, 4:7] = pose.inv().apply(rows[:, 1:4]), pose.inv().apply(rows[:, 4:7])
    rows[1:, 4:7] += (pose[:-1].inv() * pose[1:]).as_rotvec() / np.diff(time, axis=0)
    phone.start()
    phone.feed(until(rows, 33))
    phone.sees("#state", "Phone moved")
    phone.feed(until(rows, 40, start=33))
    phone.sees("#hints", "Phone moved")
    phone.stop()
    assert any(start < 32 < end for start, end in notices(phone, "handled"))
    phone.sees("#drives li", "Phone moved")


def test_missing_gps_and_unknown_forward_are_told_until_they_are_settled(phone, rows):
    road = straight_road(12)
    phone.page.check("#gps")
    phone.start()
    phone.feed(until(road, 10))
    phone.sees("#hints", "No GPS")
    phone.sees("#hints", "Forward not known. Brake and accelerate need it. A turn")
    phone.feed(until(road, 12, start=10), fixes={0: {"speed": 10}})
    phone.sees("#speed", "36 km/h")
    phone.no_longer_sees("#hints", "No GPS")
    phone.page.evaluate("onError({ code: 1, PERMISSION_DENIED: 1 })")
    phone.sees("#problem", "Location was refused")
    phone.stop()
    assert notices(phone, "no_gps") == [pytest.approx((0, 10), abs=0.1)]
    assert notices(phone, "no_forward")
    phone.sees("#drives li", "No GPS · Forward not known")

    phone.start()
    phone.feed(until(rows, 12))
    assert "Forward" not in phone.page.inner_text("#hints")


def test_the_state_and_an_alert_read_at_a_glance_in_any_holder(phone, rows):
    page = phone.page
    phone.start()
    phone.feed(until(rows, 15))
    assert not page.is_visible("#alert")
    for width, height in HOLDERS.values():
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate("parseFloat(getComputedStyle(state).fontSize)") >= 44
        assert page.evaluate("document.documentElement.scrollWidth") == width
        for selector in ("#stop", "#state", "#plot"):
            box = page.locator(selector).bounding_box()
            assert 0 <= box["x"] <= width - box["width"], selector
            assert 0 <= box["y"] <= height - box["height"], selector

    page.set_viewport_size({"width": 320, "height": 568})
    page.evaluate("""() => {
        const alert = document.getElementById("alert");
        window.shown = [];
        const note = ({ addedNodes: [label] }) => shown.push([label.data, alert.offsetWidth * alert.offsetHeight]);
        new MutationObserver((changes) => changes.forEach(note)).observe(alert.lastChild, { childList: true });
    }""")
    phone.feed(until(rows, HARD_BRAKE_SECONDS, start=15))
    assert "brake" not in [event["label"] for event in phone.listed("event")]
    [(text, area)] = page.evaluate("shown")
    assert text == "brake"
    assert area > 320 * 568 / 2
    for end in (30, 40, 50):
        phone.feed(until(rows, end, start=end - 10))
    aggressive = [event["label"] for event in phone.listed("event") if event["severity"] == "aggressive"]
    told = [text.replace(" ", "_") for text, _ in page.evaluate("shown")]
    assert told == aggressive == ["brake", "right_turn"]


def test_the_whole_drive_can_be_scrolled_in_named_lanes_with_a_colour_for_each_pedal(phone, rows):
    page = phone.page
    page.evaluate("""() => {
        const pen = plot.getContext("2d"), write = pen.fillText;
        window.written = new Set();
        pen.fillText = (text, ...place) => (written.add(text), write.call(pen, text, ...place));
    }""")
    events = phone.drive(rows)
    pedals = lane_colours(phone, 2)
    middles = [(event["label"], (event["start"] + event["end"]) / 2 / rows[-1, 0]) for event in events]
    colours = {
        (label, pedals[int(share * len(pedals))]) for label, share in middles if label in ("accelerate", "brake")
    }
    assert len(colours) == len(dict(colours)) == len(set(dict(colours).values())) == 2
    assert STATE_COLOURS["straight"] in lane_colours(phone, 0)
    assert {"State", "Steering", "Pedals"} <= set(page.evaluate("[...written]"))

    def shows(text):
        page.wait_for_selector(f"#plot[aria-label$='{text}']")

    shows("from 0 s to 50 s")
    page.select_option("#zoom", "30")
    shows("from 20 s to 50 s")
    page.locator("#scroll").fill("0")
    shows("from 0 s to 30 s")
    assert lane_colours(phone, 2)[int(19.5 / 30 * len(pedals))] == dict(colours)["brake"]
    page.drag_and_drop(
        "#plot", "#plot", source_position={"x": 70 + len(pedals) / 3, "y": 9}, target_position={"x": 70, "y": 9}
    )
    shows("from 10 s to 40 s")
    page.locator("#events .event").first.click()
    shows("from 20 s to 50 s")
