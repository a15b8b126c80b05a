// The data that signals.py and pages.py put in the page, and its numbers as text.

const MISSING = -(2 ** 31);

async function unpack({ step, bytes }) {
  const text = atob(bytes);
  const deflated = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) deflated[i] = text.charCodeAt(i);
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const n = planes.length / 4;
  const values = new Float64Array(n);
  for (let i = 0, count = 0; i < n; i++) {
    const change = planes[i] | (planes[n + i] << 8) | (planes[2 * n + i] << 16) | (planes[3 * n + i] << 24);
    count = (count + ((change >>> 1) ^ -(change & 1))) | 0;
    values[i] = count === MISSING ? NaN : count * step;
  }
  return values;
}

function rowsOf(columns) {
  const entries = Object.entries(columns ?? { start: [] });
  return entries[0][1].map((_, row) => Object.fromEntries(entries.map(([name, values]) => [name, values[row]])));
}

async function loadTrip() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const jobs = [];
  const unpackField = (object, field) => jobs.push(unpack(object[field]).then((values) => (object[field] = values)));
  for (const panel of data.panels) {
    for (const field of panel.ends ? ["time", "ends"] : ["time"]) unpackField(panel, field);
    for (const line of panel.lines) for (const field of panel.ends ? ["values", "highs"] : ["values"]) unpackField(line, field);
  }
  for (const field of Object.keys(data.track ?? {})) unpackField(data.track, field);
  await Promise.all(jobs);

  const colours = new Map(data.colours);
  const named = ({ label, reason }) => (reason ? `${label}: ${data.reasons[reason] ?? reason}` : label);
  const states = rowsOf(data.states).map((state) => ({ ...state, label: named(state), colour: colours.get(state.label) }));
  const events = rowsOf(data.events).map((event) => ({ ...event, harsh: event.severity === "aggressive" }));
  const stateAt = (time) => states[Math.max(0, countUpTo(data.states?.start ?? [], time) - 1)];
  const eventsAt = (time) => events.filter((event) => event.start <= time && time < event.end);
  const clock = (time, decimals) => (data.clockZero === null ? elapsed(time, decimals) : timeOfDay(data.clockZero + time, decimals));
  const day = (time) => (data.clockZero === null ? "" : new Date((data.clockZero + time) * 1000).toISOString().slice(0, 10));
  // In a log of over a day, the time alone does not say when.
  const when = (time) => (data.seconds > 86400 ? `${day(time).slice(5)} ${clock(time)}`.trim() : clock(time));
  return { ...data, states, events, stateAt, eventsAt, clock, day, when };
}

/** How many of the sorted `times` are at most `time`. */
function countUpTo(times, time) {
  let [low, high] = [0, times.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (times[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The range of indices that covers `start` to `end`, with one more point on each side. */
function indicesOver(times, start, end) {
  return [Math.max(0, countUpTo(times, start) - 1), Math.min(times.length, countUpTo(times, end) + 1)];
}

function timeOfDay(seconds, decimals = 0) {
  return new Date(Math.round(seconds * 1000)).toISOString().slice(11, decimals ? 20 + decimals : 19);
}

function elapsed(seconds, decimals = 0) {
  const [whole, fraction] = seconds.toFixed(decimals).split(".");
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  const minutes = whole >= 3600 ? `${Math.floor(whole / 3600)}:${two((whole / 60) % 60)}` : Math.floor(whole / 60);
  return `${minutes}:${two(whole % 60)}${fraction ? `.${fraction}` : ""}`;
}

const spaced = (label) => label.replaceAll("_", " ");
const figure = (value, decimals) => value.toFixed(decimals).replace(/^-(?=[0.]*$)/, "").replace("-", "−");

/** The least of 1, 2 or 5 times a power of ten that is at least `size`. */
function roundStep(size) {
  const power = 10 ** Math.floor(Math.log10(size));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= size);
}
