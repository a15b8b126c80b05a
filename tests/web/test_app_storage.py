"""The web app loses no drive, and says so when it cannot load."""

import contextlib

import numpy as np
import pytest

from imunet.io import read_log

playwright = pytest.importorskip("playwright.sync_api")

from .phone import UNIX_ZERO  # noqa: E402

SOME = 300  # rows, which is 15 s


@pytest.fixture
def assert_holds(tmp_path):
    def check(phone, rows, place=0):
        log = read_log(phone.download(f"#drives li:nth-child({place + 1}) .exportLog", tmp_path))
        np.testing.assert_allclose(np.column_stack([log.time, log.accel, log.gyro]), rows[:, :7], rtol=0, atol=1e-5)

    return check


def count_drives(phone):
    return phone.page.evaluate("import('./storage/database.js').then(async (d) => (await d.listDrives()).length)")


def test_neither_start_nor_a_double_tap_on_stop_erases_a_drive(phone, rows, assert_holds):
    phone.start()
    phone.feed(rows[:SOME])
    box = phone.page.locator("#stop").bounding_box()
    for _ in range(2):
        phone.page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        events = phone.final_events()
    assert events
    assert not phone.page.is_visible("#stop")

    phone.drive(rows[:100])
    assert_holds(phone, rows[:100])
    assert_holds(phone, rows[:SOME], place=1)
    phone.page.click("#drives li:nth-child(2) .open")
    phone.sees("#status", "0:14 · ended, refined")
    assert phone.listed("event") == events


def test_deleting_needs_confirming(phone, rows):
    phone.drive(rows[:100])
    page, before = phone.page, count_drives(phone)
    is_armed = page.evaluate(
        "(drives.querySelector('.remove').click(), !document.getElementById('confirm-delete').disabled)"
    )
    assert not is_armed, "the second tap of a double tap could delete it"
    page.click("#confirm-keep")
    page.locator("#drives .remove").first.click()
    page.keyboard.press("Escape")
    assert count_drives(phone) == before
    page.locator("#drives .remove").first.click()
    page.click("#confirm-delete")
    page.wait_for_selector("#summary", state="hidden")
    assert count_drives(phone) == before - 1


def test_a_failing_model_does_not_stop_the_recording(phone, rows, assert_holds):
    phone.start()
    phone.feed(rows[:100])
    phone.page.evaluate("""async () => {
        const { prototype } = (await (await import("./model/runtime.js")).importRuntime()).InferenceSession;
        const { run } = prototype;
        prototype.run = () => Promise.reject(new Error("out of memory"));
        window.mend = () => (prototype.run = run);
    }""")
    phone.feed(rows[100:200])
    phone.sees("#state", "Recording only")
    phone.sees("#problem", "out of memory")
    phone.page.evaluate("void mend()")
    phone.feed(rows[200:SOME])
    phone.sees("#events", "Left turn")
    phone.no_longer_sees("#problem", "out of memory")
    phone.stop()
    assert_holds(phone, rows[:SOME])


def test_a_killed_tabs_drive_is_kept_and_other_tabs_leave_it_alone_until_then(phone, rows, assert_holds):
    tab = phone.other_tab().load()
    tab.wait(phone.page.evaluate("now"))
    tab.start()
    tab.feed(rows[:SOME])
    tab.sees("#drives li", "Recording")
    phone.hide(False)
    phone.sees("#drives li", "Recording")
    assert phone.page.locator("#drives .remove").first.is_disabled()
    assert not phone.page.is_visible("#resume")
    with contextlib.suppress(playwright.Error):
        tab.page.goto("chrome://kill")
    phone.sees("#drives li", "Interrupted")
    tab.page.close()
    assert_holds(phone, rows[:SOME])
    phone.page.locator("#drives .open").first.click()
    phone.sees("#status", "0:14 · ended, refined")
    phone.wait(1000)


def test_a_reload_with_no_network_keeps_the_drive_and_goes_on_with_it(new_phone, serve, rows, assert_holds):
    phone = new_phone(service_workers="allow")
    phone.address = serve()
    phone.load()
    phone.page.evaluate("""async () => {
        await navigator.serviceWorker.ready;
        while (!(await caches.match(location.href))) await new Promise((resolve) => setTimeout(resolve, 100));
    }""")
    serve.stop(phone.address)
    phone.page.check("#gps")
    phone.start()
    phone.feed(rows[:SOME])
    phone.page.reload()
    phone.sees("#drives li", "Interrupted")
    assert phone.page.is_checked("#gps")

    later = rows[rows[:, 0] > 25]
    phone.page.evaluate("(value) => (zero = value)", UNIX_ZERO + phone.began + 20)
    phone.began = -20
    phone.start("#resume")
    phone.feed(later)
    phone.sees("#events", "Left turn")
    phone.stop()
    phone.sees("#status", "ended, refined")
    phone.sees("#events", "Page was closed")
    assert count_drives(phone) == 1
    assert_holds(phone, np.vstack([rows[:SOME], later]))


def test_a_drive_outlasts_full_storage(new_phone, rows, assert_holds):
    phone = new_phone()
    phone.context.route("**/imunet-offline.onnx", lambda route: route.abort())  # it is slow to start
    phone.page.goto(phone.address)
    devtools, origin = phone.context.new_cdp_session(phone.page), phone.address.rstrip("/")
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin, "quotaSize": 50_000})
    phone.start()
    phone.feed(rows[:100])
    phone.feed(rows[100:900])
    phone.sees("#storage", "Storage is full")
    phone.feed(rows[900:])
    phone.stop()
    phone.sees("#drives li", "Not saved")
    assert not phone.page.evaluate("dispatchEvent(new Event('beforeunload', { cancelable: true }))")
    phone.start()
    phone.feed(rows[:100])
    assert_holds(phone, rows, place=1)

    devtools.send("Storage.overrideQuotaForOrigin", {"origin": origin})
    phone.no_longer_sees("#storage", "Storage is full")
    phone.context.route("**/*.wasm", lambda route: route.abort())
    phone.page.reload()
    phone.sees("#status", "Not loaded")
    assert_holds(phone, rows[:100])
    assert_holds(phone, rows, place=1)


@pytest.mark.parametrize(
    ("file", "answer", "cause"),
    [
        ("ort.wasm.bundle.min.mjs", {"status": 404}, "Cannot load ONNX Runtime"),
        ("*.wasm", {"status": 404}, "ort-wasm-simd-threaded.wasm: the server answers 404"),
        ("*.wasm", {"body": "<h1>Sign in to this network</h1>"}, "ONNX Runtime cannot start"),
        ("idb/build/index.js", {"status": 404}, "Failed to fetch"),
    ],
    ids=["script", "wasm", "damaged wasm", "library"],
)
def test_a_runtime_that_fails_to_load_is_told(new_phone, file, answer, cause):
    phone = new_phone()
    phone.context.route(f"**/{file}", lambda route: route.fulfill(**answer))
    phone.page.goto(phone.address)
    phone.sees("#problem", cause)
    phone.sees("#status", "Not loaded")
    phone.sees("#loading", "Try again")
    phone.context.close()


def test_a_download_that_never_ends_is_told(new_phone):
    phone, held = new_phone(), []
    phone.context.route("**/*.wasm", lambda route: held.append(route))
    phone.page.goto(phone.address)
    phone.page.evaluate("loading.getAnimations()[0].finish()")
    phone.sees("#loading", "Check the connection")
    assert phone.page.is_visible("#loading a")
    for route in held:
        route.abort()
    phone.context.close()
