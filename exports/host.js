// All that an app does around the model: time steps in, states and events out. docs/mobile.md has the contract.
const GAP = -1, NONE = 0; // the class of a step without usable data, and of a step without an event

/** The JSON that ends a model file's bytes. onnxruntime-web has no call for metadata. */
export function readMetadata(bytes) {
  const text = new TextDecoder().decode(bytes);
  return JSON.parse(text.slice(text.lastIndexOf('{"contract"')));
}

const SIDES = { accelerate: 1, brake: -1, left_turn: 1, right_turn: -1, left_lane_change: 1, right_lane_change: -1 };
// Files that were exported before events were judged lack these.
const RULES = {
  ...{ min_turn_degrees: 33, min_speed_change: 0.9, min_push_g: 0.087, reasons: [] },
  ...{ u_turn_margin_steps: 25, loop_degrees: 240, arc_degrees: 80, arc_end_degrees: 10 },
};
const decide = (probs, [valid]) => (valid > 0.5 ? probs.indexOf(Math.max(...probs)) : GAP);

/** One track's rows to events. `add` takes a row and returns the events that it ends. */
function joinTrack(meta, name, index, limits, timeOf) {
  const classes = meta.tracks[name], margin = meta.u_turn_margin_steps, headings = Array(margin + 1).fill(0), waiting = [];
  const newRun = (label, first) => ({ label, first, steps: 0, best: 0, peaks: {}, gain: 0, degrees: 0, metres: 0, sum: 0, earlier: [...headings] });
  const isTurn = (run) => /^(left|right)_turn$/.test(classes[run.label]);
  const isLongEnough = (run) => run.label > NONE && run.steps >= meta.min_event_steps;
  let run = newRun(NONE, 0);

  // Metres moved to the left across the road, whose heading is taken to change evenly meanwhile.
  function shift(run, leadIn) {
    const [first, ...leading] = run.earlier.slice(-1 - leadIn), last = run.earlier.at(-1) + run.degrees, steps = leadIn + run.steps;
    const offRoad = leading.reduce((sum, heading) => sum + heading, run.sum) - steps * first - ((last - first) * (steps + 1)) / 2;
    return (((offRoad * Math.PI) / 180) * run.metres) / run.steps;
  }
  function didIt(run) {
    const { degrees, gain } = run, kind = classes[run.label];
    if (!Object.hasOwn(SIDES, kind)) return true;
    if (kind.endsWith("lane_change")) {
      return !run.metres || meta.lead_in_steps.some((steps) => SIDES[kind] * shift(run, steps) >= meta.min_shift_metres);
    }
    if (kind.endsWith("turn")) return SIDES[kind] * degrees >= meta.min_turn_degrees;
    return SIDES[kind] * gain >= meta.min_speed_change && run.peaks[kind] >= meta.min_push_g;
  }
  // `later` holds the headings over the margin after the run, once they are known.
  function headsBack({ degrees, earlier }, later) {
    const second = Math.round(1 / meta.step_seconds), least = meta.u_turn_degrees;
    const arc = (all, end) => all * (Math.abs(all) < meta.arc_degrees && Math.abs(end) < meta.arc_end_degrees);
    const after = later ? arc(later.at(-1) - later[0], later.at(-1) - later.at(-1 - second)) : 0;
    const net = Math.abs(degrees + arc(earlier.at(-1) - earlier[0], earlier[second] - earlier[0]) + after);
    return Math.abs(degrees) > least && net > least && net < meta.loop_degrees;
  }
  function describe(run, later) {
    const kind = classes[run.label], label = isTurn(run) && headsBack(run, later) ? "u_turn" : kind;
    const peak = run.peaks[Object.hasOwn(run.peaks, kind) ? kind : "any"];
    const limit = meta.aggressive_by_class[kind] && Object.keys(limits).find((key) => kind.endsWith(key));
    const severity = limit ? (peak > limits[limit] ? "aggressive" : "normal") : "";
    const start = timeOf(run.first - 0.5), end = timeOf(run.first + run.steps - 0.5);
    return { start, end, label, severity, confidence: run.best, peak_g: peak, heading_change_deg: run.degrees };
  }
  function measure(row, turned) {
    const [forward, , yaw] = row.motion, any = row.intensity[index];
    const sizes = { any, accelerate: any * (forward >= 0), brake: any * (forward <= 0), left_turn: any * (yaw >= 0) };
    sizes.right_turn = any * (yaw <= 0);
    for (const [kind, size] of Object.entries(sizes)) run.peaks[kind] = Math.max(run.peaks[kind] ?? 0, size);
    [run.gain, run.degrees] = [run.gain + forward * meta.step_seconds, run.degrees + turned];
    [run.metres, run.sum] = [run.metres + (row.event_speed?.[0] ?? 0) * meta.step_seconds, run.sum + headings.at(-1)];
    [run.best, run.finishing] = [Math.max(run.best, row[`${name}_probs`][run.label]), row.finishing[index] > 0.5];
  }
  // A run that stayed in its first phase is no event: it opens the next one if that follows at once, or is dropped.
  function add(row) {
    const label = decide(row[`${name}_probs`], row.event_valid), ended = [];
    if (label !== run.label) {
      if ((run.finishing || label === GAP) && isLongEnough(run) && didIt(run)) {
        if (isTurn(run) && Math.abs(run.degrees) > meta.u_turn_degrees) waiting.push(run); // for the arc after it
        else ended.push(describe(run));
      }
      if (label > NONE && run.label > NONE && !run.finishing) [run.label, run.best] = [label, 0];
      else run = newRun(label, run.first + run.steps);
    }
    const turned = label === GAP ? 0 : (row.motion[2] * meta.step_seconds * 180) / Math.PI;
    headings.push(headings.at(-1) + turned);
    headings.shift();
    run.steps += 1;
    if (label > NONE) measure(row, turned);
    const [due] = waiting;
    if (due && due.first + due.steps + margin === run.first + run.steps) ended.push(describe(waiting.shift(), headings));
    return ended;
  }
  return { add, current: () => [...waiting, run].filter(isLongEnough).map((open) => describe(open)) };
}

/** Tells of each aggressive push once, as it crosses its limit. The next needs it to have eased to half of that. */
function watchPushes(meta, limits) {
  const kinds = ["accelerate", "brake"].filter((kind) => Object.values(meta.tracks).flat().includes(kind)), pushing = {};
  return (push, time) =>
    kinds.flatMap((label) => {
      const size = SIDES[label] * push, was = pushing[label];
      pushing[label] = size > limits[label] || (was && size >= limits[label] / 2);
      return pushing[label] && !was ? [{ time, label, peak_g: size }] : [];
    });
}

/** `push` takes rows of [seconds, ax, ay, az, gx, gy, gz, speed]. It and `finish` promise { steps, events, alerts }. */
export function openStream(ort, session, metadata, { mount = [0, 0, 0, 0], aggressive = {} } = {}) {
  const meta = { ...RULES, ...metadata };
  const tensor = (values, ...shape) => new ort.Tensor("float32", Float32Array.from(values, (v) => v ?? NaN), shape);
  const limits = { ...meta.aggressive, ...aggressive }, maxGap = meta.max_gap_seconds * 1e6, cuts = [];
  const tracks = Object.keys(meta.tracks).map((name, index) => joinTrack(meta, name, index, limits, timeOf));
  const alertsFor = watchPushes(meta, limits);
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
  async function feed(samples, dt) {
    const { next_state, ...outputs } = await session.run({ samples, dt, mount: tensor(mount, 4), state });
    const steps = [], events = [], alerts = [], [count] = Object.values(outputs)[0].dims;
    state = next_state;
    for (let i = 0; i < count; i++, step++) {
      const part = ({ data }) => data.subarray((i * data.length) / count, ((i + 1) * data.length) / count);
      const row = Object.fromEntries(Object.entries(outputs).map(([name, output]) => [name, part(output)]));
      const decided = row.state_probs && step >= meta.state_delay ? decide(row.state_probs, row.state_valid) : GAP;
      const stateTime = timeOf(step - meta.state_delay), eventTime = timeOf(step - meta.event_delay);
      const reason = (decided === GAP && meta.reasons[row.state_reason?.[0] - 1]) || "";
      steps.push({ state: meta.states[decided] ?? "unknown", reason, stateTime, eventTime, outputs: row });
      if (step >= meta.event_delay) events.push(...tracks.flatMap((track) => track.add(row)));
      if (row.push) alerts.push(...alertsFor(row.push[0], timeOf(step - meta.push_delay)));
    }
    return { steps, events, alerts };
  }
  function push(rows) {
    if (!rows.every((row) => Number.isFinite(row[0]))) throw new RangeError("a time stamp is not a finite number");
    if (!rows.length) return queue.then(() => ({ steps: [], events: [], alerts: [] }));
    const samples = tensor(rows.flatMap((row) => [1, 2, 3, 4, 5, 6, 7].map((column) => row[column])), rows.length, 7);
    const dt = tensor(rows.map((row) => timeStep(row[0])), rows.length);
    latest = rows.at(-1).slice(1);
    return (queue = queue.then(() => feed(samples, dt))); // each call needs the state from the one before
  }
  // A gap that outlasts the delays.
  const tail = (Math.max(meta.state_delay, meta.event_delay + meta.u_turn_margin_steps) + 5) * meta.step_seconds;
  const finish = () => push(latest ? [[origin + clock / 1e6 + tail, ...latest]] : []);
  return { push, finish, openEvents: () => tracks.flatMap((track) => track.current()) };
}
