// The browser's motion and position events, as a drive's samples.
import { round } from "../drive/samples.js";

// WebKit passes on Core Motion's sign, where up reads -g. An iPad calls itself a Macintosh.
const ACCEL_SIGN = /iPhone|iPad|Macintosh/.test(navigator.userAgent) ? -1 : 1;
const RADIANS_PER_DEGREE = Math.PI / 180;
const FIX_LASTS_SECONDS = 2;
const MAX_FIX_ERROR_METRES = 50; // rougher places come from Wi-Fi and masts

/** Must be called from a tap, or iOS refuses without asking. */
export async function requestMotion() {
  if (!isSecureContext) throw new Error("Motion sensors need HTTPS or localhost. See scripts/web --help.");
  if (!window.DeviceMotionEvent) throw new Error("This browser has no motion sensors.");
  if ((await DeviceMotionEvent.requestPermission?.()) === "denied") {
    throw new Error("Access to motion was refused. Allow it in the site's settings, or reopen the browser.");
  }
}

/** A function from an event's stamp to Unix seconds, which begin later than `after`. */
function unixClock(after) {
  const pageZero = () => round((Date.now() - performance.now()) / 1000, 3);
  let zero = pageZero();
  let lead;
  return (milliseconds) => {
    if (pageZero() > zero + 1) zero = pageZero(); // a page's clock stands still while the phone sleeps
    lead ??= Math.max(after + 1 - (zero + milliseconds / 1000), 0); // the phone's clock may have been set back
    return round(zero + lead + milliseconds / 1000, 6);
  };
}

/** Collects rows until `signal` aborts, and returns a function that takes those that have come since its last call. */
export function watchSensors({ gps, signal, warn, after = -Infinity }) {
  const rows = [];
  const clock = unixClock(after);
  let now = -Infinity;
  let fix = { time: -Infinity };

  function onMotion({ timeStamp, accelerationIncludingGravity: accel, rotationRate: rate }) {
    // The rates are about x, y and z, unlike the angles of the same names in `deviceorientation`.
    const [force, turn] = [
      [accel?.x, accel?.y, accel?.z],
      [rate?.alpha, rate?.beta, rate?.gamma],
    ];
    if (![...force, ...turn].every(Number.isFinite)) return;
    const time = clock(timeStamp);
    if (time <= now) return;
    now = time;
    // Rounded now, so that the exported log holds exactly what the models saw.
    rows.push([
      now,
      ...force.map((value) => round(value * ACCEL_SIGN, 5)),
      ...turn.map((value) => round(value * RADIANS_PER_DEGREE, 6)),
      ...(now - fix.time <= FIX_LASTS_SECONDS ? fix.values : [NaN, NaN, NaN]),
    ]);
  }
  function onFix({ coords: { speed, latitude, longitude, accuracy } }) {
    const place = accuracy > MAX_FIX_ERROR_METRES ? [NaN, NaN] : [round(latitude, 7), round(longitude, 7)];
    fix = { time: now, values: [round(speed ?? NaN, 3), ...place] };
  }
  addEventListener("devicemotion", onMotion, { signal });

  if (gps) {
    const onError = (error) =>
      error.code === error.PERMISSION_DENIED && warn("Location was refused. Allow it in the site's settings for GPS.");
    const watch = navigator.geolocation.watchPosition(onFix, onError, { enableHighAccuracy: true });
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
