// All that an app does around the model: time steps in, states and events out. docs/mobile.md has the contract.
const GAP = -1, NONE = 0; // the class of a step without usable data, and of a step without an event

/** The JSON that ends a model file's bytes. onnxruntime-web has no call for metadata. */
export function readMetadata(bytes) {
  const text = new TextDecoder().decode(bytes);
  return JSON.parse(text.slice(text.lastIndexOf('{"contract"')));
}

/** `push` takes rows of [seconds, ax, ay, az, gx, gy, gz, speed]. It and `finish` promise { steps, events }. */
export function openStream(ort, session, meta, { mount = [0, 0, 0, 0], aggressive = {} } = {}) {
  const tensor = (values, ...shape) => new ort.Tensor("float32", Float32Array.from(values, (v) => v ?? NaN), shape);
  const newRun = (label, first) => ({ label, first, steps: 0, best: 0, peak: 0, yaw: 0, finishing: false });
  const decide = (probs, [valid]) => (valid > 0.5 ? probs.indexOf(Math.max(...probs)) : GAP);
  const tracks = Object.entries(meta.tracks).map(([name, classes]) => ({ name, classes, run: newRun(NONE, 0) }));
  const limits = { ...meta.aggressive, ...aggressive }, maxGap = meta.max_gap_seconds * 1e6, cuts = [];
  let state = tensor(Array(meta.state_size).fill(0), meta.state_size), queue = Promise.resolve();
  let origin, latest, clock = 0, modelClock = 0, step = 0; // whole microseconds add up without drift

  function timeStep(seconds) {
    const ticks = Math.round((seconds - (origin ??= seconds)) * 1e6) - clock, elapsed = Math.max(ticks, 0);
    if (ticks < -1e6) throw new RangeError("time went back by over a second; open a new stream");
    const kept = Math.min(elapsed, maxGap); // the model sees a long gap cut short, and `timeOf` adds the rest back
    if (elapsed > kept) cuts.push({ at: (modelClock + kept / 2) / 1e6, skipped: (elapsed - kept) / 1e6 });
    [clock, modelClock] = [clock + elapsed, modelClock + kept];
    return kept / 1e6;
  }
  function timeOf(steps) {
    const seconds = Math.max(steps, 0) * meta.step_seconds;
    return cuts.reduce((sum, cut) => sum + (cut.at < seconds ? cut.skipped : 0), seconds);
  }
  function describe({ classes, run }) {
    if (run.label <= NONE || run.steps < meta.min_event_steps) return [];
    const name = classes[run.label], degrees = (run.yaw * meta.step_seconds * 180) / Math.PI;
    const label = /^(left|right)_turn$/.test(name) && Math.abs(degrees) > meta.u_turn_degrees ? "u_turn" : name;
    const kind = meta.aggressive_by_class[name] && Object.keys(limits).find((key) => name.endsWith(key));
    const severity = kind ? (run.peak > limits[kind] ? "aggressive" : "normal") : "";
    const start = timeOf(run.first - 0.5), end = timeOf(run.first + run.steps - 0.5);
    return [{ start, end, label, severity, confidence: run.best, peak_g: run.peak, heading_change_deg: degrees }];
  }
  // A run that stayed in its first phase is no event: it opens the next one if that follows at once, or is dropped.
  function join(track, index, row) {
    const probs = row[`${track.name}_probs`], label = decide(probs, row.event_valid), old = track.run;
    const ended = label !== old.label && (old.finishing || label === GAP) ? describe(track) : [];
    if (label !== old.label && label > NONE && old.label > NONE && !old.finishing) [old.label, old.best] = [label, 0];
    const run = (track.run = label === old.label ? old : newRun(label, old.first + old.steps));
    run.steps += 1;
    if (label <= NONE) return ended;
    [run.best, run.peak] = [Math.max(run.best, probs[label]), Math.max(run.peak, row.intensity[index])];
    [run.yaw, run.finishing] = [run.yaw + row.motion[2], row.finishing[index] > 0.5];
    return ended;
  }
  async function feed(samples, dt) {
    const { next_state, ...outputs } = await session.run({ samples, dt, mount: tensor(mount, 4), state });
    const steps = [], events = [], [count] = Object.values(outputs)[0].dims;
    state = next_state;
    for (let i = 0; i < count; i++, step++) {
      const part = ({ data }) => data.subarray((i * data.length) / count, ((i + 1) * data.length) / count);
      const row = Object.fromEntries(Object.entries(outputs).map(([name, output]) => [name, part(output)]));
      const decided = row.state_probs && step >= meta.state_delay ? decide(row.state_probs, row.state_valid) : GAP;
      const stateTime = timeOf(step - meta.state_delay), eventTime = timeOf(step - meta.event_delay);
      steps.push({ state: meta.states[decided] ?? "unknown", stateTime, eventTime, outputs: row });
      if (step >= meta.event_delay) events.push(...tracks.flatMap((track, index) => join(track, index, row)));
    }
    return { steps, events };
  }
  function push(rows) {
    if (!rows.every((row) => Number.isFinite(row[0]))) throw new RangeError("a time stamp is not a finite number");
    if (!rows.length) return queue.then(() => ({ steps: [], events: [] }));
    const samples = tensor(rows.flatMap((row) => [1, 2, 3, 4, 5, 6, 7].map((column) => row[column])), rows.length, 7);
    const dt = tensor(rows.map((row) => timeStep(row[0])), rows.length);
    latest = rows.at(-1).slice(1);
    return (queue = queue.then(() => feed(samples, dt))); // each call needs the state from the one before
  }
  const tail = (Math.max(meta.state_delay, meta.event_delay) + 5) * meta.step_seconds; // a gap that outlasts the delays
  const finish = () => push(latest ? [[origin + clock / 1e6 + tail, ...latest]] : []);
  return { push, finish, openEvents: () => tracks.flatMap(describe) };
}
