// Brings a log's readings to SI units: those of its header, or else the ones that a car's motion bears out.
import { Route } from "../drive/route.js";
import { COLUMNS, GRAVITY, SPEED } from "../drive/samples.js";
import { COLUMNS_OF, UNITS } from "./header.js";
import { bySecond, driving, fit, fitLateSpeed, less, middle, quantile, size } from "./seconds.js";

const TURNING = 0.12; // rad/s
const SHARP = 0.6; // rad/s
const ENDLESS = 2; // rad/s
const SPINNING = 8; // rad/s
const FASTEST_UNCHECKED = 55; // m/s; above this, a speed that nothing bears out is more likely km/h
const CLEAR = 0.7; // a correlation that chance does not reach
const PITCH_GAIN = 1.1; // a car pitches as it speeds up or brakes, which adds gravity to the reading
const [RADIANS, DEGREES] = UNITS.gyro;
const [METRES_A_SECOND, KMH, MPH] = UNITS.speed;

const octavesApart = (first, second) => Math.abs(Math.log2(first / second));

function multiply(samples, names, factor) {
  for (const offset of names.map((name) => COLUMNS.indexOf(name))) {
    for (let index = 0; index < samples.length; index++) samples.values[index * samples.width + offset] *= factor;
  }
}

function accelUnit(samples) {
  const sizes = bySecond(samples).map(({ force }) => size(force));
  const level = quantile(sizes, 0.3); // below the middle, since hard driving only adds to it
  const isSteady = quantile(sizes, 0.85) < 1.4 * level; // without gravity, m/s² can also read about 1
  const unit = UNITS.accel.find(([, unitSize]) => octavesApart(level * unitSize, GRAVITY) < 0.53);
  if (unit && (unit[1] === 1 || isSteady)) return unit;
  const cause = level < GRAVITY / 2 ? "so it leaves gravity out" : "which is gravity in neither m/s² nor g";
  throw new Error(`its acceleration usually reads ${+level.toPrecision(2)}, ${cause}`);
}

/** The two units differ 57 times. Read as rad/s, a log in deg/s spins, tumbles, or corners with no force. */
function gyroUnit(samples) {
  const all = bySecond(samples);
  const seconds = driving(all);
  // Even a hand never turns fast for long, so this holds in a log with little driving.
  const rates = all.map((second) => size(second.rates));
  const isEndless = rates.length >= 8 && quantile(rates, 0.5) > ENDLESS;
  if (seconds.length < 3) return isEndless ? DEGREES : RADIANS;
  const yaws = seconds.map(({ yaw }) => Math.abs(yaw));
  if (quantile(yaws, 0.98) > 150) throw new Error("its gyroscope gives raw counts, not rad/s or deg/s");
  const bias = middle(seconds.map(({ tiltRates }) => tiltRates));
  const swing = quantile(
    seconds.map(({ tiltRates }) => size(less(tiltRates, bias))),
    0.7,
  );
  const spins = yaws.filter((yaw) => yaw > SPINNING).length >= Math.max(3, 0.005 * yaws.length);
  const tumbles =
    swing >
    Math.max(
      0.12,
      6 *
        quantile(
          seconds.map(({ tilt }) => tilt),
          0.7,
        ),
    );
  const turnSpeeds = seconds.flatMap(({ yaw, horizontal }) =>
    Math.abs(yaw) > SHARP ? size(horizontal) / Math.abs(yaw) : [],
  );
  const crawls = turnSpeeds.length >= Math.max(4, 0.15 * yaws.length) && quantile(turnSpeeds, 0.5) < 1;
  return isEndless || spins || tumbles || crawls ? DEGREES : RADIANS;
}

/** The size in m/s of the speed's unit, and whether that is precise; or null if the drive does not show it. */
function measureSpeedUnit(samples, seconds) {
  const route = new Route(samples);
  const ratios = seconds.flatMap(({ time, speed }) => {
    const overGround = route.speed(time + 0.5);
    return overGround > 2 && speed >= 0 ? overGround / speed : [];
  });
  if (ratios.length >= 5) return { measured: quantile(ratios, 0.5), isPrecise: true };
  const turns = fit(seconds, ({ speed, yaw }) => speed * yaw);
  const turning = seconds.filter(({ speed, yaw }) => speed >= 0 && Math.abs(yaw) > TURNING);
  if (turning.length >= 4 && turns.correlation > CLEAR)
    return { measured: turns.slope, isPrecise: turns.correlation > 0.88 };
  const pushes = fit(seconds, ({ speedChange }) => speedChange);
  if (pushes.correlation > 0.8) return { measured: pushes.slope / PITCH_GAIN, isPrecise: pushes.correlation > 0.95 };
  const late = fitLateSpeed(seconds);
  return late.correlation > 0.8 ? { measured: late.slope / PITCH_GAIN, isPrecise: false } : null;
}

/** Undefined if the speed fits no unit. */
function speedUnit(samples) {
  const all = bySecond(samples);
  const speeds = all.map(({ speed }) => speed).filter(Number.isFinite);
  const evidence = speeds.length && measureSpeedUnit(samples, driving(all));
  if (!evidence) return quantile(speeds, 0.9) > FASTEST_UNCHECKED ? undefined : METRES_A_SECOND;
  const { measured, isPrecise } = evidence;
  if (octavesApart(measured, 1) < (isPrecise ? 0.6 : 1.1)) return METRES_A_SECOND;
  // A phone's gravity filter can halve the force, which would pass for mph.
  return (isPrecise ? [KMH, MPH] : [KMH]).find(([, unitSize]) => octavesApart(measured, unitSize) < 0.33);
}

/** Changes `samples` in place. `columns` are the header's. */
export function convertUnits(samples, columns, notes) {
  for (const [place, column] of columns.entries()) {
    if (column?.size && column.name !== "time") multiply(samples, [COLUMNS[place]], column.size);
  }
  for (let index = 0; index < samples.length; index++) {
    if (samples.row(index)[SPEED] < 0) samples.row(index)[SPEED] = NaN; // loggers write -1 for no reading
  }
  const checks = [
    ["accel", "Acceleration", accelUnit],
    ["gyro", "The gyroscope", gyroUnit],
    ["speed", "Speed", speedUnit],
  ];
  for (const [quantity, title, findUnit] of checks) {
    const names = COLUMNS_OF[quantity];
    const isDeclared = names.some((name) => columns[COLUMNS.indexOf(name)]?.size);
    if (quantity === "gyro" && isDeclared) continue; // a device on a table can spin
    const [name, unitSize] = findUnit(samples) ?? [null, NaN];
    if (unitSize === 1) continue;
    multiply(samples, names, unitSize);
    notes.push(
      name
        ? `${title} was read as ${name}, going by the motion.`
        : `${title} was left out: it fits the motion in no unit.`,
    );
  }
}
