import json
from pathlib import Path

import numpy as np
import pytest

from imunet.io import Recording
from imunet.io.recording import GRAVITY
from imunet.io.results.folders import claim_folder
from imunet.io.results.result import write_result
from imunet.report.fleet import write_fleet
from imunet.report.pages import STATE_COLOURS, trip_page
from imunet.report.signals import thin

MARKUP = "<!--<script></script><img src=x onerror=alert(1)>\"'&{{ 7 * 7 }}"


def recording(seconds=600, name="drive", **fields):
    time = np.arange(seconds * 50) / 50
    noise = np.random.default_rng(0).standard_normal((len(time), 3), np.float32)
    return Recording(name, time, 0.3 * noise + np.float32([0, 0, GRAVITY]), 0.01 * noise, **fields)


@pytest.fixture
def show(tmp_path, open_page):
    def show_trip(log, result):
        write_result(result, tmp_path, trip_page(log, result))
        page = open_page(tmp_path / "report.html")
        page.wait_for_selector("#chart[data-end]")
        return page

    return show_trip


def drawn(page):
    """The chart's span of time, and each panel's lowest and highest value, after the next frame."""
    data = page.evaluate(
        "new Promise(done => requestAnimationFrame(() => done({ ...document.getElementById('chart').dataset })))"
    )
    return float(data["start"]), float(data["end"]), json.loads(data["ranges"])


def has_colour(page, canvas, colour):
    script = """([id, wanted]) => {
        const canvas = document.getElementById(id);
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.some((_, i) => i % 4 === 0 && wanted.every((value, channel) => data[i + channel] === value));
    }"""
    return page.evaluate(script, [canvas, list(bytes.fromhex(colour[1:]))])


@pytest.mark.parametrize("seed", range(5))
def test_thinning_keeps_the_extremes_between_gaps(seed):
    rng = np.random.default_rng(seed)
    time = np.cumsum(np.where(rng.random(5000) < 0.003, 2.0, 0.02))
    line = rng.standard_cauchy(5000)
    times, [thinned], breaks = thin(time, [line], 0.5, max_points=400)
    assert len(times) <= 400 + 2 * len(breaks) and (np.diff(times) >= 0).all()
    parts = np.split(line, np.flatnonzero(np.diff(time) > 0.5) + 1)
    assert [(p.min(), p.max()) for p in np.split(thinned, breaks)] == [(p.min(), p.max()) for p in parts]


def test_events_jump_to_their_place_and_can_be_filtered(show, make_result):
    page = show(recording(), make_result())
    assert (drawn(page)[:2], page.inner_text("#score")) == ((0, 600), "69")
    assert all(has_colour(page, "chart", STATE_COLOURS[state]) for state in ("stationary", "straight", "turning"))
    page.click("#events button:has-text('left turn')")
    assert drawn(page)[:2] == (389, 419)
    assert not has_colour(page, "chart", STATE_COLOURS["stationary"])
    page.select_option("#filter", label="Aggressive (1)")
    assert page.locator("#events button span").all_text_contents() == ["5:00", "brake", "0.60 g", "−1°"]

    page.click("#zoom-all")
    drawn(page)
    width = page.locator("#chart").bounding_box()["width"]
    page.click("#chart", position={"x": 74 + (width - 74) * 302 / 600, "y": 50})
    assert drawn(page)[:2] == (287, 317)
    assert "aggressive brake" in page.get_attribute("#events [aria-current]", "title")


def test_zoom_and_pan(show, make_result):
    page = show(recording(), make_result())
    page.click("#zoom-in")
    assert drawn(page)[:2] == (200, 400)
    page.press("#chart", "ArrowRight")
    assert drawn(page)[:2] == (250, 450)
    page.mouse.move(400, 500)
    page.mouse.down()
    page.mouse.move(600, 500)
    page.mouse.up()
    start, end, _ = drawn(page)
    assert start < 230 and end - start == pytest.approx(200)
    assert "straight 90%" in page.inner_text("#readout")
    page.mouse.wheel(0, -500)
    page.wait_for_function("(({ start, end }) => end - start < 100)(document.getElementById('chart').dataset)")
    page.dblclick("#chart")
    assert drawn(page)[:2] == (0, 600)


def test_a_ten_hour_page_is_small_and_shows_a_one_sample_peak(show, make_result, tmp_path):
    log = recording(36_000)
    log.accel[1_234_567, 0], log.gyro[77, 2] = 3.5 * GRAVITY, -np.pi
    page = show(log, make_result([(0, 36_000, "straight", 1)], [(24_690, 24_693, "brake", "", 1, 1, 0)], 36_000))
    assert (tmp_path / "report.html").stat().st_size < 4e6
    ranges = drawn(page)[2]
    assert (ranges["Raw accelerometer"][1], ranges["Raw gyroscope"][0]) == pytest.approx((3.5, -180))
    page.click("#events button")
    ranges = drawn(page)[2]
    assert ranges["Raw accelerometer"][1] == pytest.approx(3.5) and ranges["Raw gyroscope"][0] > -5


def test_no_line_is_drawn_across_a_gap(show, make_result):
    log = recording()
    kept = (log.time < 200) | (log.time > 400)
    log = Recording("drive", log.time[kept], log.accel[kept], None)
    page = show(log, make_result(None, motion=False))
    ink = """() => {
        const canvas = document.getElementById("chart");
        const { data } = canvas.getContext("2d").getImageData(canvas.width / 2, 80, 1, canvas.height - 120);
        return data.some((red, i) => i % 4 === 0 && Math.abs(red - data[i + 1]) > 30);
    }"""
    assert not page.evaluate(ink)
    page.click("#events button:has-text('accelerate')")
    drawn(page)
    assert page.evaluate(ink)


def test_track_is_coloured_by_state_and_crosses_the_date_line(show, make_result):
    time = np.arange(601.0)
    longitude = (179.97 + time * 1e-4 + 180) % 360 - 180
    page = show(recording(positions=np.column_stack([time, np.full(601, -17.0), longitude])), make_result())
    assert all(has_colour(page, "track", STATE_COLOURS[state]) for state in ("stationary", "straight", "turning"))
    page.click("#track")
    start, end, _ = drawn(page)
    assert (start + end) / 2 == pytest.approx(300, abs=3) and end - start == pytest.approx(120)


def test_users_names_stay_text(show, make_result):
    states, events = [(0, 600, MARKUP, 1)], [(1, 2, MARKUP, "", 1, None, None), (1.5, 3, "__proto__", "", 1, 0, 0)]
    result = make_result(states, events, notes=[MARKUP], source={"columns": {MARKUP: [MARKUP]}}, model=MARKUP)
    page = show(recording(name=MARKUP), result)
    assert page.inner_text("h1") == page.text_content("#events button span:nth-child(2)") == MARKUP
    assert MARKUP in page.inner_text("#quality")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("missing", [{"states": None}, {"events": None}, {"events": []}])
def test_a_model_with_fewer_outputs_still_gets_a_page(show, make_result, missing):
    page = show(recording(speed=np.full(30_000, np.nan)), make_result(motion=False, mount=None, **missing))
    assert list(drawn(page)[2]) == ["Raw accelerometer", "Raw gyroscope"]
    assert page.locator("#events button").count() == (3 if "states" in missing else 0)


def test_an_unknown_mount_is_said_at_the_top(show, make_result):
    mount = {"setting": "auto", "known": False, "known_share": 0.0, "letters": None, "matrix": None}
    assert "braking are not reported" in show(recording(), make_result(mount=mount)).inner_text(".warning")


def test_fleet_page_sorts_and_links(tmp_path, make_result, open_page):
    odd = "a #1 <b>50%?"
    for name, result in {"calm": make_result(events=[]), odd: make_result(), "bare": make_result(None)}.items():
        write_result(result, claim_folder(tmp_path, f"/logs/{name}.csv"), trip_page(recording(5, name), result))
    write_fleet(tmp_path, {Path("bad.csv"): MARKUP}, page=True)
    page = open_page(tmp_path / "fleet.html")
    names = page.locator("tbody td:first-child")
    assert names.all_inner_texts() == [odd, "calm", "bare"]
    assert MARKUP in page.inner_text("#failed")
    page.click("th:has-text('Score')")
    assert names.all_inner_texts() == ["calm", odd, "bare"]
    page.click("th:has-text('Aggressive an hour')")
    assert names.all_inner_texts() == [odd, "calm", "bare"]
    page.click("tbody a")
    page.wait_for_selector("#chart[data-end]")
    assert page.inner_text("h1") == odd
