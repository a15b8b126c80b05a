// Refines a whole trip with imunet-offline.onnx. docs/offline.md has the contract.
class Clock {
  constructor(meta) {
    Object.assign(this, { meta, ticks: 0, kept: 0, cuts: [] });
  }
  step(seconds) {
    const elapsed = Math.round((seconds - (this.origin ??= seconds)) * 1e6) - this.ticks;
    if (!(elapsed >= -1e6)) throw new RangeError("a time stamp is not a number, or went back by over a second");
    const passed = Math.max(elapsed, 0), kept = Math.min(passed, this.meta.max_gap_seconds * 1e6);
    if (passed > kept) this.cuts.push({ at: (this.kept + kept / 2) / 1e6, skipped: (passed - kept) / 1e6 });
    [this.ticks, this.kept] = [this.ticks + passed, this.kept + kept];
    return kept / 1e6;
  }
  timeOf(step) {
    const seconds = Math.max(step, 0) * this.meta.step_seconds;
    return this.cuts.reduce((sum, cut) => sum + (cut.at < seconds ? cut.skipped : 0), seconds);
  }
}

function mountVector(mount) {
  if (typeof mount !== "string") return mount;
  return [...[0, 1, 2].map((axis) => (mount.length === 3 && { f: 1, b: -1 }[mount[axis]]) || 0), +(mount === "earth")];
}

function readEvents(meta, { data, dims: [count, width] }, timeOf) {
  return Array.from({ length: count }, (_, row) => {
    const [start, end, label, severity, confidence, peak_g, heading_change_deg] = data.subarray(row * width);
    const span = { start: timeOf(start - 0.5), end: timeOf(end - 0.5) };
    return { ...span, label: meta.labels[label], severity: meta.severities[severity], confidence, peak_g, heading_change_deg };
  });
}

const READINGS = 7; // of a sample

/** The graph's `samples` and `dt`, and the seconds from the first row to the last. */
function readTrip(meta, rows, clock) {
  let samples = new Float32Array(1024 * READINGS), dt = new Float32Array(1024), count = 0, modelSeconds = 0;
  let first, latest = -Infinity;
  for (const row of rows) {
    if (count === dt.length) [samples, dt] = [doubled(samples), doubled(dt)];
    for (let column = 0; column < READINGS; column++) samples[count * READINGS + column] = row[column + 1] ?? NaN;
    modelSeconds += dt[count++] = clock.step(row[0]);
    [first, latest] = [first ?? row[0], Math.max(latest, row[0])];
    if (modelSeconds > meta.max_trip_seconds) {
      throw new RangeError(`a trip may last up to ${meta.max_trip_seconds / 3600} hours; cut this one at a stop`);
    }
  }
  return { samples: samples.subarray(0, count * READINGS), dt: dt.subarray(0, count), modelSeconds, seconds: latest - first };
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
export async function refineTrip(ort, session, meta, rows, { mount = "auto", aggressive = {} } = {}) {
  if (meta.contract !== "offline") throw new RangeError("this is not a whole-trip model: load imunet-offline.onnx");
  const limits = Object.keys(meta.aggressive).map((kind) => aggressive[kind] ?? 0);
  const clock = new Clock(meta), timeOf = (step) => clock.timeOf(step);
  const { samples, dt, modelSeconds, seconds } = readTrip(meta, rows, clock);
  if (!dt.length) throw new RangeError("the trip has no samples");
  const outputs = await session.run({
    samples: new ort.Tensor("float32", samples, [dt.length, READINGS]),
    dt: new ort.Tensor("float32", dt),
    mount: new ort.Tensor("float32", Float32Array.from(mountVector(mount))),
    limits: new ort.Tensor("float32", Float32Array.from(limits)),
  });
  const events = (outputs.events ? readEvents(meta, outputs.events, timeOf) : [])
    .map((event) => ({ ...event, end: Math.min(event.end, seconds) }))
    .sort((a, b) => a.start - b.start || a.end - b.end);
  return {
    states: meta.states.length ? readStates(meta, outputs, timeOf, seconds) : [],
    events,
    signals: readSignals(meta, outputs, timeOf, Math.floor(modelSeconds / meta.step_seconds) + 1),
  };
}
