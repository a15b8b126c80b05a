// Reads { name: { rows, options } } as JSON, and writes what offline.js makes of each trip, or its error.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { readMetadata } from "../../exports/host.js";
import { refineTrip } from "../../exports/offline.js";

const file = new URL("../../exports/imunet-offline.onnx", import.meta.url), model = readFileSync(file);
const ort = createRequire(file)("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(model);

const answers = {};
for (const [name, { rows, options, typed }] of Object.entries(JSON.parse(readFileSync(0)))) {
  const given = typed ? rows.map((row) => Float64Array.from(row, (value) => value ?? NaN)).values() : rows;
  answers[name] = await refineTrip(ort, session, readMetadata(model), given, options).catch(({ input, message }) => ({ input, message }));
}
const text = JSON.stringify(answers, (_, value) => (ArrayBuffer.isView(value) ? [...value] : value));
process.stdout.write(text, () => process.exit()); // without waiting for the runtime's optimiser
