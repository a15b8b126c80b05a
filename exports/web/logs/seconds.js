// What a log shows about itself, from its means over each second. The checks of units rest on it.
import { ACCEL, GYRO } from "../drive/samples.js";

const LEVEL = 0.85; // cosine of the most that a car's own accelerations tilt the reading
const WALKING = 0.15; // of gravity, RMS
const LAGS = [0, 1, 2]; // seconds by which GPS speed may be late
const SMOOTH_SECONDS = 4; // these even out its steps

export const dot = (first, second) => first.reduce((sum, value, axis) => sum + value * second[axis], 0);
export const less = (first, second, times = 1) => first.map((value, axis) => value - times * second[axis]);
export const size = (vector) => Math.hypot(...vector);
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const direction = (vector) => vector.map((value) => value / size(vector));
const byAxis = (vectors, measure) => vectors[0].map((_, axis) => measure(vectors.map((vector) => vector[axis])));

/** The value that `share` of them lie below, or undefined if there are none. */
export const quantile = (values, share) => Float64Array.from(values).sort()[Math.floor(share * values.length)];
export const middle = (vectors) => byAxis(vectors, (values) => quantile(values, 0.5));

/** { time, force, rates, speed, shaking } for each second that has samples, in the log's own units. */
export function bySecond(samples) {
  const [accel, gyro, [speed]] = [ACCEL, GYRO, ["speed"]].map((names) => names.map((name) => samples.column(name)));
  const seconds = [];
  for (let first = 0, end; first < samples.length; first = end) {
    end = Math.max(samples.search(samples.time(first) + 1), first + 1);
    const rows = Array.from({ length: end - first }, (_, place) => first + place);
    const [force, rates] = [accel, gyro].map((columns) => columns.map((column) => mean(rows.map(column))));
    const up = direction(force);
    const heaves = rows.map((row) => up[0] * accel[0](row) + up[1] * accel[1](row) + up[2] * accel[2](row));
    const shaking = Math.sqrt(mean(heaves.map((heave) => (heave / size(force) - 1) ** 2)));
    seconds.push({
      time: samples.time(first),
      force,
      rates,
      shaking,
      speed: mean(rows.map(speed).filter((value) => value >= 0)),
    });
  }
  return seconds;
}

/** The seconds in which the device kept its usual position, with `yaw`, `tiltRates`, `horizontal` and `tilt` added. */
export function driving(seconds) {
  const calm = seconds.filter(({ shaking }) => shaking < WALKING);
  const usual = calm.length > seconds.length / 10 ? calm : seconds; // a rough road can shake throughout
  const up = direction(middle(usual.map(({ force }) => force)));
  const level = new Set(usual.filter(({ force }) => dot(direction(force), up) > LEVEL));
  return seconds.flatMap((second, index) => {
    const [before, after] = [seconds[index - 1], seconds[index + 1]];
    if (![before, second, after].every((one) => level.has(one))) return [];
    const { force, rates } = second;
    return {
      ...second,
      yaw: dot(rates, up),
      tiltRates: less(rates, up, dot(rates, up)),
      horizontal: less(force, up, dot(force, up)),
      tilt: size(less(direction(force), direction(before.force))), // rad since the second before
      speedChange: (after.speed - before.speed) / (after.time - before.time),
    };
  });
}

/** As a `fit` to `speedChange`, for a speed that comes late and in steps: over some seconds, at the best lag. */
export function fitLateSpeed(seconds) {
  const fits = LAGS.map((lag) => {
    const spans = seconds.flatMap(({ time }, index) => {
      const [first, last] = [seconds[index + lag], seconds[index + lag + SMOOTH_SECONDS]];
      if (!(last?.time - time < 1.3 * (lag + SMOOTH_SECONDS))) return []; // some of it is no driving
      const forces = seconds.slice(index, index + SMOOTH_SECONDS).map(({ horizontal }) => horizontal);
      return { horizontal: byAxis(forces, mean), change: (last.speed - first.speed) / (last.time - first.time) };
    });
    return fit(spans, ({ change }) => change, 40);
  });
  return fits.reduce((best, other) => (other.correlation > best.correlation ? other : best));
}

/** Regresses horizontal acceleration on `signalOf(second)`. Gives the slope's size, and the correlation along it. */
export function fit(seconds, signalOf, least = 12) {
  const known = seconds.filter((second) => Number.isFinite(signalOf(second)));
  if (known.length < least) return { slope: NaN, correlation: 0 };
  const [signals, forces] = [known.map(signalOf), known.map((second) => second.horizontal)];
  const [meanSignal, meanForce] = [mean(signals), byAxis(forces, mean)];
  const signal = signals.map((value) => value - meanSignal);
  const product = byAxis(forces, (values) => dot(values, signal));
  const along = forces.map((force) => dot(less(force, meanForce), direction(product)));
  const power = dot(signal, signal);
  return { slope: size(product) / power, correlation: size(product) / Math.sqrt(power * dot(along, along)) };
}
