// Runs host.js on a stand-in for the model, which gives one scripted row for each step of time that it is fed.
import { readFileSync } from "node:fs";
import { openStream } from "../../exports/host.js";

const { meta, options, rows, outputs, sizes } = JSON.parse(readFileSync(0));
const microseconds = [];

class Tensor {
  constructor(type, data, dims) {
    Object.assign(this, { data, dims });
  }
}

// Its clock travels in the state, so a host that hands back an old state gets the wrong rows.
async function run({ dt, state }) {
  await null;
  const ticks = Array.from(dt.data, (seconds) => Math.round(seconds * 1e6));
  for (const tick of ticks) microseconds.push(tick);
  const before = state.data[0];
  const after = ticks.reduce((sum, tick) => sum + tick, before);
  const [first, last] = [before, after].map((clock) => Math.floor(clock / 200_000));
  const results = Object.entries(outputs).map(([name, all]) => {
    return [name, { data: Float32Array.from(all.slice(first, last).flat()), dims: [last - first] }];
  });
  return { ...Object.fromEntries(results), next_state: { data: [after] } };
}

const stream = openStream({ Tensor }, { run }, meta, options);
let start = 0;
const pushes = sizes.map((size) => stream.push(rows.slice(start, (start += size))));
const updates = await Promise.all([...pushes, stream.finish()]);
const events = updates.flatMap((update) => update.events);
const states = updates.flatMap((update) => update.steps).map((step) => step.state);
const reasons = updates.flatMap((update) => update.steps).map((step) => step.reason);
const alerts = updates.flatMap((update) => update.alerts);
console.log(JSON.stringify({ events, states, reasons, alerts, microseconds }));
