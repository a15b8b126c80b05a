import json
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pytest

from imunet.io import Recording
from imunet.io.results.failures import Failures
from imunet.io.results.folders import ResultFolders
from imunet.io.results.origin import Origin
from imunet.io.results.result import result_files
from imunet.report.fleet import FleetFiles
from imunet.report.pages import STATE_COLOURS, trip_page
from imunet.report.signals import runs
from imunet.vocabulary import GRAVITY

MARKUP = "<!--<script></script><img src=x onerror=alert(1)>\"'&{{ 7 * 7 }}"


def recording(seconds=600, name="drive", **fields):
    time = np.arange(seconds * 50 + 1) / 50
    noise = np.random.default_rng(0).standard_normal((len(time), 3), np.float32)
    return Recording(name, time, 0.3 * noise + np.float32([0, 0, GRAVITY]), 0.01 * noise, **fields)


@pytest.fixture
def show(tmp_path, open_page):
    def show_trip(log, result, phone=False):
        (tmp_path / "report.html").write_text(trip_page(log, result), encoding="utf-8")
        page = open_page(tmp_path / "report.html", phone)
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


def eastwards(seconds=600, fixes=None, **fields):
    """A log that goes east at an even 10 m/s, so that time runs from the track's left margin to its right one."""
    time = np.arange(seconds + 1.0) if fixes is None else fixes
    return recording(seconds, positions=np.column_stack([time, 0 * time + 0.123456, 7.654321 + time * 9e-5]), **fields)


def click_track(page, share):
    size = page.locator("#track").bounding_box()
    page.click("#track", position={"x": 22 + (size["width"] - 44) * share, "y": size["height"] / 2})
    drawn(page)


def selected(page):
    return page.locator("#events [aria-current] span:nth-child(2)").all_inner_texts()


def cursor(page):
    return float(page.get_attribute("#chart", "data-cursor"))


@pytest.mark.parametrize("seed", range(5))
def test_runs_cover_every_sample_and_cross_no_gap(seed):
    time = np.cumsum(np.where(np.random.default_rng(seed).random(5000) < 0.003, 2.0, 0.02))
    first, last = runs(time, 0.5, most=200)
    assert [row for ends in zip(first, last + 1, strict=True) for row in range(*ends)] == list(range(5000))
    assert len(first) <= 200 + np.count_nonzero(np.diff(time) > 1) and (time[last] - time[first]).max() < 0.5


def test_events_jump_to_their_place_and_can_be_filtered(show, make_result):
    page = show(recording(), make_result())
    assert (drawn(page)[:2], page.inner_text("#score")) == ((0, 600), "69")
    assert all(has_colour(page, "chart", STATE_COLOURS[state]) for state in ("stationary", "straight", "turning"))
    page.click("#events button:has-text('left turn')")
    assert drawn(page)[:2] == (389, 419)
    assert not has_colour(page, "chart", STATE_COLOURS["stationary"])
    page.select_option("#filter", label="Aggressive (1)")
    assert page.locator("#events button span").all_text_contents() == ["5:00", "brake", "", "0.60 g", "−1°"]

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
    page = show(log, make_result([(0, 36_000, "straight", 1)], [(24_690, 24_693, "brake", "", 1, 1, 0)], log))
    assert (tmp_path / "report.html").stat().st_size < 4e6
    ranges = drawn(page)[2]
    assert (ranges["Raw accelerometer"][1], ranges["Raw gyroscope"][0]) == pytest.approx((3.5, -180))
    page.click("#events button")
    ranges = drawn(page)[2]
    assert ranges["Raw accelerometer"][1] == pytest.approx(3.5) and ranges["Raw gyroscope"][0] > -5


def test_thinned_data_is_a_band_that_says_so_and_holds_the_true_values(show, make_result):
    log = recording(7300)
    log.accel[:, 0] = GRAVITY * np.where(np.arange(len(log.time)) % 3, 0.5, -0.5)
    page = show(log, make_result([(0, 7300, "straight", 1)], [], log, motion=False))
    page.evaluate("""() => {
        const { prototype } = CanvasRenderingContext2D, { fillText, stroke } = prototype;
        window.seen = { texts: [], strokes: 0 };
        prototype.fillText = function (text, ...place) { seen.texts.push(text); fillText.call(this, text, ...place); };
        prototype.stroke = function () { seen.strokes++; stroke.call(this); };
    }""")
    for _ in range(8):
        page.press("#chart", "ArrowUp")
    page.hover("#chart")
    drawn(page)
    seen = page.evaluate("seen")
    assert seen["strokes"] == 0 and "Raw accelerometer, g: range of each 0.060 s, as a band" in seen["texts"]
    assert json.loads(page.get_attribute("#chart", "data-values"))["Raw accelerometer"][0] == "−0.50 to 0.50"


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
    log = recording(positions=np.column_stack([time, np.full(601, -17.0), longitude]))
    page = show(log, make_result(log=log))
    assert all(has_colour(page, "track", STATE_COLOURS[state]) for state in ("stationary", "straight", "turning"))
    click_track(page, 1 / 3)
    start, end, _ = drawn(page)
    assert (start + end) / 2 == pytest.approx(200, abs=3) and end - start == pytest.approx(120)


@pytest.mark.parametrize("seconds", [60, 7000])
def test_a_click_on_the_track_marks_that_instant_and_selects_its_event(show, make_result, seconds):
    log, half = eastwards(seconds), seconds / 2
    page = show(
        log, make_result([(0, seconds, "straight", 1)], [(half - 2, half + 2, "brake", "normal", 1, 0.2, 0)], log)
    )
    click_track(page, 0.5)
    assert selected(page) == ["brake"] and cursor(page) == pytest.approx(half, abs=2)
    page.click("#zoom-all")
    drawn(page)
    click_track(page, 0.25)
    assert selected(page) == [] and cursor(page) == pytest.approx(seconds / 4, rel=0.02)
    assert f"({cursor(page):.1f} s)" in page.inner_text("#readout")


def test_a_bad_fix_does_not_shrink_the_track_and_an_event_with_no_fix_is_not_drawn(show, make_result, tmp_path):
    log = eastwards(fixes=np.arange(251.0))
    log.positions[99, 1:] = 48, 11
    page = show(log, make_result(log=log))
    assert 2500 < float(page.get_attribute("#track", "data-metres")) < 3000
    assert not has_colour(page, "track", "#d92d3a")
    page.click("#events button:has-text('brake')")
    drawn(page)
    assert not has_colour(page, "track", "#d92d3a") and "no position" in page.inner_text("#track-remark")
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not any(word in text for word in ("0.1234", "7.65", "7.66", "latitude"))


def test_events_sort_by_peak(show, make_result):
    page = show(recording(), make_result())
    names = page.locator("#events button span:nth-child(2)")
    page.click("#sorts button:has-text('Peak')")
    assert names.all_inner_texts() == ["brake", "left turn", "accelerate"]
    page.click("#sorts button:has-text('Peak')")
    assert names.all_inner_texts() == ["accelerate", "left turn", "brake"]


def test_clock_times_speed_distance_trips_and_the_reason_for_unknown_time_are_shown(show, make_result):
    log = eastwards(start=datetime(2024, 5, 1, 23, 58, tzinfo=timezone(timedelta(hours=2))))
    log.source["left_right"] = "unverified"
    states = [(0, 200, "straight", 1), (200, 290, "unknown", 0, "no_vehicle"), (290, 600, "straight", 1)]
    page = show(log, make_result(states, log=log))
    assert "2024-05-01 23:58:00 UTC+02:00" in page.inner_text("header") and "unverified" in page.inner_text(".warning")
    assert page.locator("#events .harsh span").all_inner_texts()[:3] == ["00:03:00", "brake", "36"]
    assert all(
        text in page.inner_text(".tiles") for text in ("5.1 km\nby GPS", "in no vehicle 1 min 30 s", "per 100 km")
    )
    click_track(page, 0.4)
    assert "2024-05-02 00:0" in page.inner_text("#readout") and "unknown: in no vehicle" in page.inner_text("#readout")
    page.click("#trips tbody tr:last-child")
    assert drawn(page)[:2] == pytest.approx((259, 600))


def test_a_log_of_several_days_gives_times_with_their_dates(show, make_result):
    log = recording(20, start=datetime(2024, 5, 1, 8))
    log.time[500:] += 2 * 86_400
    states = [(0, 10, "straight", 1), (10, 172_810, "unknown", 0, "gap"), (172_810, 172_820, "straight", 1)]
    events = [(172_812.0, 172_815.0, "brake", "normal", 0.9, 0.2, 0.0)]
    page = show(log, make_result(states, events, log=log, motion=False), phone=True)
    assert page.inner_text("#readout").startswith("05-01 08:00:00 to 05-03 08:00:20")
    when = page.locator("#events span").first
    assert when.inner_text() == "05-03 08:00:12" and when.evaluate("cell => cell.scrollWidth <= cell.clientWidth")


def test_on_a_phone_fingers_pinch_and_a_tapped_event_shows_its_chart_and_values(show, make_result):
    page = show(recording(), make_result(), phone=True)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.tap("#events button:has-text('brake')")
    assert drawn(page)[:2] == (287, 317)
    chart = page.locator("#chart").bounding_box()
    assert chart["y"] >= 0 and chart["y"] + chart["height"] <= 750 and "aggressive brake" in page.inner_text("#readout")
    page.tap("#chart", position={"x": 100, "y": 300})
    drawn(page)
    assert cursor(page) < 292 and all(json.loads(page.get_attribute("#chart", "data-values"))["Raw gyroscope"])
    touch = page.context.new_cdp_session(page)
    for kind, apart in [("touchStart", 30), ("touchMove", 60), ("touchMove", 90), ("touchEnd", None)]:
        fingers = [{"x": 220 + side * apart, "y": 400 + apart / 2} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    start, end, _ = drawn(page)
    assert end - start == pytest.approx(10, abs=0.5) and page.evaluate("visualViewport.scale") == 1


def test_users_names_stay_text(show, make_result):
    states, events = [(0, 600, MARKUP, 1)], [(1, 2, MARKUP, "", 1, None, None), (1.5, 3, "__proto__", "", 1, 0, 0)]
    result = make_result(states, events, notes=[MARKUP], source={"format": MARKUP}, model=MARKUP)
    page = show(recording(name=MARKUP), result)
    assert page.inner_text("h1") == page.text_content("#events button span:nth-child(2)") == MARKUP
    assert MARKUP in page.inner_text("#quality")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("missing", [{"states": None}, {"events": None}, {"events": []}])
def test_a_model_with_fewer_outputs_still_gets_a_page(show, make_result, missing):
    page = show(recording(speed=np.full(30_001, np.nan)), make_result(motion=False, mount=None, **missing))
    assert list(drawn(page)[2]) == ["Raw accelerometer", "Raw gyroscope"]
    assert page.locator("#events button").count() == (3 if "states" in missing else 0)


def test_an_unknown_mount_is_said_at_the_top(show, make_result):
    page = show(recording(), make_result(events=[], forward=0))
    assert "braking are not reported" in page.inner_text(".warning") and page.inner_text("#score") == "–"


def open_fleet(out, results, open_page):
    for name, result in results.items():
        files = result_files(result, trip_page(recording(5, name), result))
        ResultFolders(out).store(Origin(Path(f"/logs/{name}.csv"), name, content=name), files)
    FleetFiles(out).write(page=True)
    return open_page(out / "fleet.html")


def test_fleet_page_sorts_links_and_keeps_its_order(tmp_path, make_result, open_page):
    for day in ("monday", "tuesday"):
        Failures(tmp_path).add(Origin(Path(day, "drive.csv"), "drive", {"car": MARKUP}), MARKUP)
    odd = "a #1 &amp; 50%"
    page = open_fleet(
        tmp_path, {"calm": make_result(events=[]), odd: make_result(), "bare": make_result(None)}, open_page
    )
    names = page.locator("#fleet tbody td:first-child")
    assert names.all_inner_texts() == [odd, "calm", "bare"]
    assert all(text in page.inner_text("#failed") for text in (MARKUP, "monday", "tuesday"))
    page.click("#fleet th:has-text('Aggressive an hour')")
    assert names.all_inner_texts() == [odd, "calm", "bare"]
    page.click("#fleet th:has-text('Log')")
    page.click("#fleet th:has-text('Log')")
    for go_back in (page.go_back, lambda: page.click("#to-fleet")):
        page.click("#fleet tbody tr:last-child a")
        page.wait_for_selector("#chart[data-end]")
        assert page.inner_text("h1") == odd
        go_back()
        page.wait_for_selector("th:first-child[aria-sort=descending]")
        assert names.all_inner_texts() == ["calm", "bare", odd]


def test_fleet_page_ranks_each_set_of_limits_apart_and_shows_no_figure_that_was_not_measured(
    tmp_path, make_result, open_page
):
    strict = make_result(aggressive_g={"brake": 0.1})
    page = open_fleet(tmp_path, {"a": make_result(), "b": make_result(events=[], forward=0), "c": strict}, open_page)
    assert "2 different models or sets of limits" in page.inner_text(".warning")
    assert page.locator("#fleet2 tbody td:first-child").all_inner_texts() == ["c"]
    blind = page.locator("#fleet tbody tr:last-child td").all_inner_texts()
    assert "forward is not known" in blind[1] and blind[2:9] == ["–"] * 5 + ["0"] * 2
