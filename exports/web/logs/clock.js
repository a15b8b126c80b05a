// A log's stamps to seconds that only move forward.
import { GAP_SECONDS, MAX_SPAN_SECONDS, round, samplesOf } from "../drive/samples.js";
import { UNITS } from "./header.js";
import { quantile } from "./seconds.js";

const MIN_RATE_HZ = 3;
const MAX_RATE_HZ = 2000;
const GUESSED_STEP_SECONDS = [1 / 450, 1 / MIN_RATE_HZ]; // so narrow that only one unit can fit
const LATE_SECONDS = 1; // rows can arrive this late, and a longer step back is the clock's
const RUN_ROWS = 25; // in order on both sides of such a step, or it is a stray row
const STRAY_ROWS = 5;
const STRAY_SECONDS = 10;
const COARSEST_SECONDS = 3;

/** The mean step between sorted stamps, without gaps. Rows that share a stamp count. */
function usualStep(stamps) {
  const steps = stamps.slice(1).map((stamp, index) => stamp - stamps[index]);
  const longest =
    5 *
    quantile(
      steps.filter((step) => step > 0),
      0.5,
    );
  const usual = steps.filter((step) => step <= longest);
  return usual.reduce((sum, step) => sum + step, 0) / usual.length;
}

/** The size in seconds of the unit of time. */
function findUnit(step, declared, notes) {
  if (!(step > 0)) throw new Error("all its rows have the same time");
  const fits = ([, size]) => step * size >= GUESSED_STEP_SECONDS[0] && step * size <= GUESSED_STEP_SECONDS[1];
  const [name, size] = declared ? [null, declared] : (UNITS.time.find(fits) ?? UNITS.time[0]);
  const rate = 1 / (step * size);
  if (rate < MIN_RATE_HZ || rate > MAX_RATE_HZ) {
    const hint = declared ? "" : ". If time is in another unit, head it so, such as “time (ms)”";
    const [steps, hertz] = [step, rate].map((value) => +value.toPrecision(3));
    throw new Error(`its time steps by ${steps}, which is ${hertz} Hz and not ${MIN_RATE_HZ} to ${MAX_RATE_HZ}${hint}`);
  }
  if (name && size !== 1) notes.push(`Time was read as ${name}, going by its steps.`);
  return size;
}

/** The rows' indices by time, without copies of a row. */
function sortedRows(samples) {
  const order = Uint32Array.from({ length: samples.length }, (_, index) => index);
  order.sort((first, second) => samples.time(first) - samples.time(second) || first - second);
  const isCopy = (row, other) =>
    samples.time(row) === samples.time(other) &&
    samples.row(row).every((value, column) => Object.is(value, samples.row(other)[column]));
  return order.filter((row, place) => !place || !isCopy(row, order[place - 1]));
}

/** Sorting would weave two recordings into one. `rows` are in the file's order. */
function refuseRestart(rows, timeOf, lines) {
  const rises = (first) =>
    first >= 0 &&
    first + RUN_ROWS <= rows.length &&
    rows.subarray(first + 1, first + RUN_ROWS).every((row, place) => timeOf(row) >= timeOf(rows[first + place]));
  for (let place = 1; place < rows.length; place++) {
    const back = timeOf(rows[place - 1]) - timeOf(rows[place]);
    if (
      back > LATE_SECONDS &&
      rises(place) &&
      rises(place - RUN_ROWS) &&
      timeOf(rows[place - 2]) - timeOf(rows[place + 1]) > 0
    ) {
      const where = `by ${round(back, 1)} s at line ${lines[rows[place]]}`;
      throw new Error(`its time goes back ${where}, so it holds two recordings or its clock was set. Split it there`);
    }
  }
}

/** `order` in runs, cut wherever time steps by more than `seconds`. */
function* runs(order, timeOf, seconds) {
  for (let first = 0, end = 1; first < order.length; end++) {
    if (end < order.length && timeOf(order[end]) - timeOf(order[end - 1]) <= seconds) continue;
    yield order.subarray(first, end);
    first = end;
  }
}

/** Each [row, time]. A coarse clock, or a spreadsheet's rounding, gives many rows one stamp, so they are spread. */
function* spread(order, timeOf, step) {
  let [end, spacing] = [0, step];
  for (const shared of runs(order, timeOf, 0)) {
    const [stamp, count] = [timeOf(shared[0]), shared.length];
    if (count * step > COARSEST_SECONDS)
      throw new Error(`its time is too coarse: ${count} rows have the stamp ${stamp}`);
    end += count;
    const room = end < order.length ? timeOf(order[end]) - stamp : Infinity;
    const beginsMidway = end === count && count > 1 && room < COARSEST_SECONDS && count * step < room;
    const first = beginsMidway ? stamp + room - count * step : stamp;
    if (count > 1 && !beginsMidway && room < count * step + GAP_SECONDS) spacing = room / count;
    for (const [place, row] of shared.entries()) yield [row, first + place * Math.min(spacing, room / count)];
  }
}

/** New samples, in order and in seconds. `declared` is the size of the header's unit, if it gives one. */
export function repairClock(samples, lines, declared, notes) {
  const order = sortedRows(samples);
  const step = usualStep(Float64Array.from(order, (row) => samples.time(row)));
  const unit = findUnit(step, declared, notes);
  const timeOf = (row) => samples.time(row) * unit;
  refuseRestart(order.slice().sort(), timeOf, lines);

  const repaired = samplesOf();
  for (const stretch of runs(order, timeOf, STRAY_SECONDS)) {
    if (stretch.length < STRAY_ROWS) continue;
    for (const [row, time] of spread(stretch, timeOf, step * unit)) repaired.push(samples.row(row).with(0, time));
  }

  const span = repaired.time(repaired.length - 1) - repaired.time(0);
  if (span > MAX_SPAN_SECONDS) throw new Error(`it spans ${round(span / 86400, 1)} days, and a week is the most`);
  if (order.some((row, place) => row < order[place - 1])) notes.push("Rows that were out of order were sorted.");
  const dropped = samples.length - repaired.length;
  if (dropped) notes.push(`Left out ${dropped} of ${samples.length} rows as copies, or for a stray time.`);
  return repaired;
}
