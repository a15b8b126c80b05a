// Runs a streaming file through host.js, against its test vectors: node check_vectors.js [RUNTIME [MODEL VECTORS]]
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { openStream, readMetadata } from "./host.js";

const CHUNK_SIZES = [1, 7, 50, 100_000];
const beside = (name) => fileURLToPath(new URL(name, import.meta.url));
const [runtime = "onnxruntime-web", file = beside("imunet.onnx"), vectors = beside("vectors")] = process.argv.slice(2);
const inRadians = (event) => ({ ...event, heading_change_deg: (event.heading_change_deg * Math.PI) / 180 });

/** The largest difference between two nested values; infinite if their sizes or texts differ. */
function difference(found, expected) {
  if (typeof expected === "number") return Math.abs(found - expected);
  if (typeof expected === "string") return found === expected ? 0 : Infinity;
  const keys = Object.keys(expected);
  if (Object.keys(found ?? {}).length !== keys.length) return Infinity;
  return keys.reduce((worst, key) => Math.max(worst, difference(found[key], expected[key])), 0);
}

process.env.ORT_DISABLE_TELEMETRY ??= "1";
const ort = await import(runtime);
ort.env.wasm.numThreads = 1;
const model = readFileSync(file);
const session = await ort.InferenceSession.create(model);
console.log(`${runtime} ${ort.env.versions.common}`);

for (const name of ["plain.json", "rough.json"]) {
  const vector = JSON.parse(readFileSync(`${vectors}/${name}`));
  const rows = vector.samples.map((sample, index) => [vector.time[index], ...sample]);
  for (const size of CHUNK_SIZES) {
    const stream = openStream(ort, session, readMetadata(model), { mount: vector.mount_name });
    const updates = [];
    for (let start = 0; start < rows.length; start += size) {
      updates.push(await stream.push(rows.slice(start, start + size)));
    }
    const steps = updates.flatMap((update) => update.steps);
    const events = updates.flatMap((update) => update.events);
    events.sort((a, b) => a.start - b.start || a.end - b.end || a.label.localeCompare(b.label));
    const outputErrors = Object.entries(vector.outputs).map(([output, expected]) =>
      difference(steps.flatMap((step) => [...step.outputs[output]]), expected.flat(2)),
    );
    const alertError = difference(updates.flatMap((update) => update.alerts), vector.alerts);
    const worst = Math.max(...outputErrors, alertError, difference(events.map(inRadians), vector.events.map(inRadians)));
    const passed = worst <= vector.tolerance;
    const result = `${events.length} events, off by ${worst.toExponential(1)}`;
    console.log(`${passed ? "ok" : "FAILED"}: ${name}, chunks of ${size}, ${result}`);
    if (!passed) process.exitCode = 1;
  }
}
