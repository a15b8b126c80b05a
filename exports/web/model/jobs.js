// What the worker can be asked to do.
import { refineTrip } from "../../offline.js";
import { Findings } from "../drive/findings.js";
import { modelRows, samplesOf } from "../drive/samples.js";
import { download } from "./download.js";
import { importRuntime, openModel } from "./runtime.js";

export { readLog } from "../logs/read.js";

const MODEL_PATH = "imunet-offline.onnx";
let wasm, bytes, model;

/** Fetches all that refining needs, since a drive ends out of the network's reach. Returns the addresses used. */
export async function prepare(runtimeBytes) {
  wasm = runtimeBytes;
  // Recording does without them, and `refine` tries again.
  [{ value: bytes }] = await Promise.allSettled([download(MODEL_PATH), importRuntime()]);
  return performance.getEntriesByType("resource").map(({ name }) => name);
}

/** The whole-trip model's findings, packed. */
export async function refine(values, mount, speedFault = "") {
  const { ort, session, meta } = (model ??= await openModel(wasm, bytes ?? (await download(MODEL_PATH))));
  const rows = modelRows(samplesOf(values), { withSpeed: !speedFault });
  const trip = await refineTrip(ort, session, meta, rows, { mount }).catch((error) => {
    if (error.input !== "speed" || speedFault) throw error;
    return error;
  });
  if (trip instanceof Error) return refine(values, mount, trip.message);

  const { states, events, signals } = trip;
  const findings = Object.assign(new Findings(meta.tracks), { states, events, speedFault, refined: true });
  const columns = Object.entries(signals);
  for (let step = 0; step < signals.time.length; step++) {
    findings.addMotion(Object.fromEntries(columns.map(([name, column]) => [name, column[step]])));
  }
  return findings.pack();
}
