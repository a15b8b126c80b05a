// The browser's motion and position events, as the rows that host.js takes.

// WebKit passes on Core Motion's sign, where up reads -g. An iPad calls itself a Macintosh.
const ACCEL_SIGN = /iPhone|iPad|Macintosh/.test(navigator.userAgent) ? -1 : 1;
const RADIANS_PER_DEGREE = Math.PI / 180;
const SPEED_LASTS_SECONDS = 2;

/** Must be called from a tap, or iOS refuses without asking. */
export async function requestMotion() {
  if (!isSecureContext) throw new Error("Motion sensors need HTTPS or localhost. See scripts/web --help.");
  if (!window.DeviceMotionEvent) throw new Error("This browser has no motion sensors.");
  if ((await DeviceMotionEvent.requestPermission?.()) === "denied") {
    throw new Error("Access to motion was refused. Allow it in the site's settings, or reopen the browser.");
  }
}

/** Collects rows until `signal` aborts, and returns a function that takes those that have come since its last call. */
export function watchSensors({ gps, signal, warn }) {
  const rows = [];
  let now = -Infinity;
  let fix = { time: -Infinity, speed: NaN };

  function onMotion({ timeStamp, accelerationIncludingGravity: accel, rotationRate: rate }) {
    if (accel?.x == null || rate?.alpha == null) return;
    now = timeStamp / 1000;
    rows.push([
      now,
      ...[accel.x, accel.y, accel.z].map((value) => value * ACCEL_SIGN),
      // These are x, y and z, unlike the angles of the same names in `deviceorientation`.
      ...[rate.alpha, rate.beta, rate.gamma].map((value) => value * RADIANS_PER_DEGREE),
      now - fix.time <= SPEED_LASTS_SECONDS ? fix.speed : NaN,
    ]);
  }
  addEventListener("devicemotion", onMotion, { signal });

  if (gps) {
    const watch = navigator.geolocation.watchPosition(
      ({ coords }) => (fix = { time: now, speed: coords.speed ?? NaN }),
      (error) => error.code === error.PERMISSION_DENIED && warn("Location was refused, so there is no GPS speed."),
      { enableHighAccuracy: true },
    );
    signal.addEventListener("abort", () => navigator.geolocation.clearWatch(watch));
  }
  return () => rows.splice(0);
}

/** Browsers stop the sensors when the screen goes off, and drop the lock whenever the page is hidden. */
export function keepScreenOn(signal) {
  async function lock() {
    const held = await navigator.wakeLock?.request("screen").catch(() => null);
    if (signal.aborted) held?.release();
    else signal.addEventListener("abort", () => held?.release());
  }
  document.addEventListener("visibilitychange", lock, { signal });
  lock();
}
