// A plain log, as people save it, to samples in SI units. This runs in the worker.
import { forwardOf } from "../drive/mount.js";
import { repairClock } from "./clock.js";
import { findHeader } from "./header.js";
import { readRows } from "./rows.js";
import { readText } from "./text.js";
import { convertUnits } from "./units.js";

const MIN_SECONDS = 2;

/** { values, forward, notes }: the samples, what a `mount` column says, and each thing that was assumed or repaired. */
export async function readLog(file) {
  const notes = [];
  try {
    const text = await readText(file);
    const header = findHeader(text);
    const { samples: rows, lines, mount } = readRows(text, header, notes);
    if (rows.length < 2) throw new Error("it has no samples");
    const samples = repairClock(rows, lines, header.columns[0].size, notes);
    const seconds = samples.time(samples.length - 1) - samples.time(0);
    if (!(seconds >= MIN_SECONDS)) throw new Error(`it has under ${MIN_SECONDS} s of samples`);
    convertUnits(samples, header.columns, notes);
    return { values: samples.slice(), forward: forwardOf(mount), notes };
  } catch (error) {
    throw new Error(`${file.name}: ${error.message}. This page replays plain logs; “imunet recognize” reads more.`);
  }
}
