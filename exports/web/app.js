// The page: feeds the sensors or a log through host.js, and shows what comes back.
import { openStream, readMetadata } from "../host.js";
import * as ort from "../node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs";
import { readLog } from "./log.js";
import { clockText, Plot, spoken } from "./plot.js";
import { keepScreenOn, requestMotion, watchSensors } from "./sensors.js";

const TICK_MS = 50;
const SILENT_TICKS = 60;
const MAX_CHUNK_ROWS = 3000;

const page = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const warn = (text) => (page.problem.textContent = text);
let session, meta, plot;

async function download(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(`Cannot load ${path}: ${response.statusText}. scripts/build-exports makes it.`);
  return response;
}

// Each source yields chunks of rows until it runs out or `signal` aborts.

async function* fromSensors(signal) {
  await requestMotion();
  const take = watchSensors({ gps: page.gps.checked, signal, warn });
  keepScreenOn(signal);
  for (let ticks = 0, samples = 0; !signal.aborted; ticks++) {
    await pause(TICK_MS);
    const rows = take();
    samples += rows.length;
    if (rows.length) yield rows;
    if (!samples && ticks > SILENT_TICKS) {
      throw new Error("No motion data came. The device needs a gyroscope, and the site needs access to its sensors.");
    }
  }
}

async function* fromRows(rows, signal) {
  for (let start = 0, end = 0, shown = rows[0][0]; end < rows.length && !signal.aborted; start = end) {
    const pace = Number(page.pace.value);
    shown += (pace * TICK_MS) / 1000;
    if (rows[start][0] > shown + 1) shown = rows[start][0]; // nobody waits out a gap
    while (end < rows.length && end - start < MAX_CHUNK_ROWS && rows[end][0] <= shown) end++;
    shown = Math.min(shown, rows[end]?.[0]);
    if (end > start) yield rows.slice(start, end);
    await pause(Number.isFinite(pace) ? TICK_MS : 0);
  }
}

async function* fromFile(file, signal) {
  yield* fromRows(await readLog(file), signal);
}

async function* fromExample(signal) {
  const { time, samples } = await (await download("../vectors/plain.json")).json();
  yield* fromRows(samples.slice(0, -1).map((sample, index) => [time[index], ...sample]), signal);
}

function eventRow(event) {
  const row = Object.assign(document.createElement("li"), { className: "event" });
  Object.assign(row.dataset, event);
  const turn = Math.round(event.heading_change_deg);
  const cells = [clockText(event.start), spoken(event.label), `${(event.end - event.start).toFixed(1)} s`];
  for (const textContent of [...cells, `${event.peak_g.toFixed(2)} g`, `${turn > 0 ? "+" : ""}${turn}°`]) {
    row.append(Object.assign(document.createElement("span"), { textContent }));
  }
  return row;
}

function show(rows, update, open) {
  plot.add(rows, update, open);
  page.events.prepend(...update.events.map(eventRow).reverse());
  page.happening.textContent = open.map((event) => spoken(event.label)).join(", ");
  const step = update.steps.at(-1);
  if (!step || !rows.length) return;
  const speed = rows.at(-1)[7] ?? NaN;
  const known = step.outputs.mount_known?.[0] > 0.5;
  page.state.textContent = spoken(step.state);
  page.note.textContent = known ? "Forward is known." : "No accelerate or brake until forward is found.";
  if (known && speed >= 0) page.note.append(` ${Math.round(speed * 3.6)} km/h.`);
}

function setRunning(running) {
  for (const button of [page.live, page.open, page.example]) button.hidden = running;
  page.stop.hidden = !running;
  page.mount.disabled = page.gps.disabled = running;
}

async function recognise(name, source, mount = page.mount.value.split(",").map(Number)) {
  const stopper = new AbortController();
  const stream = openStream(ort, session, meta, { mount });
  let begun = false;
  page.stop.onclick = () => stopper.abort();
  setRunning(true);
  warn("");
  try {
    for await (const rows of source(stopper.signal)) {
      if (!begun) {
        begun = true; // a source that fails leaves the last drive on the page
        plot.clear();
        page.events.replaceChildren();
      }
      show(rows, await stream.push(rows), stream.openEvents());
      page.status.textContent = `${name} · ${clockText(plot.now)}`;
    }
    show([], await stream.finish(), []);
    if (begun) page.status.append(" · ended");
  } catch (error) {
    warn(error.message);
  } finally {
    stopper.abort();
    setRunning(false);
  }
}

page.live.onclick = () => recognise("Live", fromSensors);
page.example.onclick = () => recognise("Simulated drive", fromExample, [0, 0, 0, 0]);
page.open.onclick = () => page.file.click();
page.file.onchange = async () => {
  const [file] = page.file.files;
  if (file) await recognise(file.name, (signal) => fromFile(file, signal));
  page.file.value = ""; // or choosing the same file again would be no change
};

try {
  ort.env.wasm.numThreads = 1;
  const model = new Uint8Array(await (await download("../imunet.onnx")).arrayBuffer());
  meta = readMetadata(model);
  session = await ort.InferenceSession.create(model);
  plot = new Plot(page.plot, meta);
  page.controls.disabled = false;
  page.status.textContent = "Ready";
} catch (error) {
  page.status.textContent = "No model";
  warn(error.message);
}
