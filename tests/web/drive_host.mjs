// Runs the jobs on standard input through host.js in WebAssembly, and prints what each gave.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { InputError, mountVector, openStream, readMetadata } from "../../exports/host.js";

const ort = createRequire(new URL("../../exports/", import.meta.url))("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const models = {};
const described = (error) => ({ input: error instanceof InputError ? error.input : null, message: error.message });

// `restoreAt` and `failAt` number the chunks before which the stream is saved and restored, and whose first run fails.
async function drive({ model, chunks = [], options, restoreAt = [], failAt = [], restoreWith = {} }) {
  const bytes = readFileSync(model), meta = readMetadata(bytes), real = (models[model] ??= await ort.InferenceSession.create(bytes));
  let broken = false;
  const session = { run: (inputs) => (broken ? Promise.reject(new Error("out of memory")) : real.run(inputs)) };
  const updates = [], errors = [], seen = [];
  let stream = openStream(ort, session, meta, options);
  for (const [index, rows] of chunks.entries()) {
    if (restoreAt.includes(index)) {
      stream = openStream(ort, session, { ...meta, ...restoreWith }, { saved: JSON.parse(JSON.stringify(await stream.save())) });
    }
    for (broken of failAt.includes(index) ? [true, false] : [false]) {
      await stream.push(rows).then((update) => updates.push(update), (error) => errors.push(described(error)));
    }
    seen.push({ ...stream.status(), open: stream.openEvents() });
  }
  await stream.finish().then((update) => updates.push(update), (error) => errors.push(described(error)));
  const all = (name) => updates.flatMap((update) => update[name]);
  return { events: all("events"), alerts: all("alerts"), steps: all("steps").length, errors, seen };
}

const results = [];
for (const job of JSON.parse(readFileSync(0))) {
  try {
    results.push(job.mount ? mountVector(job.mount) : await drive(job));
  } catch (error) {
    results.push({ thrown: described(error) });
  }
}
console.log(JSON.stringify(results));
