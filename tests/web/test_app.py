"""The web app in Chromium, at a phone's size."""

import math

import numpy as np
import pytest

from imunet import load_model
from imunet.report.pages import STATE_COLOURS

expect = pytest.importorskip("playwright.sync_api").expect

PATIENCE_MS = 120_000
PHONE = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}
ANDROID = "Mozilla/5.0 (Linux; Android 14) AppleWebKit/537.36 Chrome/130.0.0.0 Mobile Safari/537.36"
IPHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148 Safari/604.1"
HEADER = "time,ax,ay,az,gx,gy,gz,speed"

# Stands in for the prompt, which iOS shows only during a tap, and for the GPS.
PERMISSIONS = """
window.answer = "granted";
DeviceMotionEvent.requestPermission = async () => (window.event?.type === "click" ? answer : "denied");
navigator.geolocation.watchPosition = (onFix) => (window.onFix = onFix, 1);
"""
INJECT = """async ([rows, sign, fixes]) => {
    for (const [index, [time, x, y, z, ...rates]] of rows.entries()) {
        const [alpha, beta, gamma] = rates.map((rate) => (rate * 180) / Math.PI);
        const accelerationIncludingGravity = { x: sign * x, y: sign * y, z: sign * z };
        const rotationRate = { alpha, beta, gamma };
        const event = new DeviceMotionEvent("devicemotion", { accelerationIncludingGravity, rotationRate });
        dispatchEvent(Object.defineProperty(event, "timeStamp", { value: 1000 * time }));
        if (index in fixes) window.onFix({ coords: { speed: fixes[index] } });
        if (index % 150 === 0) await new Promise((resolve) => setTimeout(resolve, 30));
    }
}"""
COLOURS_IN_PLOT = """() => {
    const { width, height } = plot;
    const pixels = new Uint32Array(plot.getContext("2d").getImageData(0, 0, width, height).data.buffer);
    return [...new Set(pixels)];
}"""


@pytest.fixture(scope="module")
def phones(address, browser):
    """One page for each kind of phone, since the runtime is slow to load; and what went wrong on them."""
    pages, faults = {}, []

    def phone(agent):
        if agent not in pages:
            page = pages[agent] = browser.new_page(**PHONE, user_agent=agent)
            page.set_default_timeout(PATIENCE_MS)
            page.on("pageerror", lambda error: faults.append(str(error)))
            page.on("console", lambda message: message.type == "error" and faults.append(message.text))
            page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
            page.add_init_script(PERMISSIONS)
            page.goto(address)
        wait_for(pages[agent], "#live", "enabled")
        pages[agent].select_option("#pace", "Infinity")
        pages[agent].select_option("#mount", index=0)
        pages[agent].uncheck("#gps")
        pages[agent].evaluate("document.getElementById('status').textContent = problem.textContent = ''")
        return pages[agent]

    return phone, faults


@pytest.fixture
def phone(phones):
    open_phone, faults = phones
    faults.clear()
    yield open_phone
    assert faults == []


@pytest.fixture(scope="module")
def model(exports):
    return load_model(exports / "imunet.onnx")


@pytest.fixture
def rows(vectors):
    """Time and samples, without the gap that ends the vector."""
    return np.column_stack([vectors["plain"]["time"], np.array(vectors["plain"]["samples"], float)])[:-1]


def wait_for(page, selector, condition, *arguments):
    name = "to_contain_text" if condition == "text" else f"to_be_{condition}"
    getattr(expect(page.locator(selector)), name)(*arguments, timeout=PATIENCE_MS)


def listed_events(page):
    wait_for(page, "#status", "text", "ended")
    events = page.evaluate("[...events.children].map((row) => ({ ...row.dataset }))")
    return [{name: text if name in ("label", "severity") else float(text) for name, text in e.items()} for e in events]


def drive(page, rows, sign=1, fixes=None):
    page.click("#live")
    page.evaluate(INJECT, [rows[:, :7].tolist(), sign, fixes or {}])
    page.click("#stop")
    return listed_events(page)


def replay(page, text, name="drive.csv"):
    page.set_input_files("#file", {"name": name, "mimeType": "text/csv", "buffer": text.encode()})


def as_csv(rows, header=HEADER):
    return "\n".join([header, *(",".join("" if math.isnan(v) else str(v) for v in row) for row in rows.tolist())])


@pytest.mark.parametrize(("agent", "sign"), [(ANDROID, 1), (IPHONE, -1)], ids=["android", "iphone"])
def test_live_events_match_pythons(phone, model, rows, python_events, assert_same_events, tmp_path, agent, sign):
    page = phone(agent)
    assert_same_events(drive(page, rows, sign), python_events(model, rows))
    page.screenshot(path=tmp_path / "live.png")
    painted = {pixel.to_bytes(4, "little")[:3].hex() for pixel in page.evaluate(COLOURS_IN_PLOT)}
    assert STATE_COLOURS["straight"][1:] in painted
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_gps_speed_and_a_declared_mount_reach_the_model(phone, model, rows, python_events, assert_same_events):
    fixes = {index: 8 + index / 200 for index in range(100, len(rows) // 2, 20)}
    for index, speed in fixes.items():
        age = rows[:, 0] - rows[index, 0]
        rows[(age > 0) & (age <= 2), 7] = speed
    page = phone(ANDROID)
    page.check("#gps")
    page.select_option("#mount", "0,1,0,0")
    assert_same_events(drive(page, rows, fixes=fixes), python_events(model, rows, mount="rfu"))


def test_chromiums_own_events_arrive_in_the_sensors_axes_and_units(phone):
    page = phone(ANDROID)
    devtools = page.context.new_cdp_session(page)
    readings = {"accelerometer": [1, 2, 9], "gyroscope": [0.1, -0.2, 0.3], "linear-acceleration": [0, 0, 0]}
    for sensor, values in readings.items():
        devtools.send("Emulation.setSensorOverrideEnabled", {"enabled": True, "type": sensor})
        reading = {"xyz": dict(zip("xyz", values, strict=True))}
        devtools.send("Emulation.setSensorOverrideReadings", {"type": sensor, "reading": reading})
    row = page.evaluate("""async () => {
        const stopper = new AbortController();
        const take = (await import("./sensors.js")).watchSensors({ signal: stopper.signal });
        await new Promise((resolve) => addEventListener("devicemotion", resolve, { once: true }));
        stopper.abort();
        return take()[0];
    }""")
    for sensor in readings:
        devtools.send("Emulation.setSensorOverrideEnabled", {"enabled": False, "type": sensor})
    assert row[1:7] == pytest.approx(readings["accelerometer"] + readings["gyroscope"], abs=2e-3)


@pytest.mark.parametrize(("answer", "message"), [("denied", "refused"), ("granted", "No motion data")])
def test_missing_sensors_are_explained(phone, answer, message):
    page = phone(IPHONE)
    page.evaluate("(value) => (answer = value)", answer)
    page.click("#live")
    wait_for(page, "#problem", "text", message)
    wait_for(page, "#live", "visible")
    page.evaluate("answer = 'granted'")


def test_the_example_gives_the_vectors_events(phone, vectors, assert_same_events):
    page = phone(ANDROID)
    page.click("#example")
    assert_same_events(listed_events(page), vectors["plain"]["events"])


def test_a_log_as_a_spreadsheet_saves_it_replays_as_in_python(phone, model, rows, python_events, assert_same_events):
    rows[:, 0] += 1.7e9
    rows[-100:, 0] += 86_400
    header, *lines = as_csv(rows[:, ::-1], '"Speed", GZ,gy,gx,az,ay,ax,"Time"').splitlines()
    text = "\r\n".join([f"\ufeffnote,{header}", *(f'"wet, dark",{line}' for line in lines), "", '"wet, dark",,0.0'])
    page = phone(ANDROID)
    replay(page, text, "<img src=x>.csv")
    assert_same_events(listed_events(page), python_events(model, rows))
    wait_for(page, "#status", "text", "<img src=x>.csv · 24:0")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: "", "no comma-separated column called time"),
        (lambda rows: HEADER, "no samples"),
        (lambda rows: as_csv(rows).replace(",", ";"), "no comma-separated column"),
        (lambda rows: as_csv(rows).replace(".", ","), "lack a number"),
        (lambda rows: as_csv(np.vstack([rows, rows])), "time goes back"),
        (lambda rows: as_csv(rows * [1000, 1, 1, 1, 1, 1, 1, 1]), "not in seconds"),
        (lambda rows: as_csv(rows / [1, 9.8, 9.8, 9.8, 1, 1, 1, 1]), "not in m/s²"),
        (lambda rows: as_csv(rows * [1, 1, 1, 1, 57, 57, 57, 1]), "in rad/s"),
    ],
    ids=["empty", "header", "semicolons", "decimal commas", "clock reset", "ms", "g", "deg/s"],
)
def test_a_log_that_is_not_plain_is_refused_with_the_cause(phone, rows, spoil, cause):
    page = phone(ANDROID)
    replay(page, spoil(rows))
    wait_for(page, "#problem", "text", cause)
