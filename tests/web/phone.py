"""The web app in Chromium at a phone's size, with sensors, GPS and a clock that the test works."""

import json
import math

from playwright.sync_api import expect

PATIENCE_MS = 120_000
SCREEN = {"width": 360, "height": 640}
ANDROID = "Mozilla/5.0 (Linux; Android 14) AppleWebKit/537.36 Chrome/130.0.0.0 Mobile Safari/537.36"
IPHONE = "Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148 Safari/604.1"
HEADER = "time,ax,ay,az,gx,gy,gz,speed"
UNIX_ZERO = 1_800_000_000

# iOS shows its prompt only during a tap. Time passes only as the test says, so a slow machine changes nothing.
STAND_INS = f"""
window.answer = "granted";
DeviceMotionEvent.requestPermission = async () => (window.event?.type === "click" ? answer : "denied");
navigator.geolocation.watchPosition = (onFix, onError) => (Object.assign(window, {{ onFix, onError }}), 1);
Object.assign(window, {{ zero: {UNIX_ZERO}, now: 0, isHidden: false }});
Date.now = () => 1000 * (zero + now);
performance.now = () => 1000 * now;
Object.defineProperty(document, "hidden", {{ get: () => isHidden }});
"""
FEED = """(text) => {
    const [rows, sign, fixes] = JSON.parse(text);
    for (const [index, [time, x, y, z, ...rates]] of rows.entries()) {
        const [alpha, beta, gamma] = rates.map((rate) => (rate * 180) / Math.PI);
        const accelerationIncludingGravity = { x: sign * x, y: sign * y, z: sign * z };
        const rotationRate = { alpha, beta, gamma };
        const event = new DeviceMotionEvent("devicemotion", { accelerationIncludingGravity, rotationRate });
        now = time;
        dispatchEvent(Object.defineProperty(event, "timeStamp", { value: 1000 * time }));
        if (index in fixes) onFix({ coords: fixes[index] });
    }
}"""


def as_csv(rows, header=HEADER):
    return "\n".join([header, *(",".join("" if math.isnan(v) else str(v) for v in row) for row in rows.tolist())])


class Phone:
    def __init__(self, context, address, sign=1):
        self.context, self.address, self.sign, self.began = context, address, sign, 0
        self.page, self.faults = context.new_page(), []
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", lambda message: message.type == "error" and self.faults.append(message.text))
        self.page.on("request", lambda request: address in request.url or self.faults.append(request.url))

    @classmethod
    def new(cls, browser, address, agent=ANDROID, service_workers="block"):
        touch = {"is_mobile": True, "has_touch": True, "reduced_motion": "reduce"}
        context = browser.new_context(viewport=SCREEN, user_agent=agent, service_workers=service_workers, **touch)
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(STAND_INS)
        return cls(context, address, -1 if agent == IPHONE else 1)

    def other_tab(self):
        return Phone(self.context, self.address, self.sign)

    def load(self):
        self.page.goto(self.address)
        self.sees("#status", "Ready")
        return self

    def reset(self):
        if self.page.is_visible("#stop"):
            self.page.click("#stop")
        self.page.set_viewport_size(SCREEN)
        self.page.evaluate("""() => {
            const values = { pace: "Infinity", mount: "auto", "log-mount": "auto" };
            for (const [id, value] of Object.entries(values)) document.getElementById(id).value = value;
            [gps.checked, isHidden, answer] = [false, false, "granted"];
        }""")
        self.faults.clear()

    def sees(self, selector, text):
        expect(self.page.locator(selector).first).to_contain_text(text, timeout=PATIENCE_MS, use_inner_text=True)

    def no_longer_sees(self, selector, text):
        expect(self.page.locator(selector)).not_to_contain_text(text, timeout=PATIENCE_MS)

    def wait(self, seconds):
        self.page.evaluate("(seconds) => (now += seconds)", seconds)

    def hide(self, hidden=True):
        self.page.evaluate(
            "(value) => ((isHidden = value), document.dispatchEvent(new Event('visibilitychange')))", hidden
        )

    def start(self, button="#live"):
        """Rows are fed at their own time after `began`, which a continued drive keeps."""
        if button == "#live":
            self.began = self.page.evaluate("now = Math.ceil(now) + 100")
        self.page.evaluate("""() => {
            window.listening = new Promise((resolve) => (navigator.wakeLock.request = async () => resolve()));
        }""")
        self.page.click(button)
        self.page.evaluate("listening")

    def feed(self, rows, fixes=None):
        """Returns once the page shows the last of them."""
        stamped = [[self.began + time, *sample] for time, *sample in rows[:, :7].tolist()]
        self.page.evaluate(FEED, json.dumps([stamped, self.sign, fixes or {}]))
        self.sees("#status", "Live · {}:{:02}".format(*divmod(int(rows[-1, 0] + 1e-6), 60)))

    def stop(self):
        self.page.click("#stop")
        return self.final_events()

    def drive(self, rows, fixes=None):
        self.start()
        self.feed(rows, fixes)
        return self.stop()

    def replay(self, content, name="drive.csv"):
        content = content.encode() if isinstance(content, str) else content
        self.page.set_input_files("#file", {"name": name, "mimeType": "text/csv", "buffer": content})

    def listed(self, kind):
        """The data of the list's rows that are an `event` or a `notice`, the earliest first."""
        rows = self.page.locator(f"#events .{kind}").evaluate_all("(rows) => rows.map((row) => ({ ...row.dataset }))")
        words = ("label", "severity", "kind")
        return [{name: text if name in words else float(text) for name, text in row.items()} for row in rows[::-1]]

    def final_events(self):
        self.sees("#status", "ended")
        return self.listed("event")

    def download(self, selector, folder):
        with self.page.expect_download() as download:
            self.page.locator(selector).first.click()
        path = folder / download.value.suggested_filename
        download.value.save_as(path)
        return path
