// All that an app does around the model: samples in, rows out. docs/mobile.md has the contract, and host.d.ts the types.
const VERSION = 2; // of the contract
const TICKS = 1e6; // in a second; whole microseconds add up without drift
const MAX_STEP_SECONDS = 0.5, MAX_LATE_SECONDS = 1, MAX_PAUSE_SECONDS = 7 * 24 * 3600, MAX_GAPS_IN_A_ROW = 50;
const DIRECTIONS = { f: [1, 0, 0], b: [-1, 0, 0], l: [0, 1, 0], r: [0, -1, 0], u: [0, 0, 1], d: [0, 0, -1] };
const NOT_BY_STEP = ["events", "open_events", "alerts", "implausible", "next_state"];

/** Something that the app passed cannot be used. `input` names it, and the message is fit for the screen. */
export class InputError extends RangeError {
  constructor(input, message) {
    super(message);
    Object.assign(this, { name: "InputError", input });
  }
}

/** The JSON in the bytes of an .onnx or .ort file. onnxruntime-web has no call for metadata. */
export function readMetadata(bytes) {
  const text = new TextDecoder().decode(bytes), start = text.lastIndexOf('{"contract"');
  if (start < 0) throw new InputError("model", "this is not a file from `imunet export`");
  return JSON.parse(text.slice(start).split("\0", 1)[0]);
}

/** The graph's `mount`, from "auto", "earth", the letters for where the sensor's x, y and z point, or its four numbers. */
export function mountVector(mount) {
  const refuse = (why) => new InputError("options", `mount ${JSON.stringify(mount)} ${why}`);
  if (typeof mount !== "string") {
    if (mount?.length !== 4 || !Array.from(mount).every(Number.isFinite)) throw refuse("is neither letters nor four numbers");
    return Array.from(mount);
  }
  const letters = mount.trim().toLowerCase();
  if (letters === "auto" || letters === "earth") return [0, 0, 0, Number(letters === "earth")];
  if (!/^[fblrud]{3}$/.test(letters)) throw refuse("is not auto, earth, or three of the letters fblrud such as flu");
  const [x, y, z] = [...letters].map((letter) => DIRECTIONS[letter]);
  const isRightHanded = z.every((part, i) => part === x[(i + 1) % 3] * y[(i + 2) % 3] - x[(i + 2) % 3] * y[(i + 1) % 3]);
  if (!isRightHanded) throw refuse("does not make right-handed axes, as flu, frd and rfu do");
  return [x[0], y[0], z[0], 0];
}

/** Refuses any option that is not one of `known`. */
export function checkOptions(options, known, what = "option") {
  if (typeof options !== "object" || options === null) throw new InputError("options", `give each ${what} by name, in an object`);
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new InputError("options", `no ${what} is called "${unknown}"; choose from ${known.join(", ")}`);
}

/** The limits in g by kind of event: `aggressive` over the model's own. */
export function checkLimits(meta, aggressive) {
  checkOptions(aggressive, Object.keys(meta.aggressive), "aggressive limit");
  for (const [kind, limit] of Object.entries(aggressive)) {
    if (!(Number.isFinite(limit) && limit > 0)) throw new InputError("options", `the aggressive limit for ${kind} must be a positive number of g`);
  }
  return { ...meta.aggressive, ...aggressive };
}

/** Throws if the graph's output `implausible` marks any input. */
export function refuseImplausible(meta, implausible) {
  const wrong = Object.entries(meta.implausible ?? {}).filter((_, index) => implausible.data[index] > 0.5);
  if (wrong.length) throw new InputError(wrong[0][0], wrong.map(([, complaint]) => complaint).join("; "));
}

/** Stamps to time steps, and the model's steps back to seconds. The model sees a long gap cut short. */
export class Clock {
  #meta;

  constructor(meta, from = { origin: null, ticks: 0, modelTicks: 0, gaps: 0, cuts: [] }) {
    this.#meta = meta;
    Object.assign(this, from);
  }

  /** The `dt` of the next sample. */
  step(seconds) {
    if (!Number.isFinite(seconds)) throw new InputError("time", "a time stamp is not a finite number");
    const ticks = Math.round((seconds - (this.origin ??= seconds)) * TICKS) - this.ticks, jump = ticks / TICKS;
    if (jump < -MAX_LATE_SECONDS || jump > MAX_PAUSE_SECONDS) {
      throw new InputError("time", `time jumps by ${jump} s; give seconds on a clock that only goes on, or open a new stream`);
    }
    if (ticks <= 0) return 0;
    this.gaps = jump > MAX_STEP_SECONDS ? this.gaps + 1 : 0;
    if (this.gaps > MAX_GAPS_IN_A_ROW) { // here too, since the graph would work through every gap before it said so
      throw new InputError("time", `samples keep coming over ${MAX_STEP_SECONDS} s apart; time must be in seconds, not ms or ns`);
    }
    const kept = Math.min(ticks, this.#meta.max_gap_seconds * TICKS);
    if (ticks > kept) {
      this.cuts = [...this.cuts, { at: (this.modelTicks + kept / 2) / TICKS, skipped: (this.ticks + ticks - this.modelTicks - kept) / TICKS }];
    }
    [this.ticks, this.modelTicks] = [this.ticks + ticks, this.modelTicks + kept];
    return kept / TICKS;
  }

  /** Seconds from the first sample to the middle of a step. */
  timeOf(step) {
    const seconds = Math.max(step, 0) * this.#meta.step_seconds;
    let passed = this.cuts.length;
    while (passed && this.cuts[passed - 1].at >= seconds) passed--;
    return seconds + (this.cuts[passed - 1]?.skipped ?? 0);
  }
}

function namedRows(columns, { data, dims: [count] }) {
  const row = (_, index) => Object.fromEntries(columns.map((name, column) => [name, data[index * columns.length + column]]));
  return Array.from({ length: count }, row);
}

/** The events in an output `events` or `open_events`, by start time. */
export function readEvents(meta, tensor, timeOf) {
  const events = namedRows(meta.columns.events, tensor).map(({ start_step, end_step, label, severity, ...sizes }) => {
    const span = { start: timeOf(start_step - 0.5), end: timeOf(end_step - 0.5) };
    return { ...span, label: meta.labels[label], severity: meta.severities[severity], ...sizes };
  });
  return events.sort((a, b) => a.start - b.start || a.end - b.end);
}

/** One call's rows, for each step that it finished. `first` is the number of steps before them. */
function readSteps(meta, outputs, first, clock) {
  const tensors = Object.entries(outputs).filter(([name]) => !NOT_BY_STEP.includes(name)), [count] = tensors[0][1].dims;
  return Array.from({ length: count }, (_, index) => {
    const part = ({ data }) => data.subarray((index * data.length) / count, ((index + 1) * data.length) / count);
    const row = Object.fromEntries(tensors.map(([name, tensor]) => [name, part(tensor)])), step = first + index;
    const isKnown = row.state_probs && step >= meta.state_delay && row.state_valid[0] > 0.5;
    return {
      state: isKnown ? meta.states[row.state_probs.indexOf(Math.max(...row.state_probs))] : "unknown",
      reason: (!isKnown && meta.reasons?.[row.state_reason?.[0] - 1]) || "",
      stateTime: clock.timeOf(step - meta.state_delay),
      eventTime: clock.timeOf(step - meta.event_delay),
      outputs: row,
    };
  });
}

function statusOf({ state, reason, outputs }) {
  const isJudged = (outputs.state_valid ?? outputs.event_valid)?.[0] > 0.5;
  const estimate = (name) => (isJudged && outputs[name] ? outputs[name][0] : null);
  return { state, reason, mountKnown: outputs.mount_known?.[0] > 0.5, speed: estimate("speed"), speedSd: estimate("speed_sd") };
}

/** All that a stream remembers, as plain data. It is replaced and never changed, so a call that fails leaves it whole. */
function firstMemory(meta, options) {
  checkOptions(options, ["mount", "aggressive", "saved"]);
  const { mount = "auto", aggressive = {}, saved } = options, model = meta.id ?? JSON.stringify([meta.state_size, meta.tracks]);
  const settings = { mount: mountVector(mount), aggressive: checkLimits(meta, aggressive) };
  if (saved === undefined) {
    const status = statusOf({ state: "unknown", reason: "", outputs: {} });
    return { model, ...settings, state: null, clock: { ...new Clock(meta) }, steps: 0, latest: null, open: [], status, finished: false };
  }
  if (saved?.model !== model) throw new InputError("options", "`saved` is not a stream that was saved with this model");
  const changed = Object.keys(settings).find((name) => options[name] && JSON.stringify(settings[name]) !== JSON.stringify(saved[name]));
  if (changed) throw new InputError("options", `a saved stream keeps its own ${changed}`);
  return saved;
}

/** `push` takes rows of [seconds, ax, ay, az, gx, gy, gz, speed]. It and `finish` promise { steps, events, alerts }. */
export function openStream(ort, session, metadata, options = {}) {
  if (metadata.contract !== "stream") throw new InputError("model", `this model cannot stream: its contract is ${metadata.contract}`);
  if (metadata.version > VERSION) throw new InputError("model", "a newer imunet wrote this model; take its host.js too");
  const tensor = (values, ...shape) => new ort.Tensor("float32", Float32Array.from(values, (value) => value ?? NaN), shape);
  let memory = firstMemory(metadata, options), queue = Promise.resolve();
  let graph = metadata.version < VERSION ? null : { session, meta: metadata };

  // Each call needs the state from the one before, whether or not that one failed.
  function inTurn(task) {
    const result = queue.then(task);
    queue = result.catch(() => {});
    return result;
  }
  function firstState(meta) {
    const state = new Float32Array(meta.state_size);
    for (const [kind, index] of Object.entries(meta.aggressive_in_state)) state[index] = memory.aggressive[kind];
    return state;
  }
  async function feed(rows, finished) {
    if (!rows.length) return { steps: [], events: [], alerts: [] };
    if (memory.finished) throw new InputError("rows", "this stream has finished; open a new one");
    graph ??= await (await import("./version1.js")).withJoiner(ort, session, metadata);
    const { meta } = graph, clock = new Clock(meta, memory.clock), first = memory.steps;
    const outputs = await graph.session.run({
      dt: tensor(rows.map((row) => clock.step(row[0])), rows.length),
      samples: tensor(rows.flatMap((row) => row.slice(1)), rows.length, 7),
      mount: tensor(memory.mount, 4),
      state: new ort.Tensor("float32", Float32Array.from(memory.state ?? firstState(meta))),
    });
    const steps = readSteps(meta, outputs, first, clock), timeOf = (step) => clock.timeOf(first - (first % meta.step_wrap) + step);
    const [events, open] = ["events", "open_events"].map((name) => (outputs[name] ? readEvents(meta, outputs[name], timeOf) : []));
    const alerts = outputs.alerts ? namedRows(meta.columns.alerts, outputs.alerts) : [];
    const news = steps.length ? { open, status: statusOf(steps.at(-1)) } : {};
    memory = { ...memory, ...news, state: outputs.next_state.data, clock: { ...clock }, steps: first + steps.length, latest: rows.at(-1), finished };
    refuseImplausible(meta, outputs.implausible);
    return { steps, events, alerts: alerts.map(({ step, label, peak_g }) => ({ time: timeOf(step), label: meta.labels[label], peak_g })) };
  }
  async function push(rows) {
    if (!Array.isArray(rows) || !rows.every((row) => row?.length >= 7 && typeof row !== "string")) {
      throw new InputError("rows", "push takes a list of rows, each [seconds, ax, ay, az, gx, gy, gz] and then the speed if there is one");
    }
    const copies = rows.map((row) => [0, 1, 2, 3, 4, 5, 6, 7].map((column) => row[column] ?? null)); // the app may reuse its own
    return inTurn(() => feed(copies, false));
  }
  // The last sample again, after a gap that outlasts the delays.
  function closingRows() {
    const { clock, latest, finished } = memory, { state_delay, event_delay, u_turn_margin_steps = 25, step_seconds } = metadata;
    const tail = (Math.max(state_delay, event_delay + u_turn_margin_steps) + 5) * step_seconds;
    return latest && !finished ? [[clock.origin + clock.ticks / TICKS + tail, ...latest.slice(1)]] : [];
  }
  function status() {
    const { speed, speedSd, ...rest } = memory.status;
    return { ...rest, speed: speed ?? NaN, speedSd: speedSd ?? NaN, seconds: memory.clock.ticks / TICKS };
  }
  return {
    push,
    status,
    finish: () => inTurn(() => feed(closingRows(), true)),
    save: () => inTurn(() => JSON.parse(JSON.stringify({ ...memory, state: memory.state && Array.from(memory.state) }))),
    openEvents: () => memory.open.map((event) => ({ ...event })),
  };
}
