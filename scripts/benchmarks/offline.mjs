// Times the whole-trip model in WebAssembly, on one thread: node scripts/benchmarks/offline.mjs [HERTZ [HOURS]]
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { readMetadata } from "../../exports/host.js";
import { refineTrip } from "../../exports/offline.js";

const [hertz = 50, hours = 1] = process.argv.slice(2).map(Number);
const exported = (name) => new URL(`../../exports/${name}`, import.meta.url);
const megabytes = (bytes) => `${Math.round(bytes / 1e6)} MB`;

// The runtime keeps its memory to itself. That never shrinks, so its last size is its peak.
let memory;
WebAssembly.Memory = new Proxy(WebAssembly.Memory, { construct: (Memory, [limits]) => (memory = new Memory(limits)) });

/** A test vector's drive, over and over. */
function* trip({ time, samples }) {
  const lap = time.at(-1) - time[0];
  for (let index = 0; index < hours * 3600 * hertz; index++) {
    yield [index / hertz, ...samples[Math.floor(((index / hertz / lap) % 1) * samples.length)]];
  }
}

async function timed(name, work) {
  const start = performance.now(), result = await work();
  console.log(`${name}: ${((performance.now() - start) / 1e3).toFixed(2)} s`);
  return result;
}

const ort = createRequire(exported("offline.js"))("onnxruntime-web");
ort.env.wasm.numThreads = 1;
const model = readFileSync(exported("imunet-offline.onnx")), vector = JSON.parse(readFileSync(exported("vectors/plain.json")));
console.log(`onnxruntime-web ${ort.env.versions.web}, Node.js ${process.version}, ${hours} h at ${hertz} Hz`);
const session = await timed("opening the session", () => ort.InferenceSession.create(model));
for (const name of ["first trip", "second trip"]) {
  const { events } = await timed(name, () => refineTrip(ort, session, readMetadata(model), trip(vector)));
  const peak = process.resourceUsage().maxRSS * 1024;
  console.log(`  ${events.length} events; WebAssembly memory ${megabytes(memory.buffer.byteLength)}, process ${megabytes(peak)}`);
}
process.exit(); // without waiting for the engine's optimiser
