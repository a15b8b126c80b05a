// Refines a whole trip with imunet-offline.onnx. docs/offline.md has the contract, and offline.d.ts the types.
import { Clock, InputError, checkLimits, checkOptions, mountVector, readEvents, refuseImplausible } from "./host.js";

const VERSION = 2; // of the contract
const READINGS = 7; // of a sample
const TICKS = 1e6; // of the clock, in a second

/** The graph's `samples` and `dt`. Rows are read one by one, so that a trip need not be a list of lists. */
function readTrip(meta, rows, clock) {
  const misshapen = () => new InputError("rows", "a trip is rows, each [seconds, ax, ay, az, gx, gy, gz] and then the speed if there is one");
  if (!rows?.[Symbol.iterator]) throw misshapen();
  let samples = new Float32Array(1024 * READINGS), dt = new Float32Array(1024), count = 0;
  for (const row of rows) {
    if (!(row?.length >= READINGS) || typeof row === "string") throw misshapen();
    if (count === dt.length) [samples, dt] = [doubled(samples), doubled(dt)];
    for (let column = 0; column < READINGS; column++) samples[count * READINGS + column] = row[column + 1] ?? NaN;
    dt[count++] = clock.step(row[0]);
    if (clock.modelTicks > meta.max_trip_seconds * TICKS) {
      throw new InputError("rows", `a trip may last up to ${meta.max_trip_seconds / 3600} hours; cut this one at a stop`);
    }
  }
  if (!count) throw new InputError("rows", "the trip has no samples");
  return { samples: samples.subarray(0, count * READINGS), dt: dt.subarray(0, count) };
}

function doubled(values) {
  const larger = new Float32Array(2 * values.length);
  larger.set(values);
  return larger;
}

/** Runs of one state, from the trip's first sample to its last. */
function readStates(meta, outputs, timeOf, seconds) {
  const [path, probs, reasons] = [outputs.state_path.data, outputs.state_probs.data, outputs.state_reason.data];
  const runs = [];
  for (let row = meta.state_delay; row < path.length; row++) {
    const step = row - meta.state_delay, reason = meta.reasons[reasons[row] - 1] ?? "";
    const label = reason ? "unknown" : meta.states[path[row]];
    if (runs.at(-1)?.label !== label || runs.at(-1).reason !== reason) runs.push({ label, reason, first: step, steps: 0, sum: 0 });
    runs.at(-1).steps += 1;
    runs.at(-1).sum += reason ? 0 : probs[row * meta.states.length + path[row]];
  }
  // Steps are coarser than samples, so what they blur at either end goes to the state beside it.
  const states = runs
    .map(({ label, reason, first, steps, sum }) => {
      return { start: timeOf(first - 0.5), end: timeOf(first + steps - 0.5), label, confidence: sum / steps, reason };
    })
    .filter(({ start, end }) => end >= meta.step_seconds && start < seconds - meta.step_seconds);
  if (!states.length) return seconds > 0 ? [{ start: 0, end: seconds, label: "unknown", confidence: 0, reason: "gap" }] : [];
  [states[0].start, states.at(-1).end] = [0, seconds];
  return states;
}

/** The filtered motion at each step of the trip, and NaN where it is not known. */
function readSignals(meta, outputs, timeOf, steps) {
  const series = (value) => Float32Array.from({ length: steps }, (_, step) => value(step));
  const isValid = (step) => outputs.event_valid.data[step + meta.event_delay] > 0.5;
  const isKnown = (step) => isValid(step) && outputs.mount_known.data[step] > 0.5;
  const motion = (column, has) => series((step) => (has(step) ? outputs.motion.data[3 * (step + meta.event_delay) + column] : NaN));
  const estimate = (name) => series((step) => (outputs[name] && isValid(step) ? outputs[name].data[step + meta.state_delay] : NaN));
  return {
    time: Float64Array.from({ length: steps }, (_, step) => timeOf(step)),
    ...{ forward: motion(0, isKnown), left: motion(1, isKnown), yaw_rate: motion(2, isValid) },
    ...{ speed: estimate("speed"), speed_sd: estimate("speed_sd") },
  };
}

/** Takes any iterable of [seconds, ax, ay, az, gx, gy, gz, speed], and promises { states, events, signals }. */
export async function refineTrip(ort, session, meta, rows, options = {}) {
  if (meta.contract !== "offline") throw new InputError("model", `this is not a whole-trip model: its contract is ${meta.contract}`);
  if (meta.version > VERSION) throw new InputError("model", "a newer imunet wrote this model; take its offline.js too");
  checkOptions(options, ["mount", "aggressive"]);
  const mount = mountVector(options.mount ?? "auto"), limits = checkLimits(meta, options.aggressive ?? {});
  const clock = new Clock(meta), { samples, dt } = readTrip(meta, rows, clock);
  const outputs = await session.run({
    samples: new ort.Tensor("float32", samples, [dt.length, READINGS]),
    dt: new ort.Tensor("float32", dt),
    mount: new ort.Tensor("float32", Float32Array.from(mount)),
    limits: new ort.Tensor("float32", Float32Array.from(meta.limits, (kind) => limits[kind])),
  });
  refuseImplausible(meta, outputs.implausible);

  const timeOf = (step) => clock.timeOf(step), seconds = clock.ticks / TICKS;
  const events = outputs.events ? readEvents(meta, outputs.events, timeOf) : [];
  return {
    states: meta.states.length ? readStates(meta, outputs, timeOf, seconds) : [],
    events: events.map((event) => ({ ...event, end: Math.min(event.end, seconds) })),
    signals: readSignals(meta, outputs, timeOf, Math.floor(clock.modelTicks / TICKS / meta.step_seconds) + 1),
  };
}
