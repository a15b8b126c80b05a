// A drive's samples: the columns of the plain log, in SI units, with NaN for what was not measured.
import { Table } from "./table.js";

export const ACCEL = ["ax", "ay", "az"];
export const GYRO = ["gx", "gy", "gz"];
export const NEEDED = ["time", ...ACCEL, ...GYRO];
export const COLUMNS = [...NEEDED, "speed", "latitude", "longitude"];
export const SPEED = COLUMNS.indexOf("speed");
export const GRAVITY = 9.80665;
export const GAP_SECONDS = 0.5;
export const MAX_SPAN_SECONDS = 7 * 86400;

export const samplesOf = (values) => new Table(COLUMNS, values);

/** Rows as the models take them: [seconds, ax, ay, az, gx, gy, gz], and then speed if it is wanted. */
export function* modelRows(samples, { first = 0, end = samples.length, withSpeed }) {
  const width = withSpeed ? SPEED + 1 : SPEED;
  for (let index = first; index < end; index++) yield samples.row(index).subarray(0, width);
}

export const round = (value, decimals) => Math.round(value * 10 ** decimals) / 10 ** decimals;
