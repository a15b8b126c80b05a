// Where the car was, from the positions in its samples.
import { Table } from "./table.js";

const METRES_PER_DEGREE = 111195;
const MAX_FIX_STEP_SECONDS = 10;
const HELD_SECONDS = 2;
const FIX_ERROR_METRES = 30;
const FASTEST = 90; // m/s

const wrapped = (degrees) => degrees - 360 * Math.round(degrees / 360);

function metres([latitude, longitude], [toLatitude, toLongitude]) {
  const east = wrapped(toLongitude - longitude) * Math.cos(((latitude + toLatitude) * Math.PI) / 360);
  return METRES_PER_DEGREE * Math.hypot(toLatitude - latitude, east);
}

/** Times are on the samples' own clock. */
export class Route {
  #fixes = new Table(["time", "latitude", "longitude"]);

  constructor(samples) {
    const [latitudeAt, longitudeAt] = ["latitude", "longitude"].map((name) => samples.column(name));
    for (let index = 0, last = []; index < samples.length; index++) {
      const [latitude, longitude] = [latitudeAt(index), longitudeAt(index)];
      const isPlace = Math.abs(latitude) <= 90 && Math.abs(longitude) <= 180 && (latitude || longitude);
      if (!isPlace || (latitude === last[0] && longitude === last[1])) continue;
      last = [latitude, longitude];
      this.#fixes.push([samples.time(index), ...last]);
    }
  }

  /** [latitude, longitude], or NaNs where no fix is near. */
  at(time) {
    const [nearest] = this.#around(time).sort(([first], [second]) => Math.abs(first - time) - Math.abs(second - time));
    const isNear = nearest && Math.abs(nearest[0] - time) <= HELD_SECONDS;
    return this.#between(time) ?? (isNear ? nearest.slice(1) : [NaN, NaN]);
  }

  /** m/s over the second around `time`, or NaN. */
  speed(time) {
    const [before, after] = [this.#between(time - 0.5), this.#between(time + 0.5)];
    return before && after ? metres(before, after) : NaN;
  }

  #around(time) {
    const next = this.#fixes.search(time);
    const indices = [next - 1, next].filter((index) => index >= 0 && index < this.#fixes.length);
    return indices.map((index) => [...this.#fixes.row(index)]);
  }

  #between(time) {
    const pair = this.#around(time);
    if (pair.length < 2) return null;
    const [[start, ...from], [end, ...to]] = pair;
    const [seconds, apart] = [end - start, metres(from, to)];
    const reach = FIX_ERROR_METRES + (seconds <= MAX_FIX_STEP_SECONDS ? FASTEST * seconds : 0);
    if (apart > reach) return null;
    const share = (time - start) / seconds;
    return [from[0] + share * (to[0] - from[0]), wrapped(from[1] + share * wrapped(to[1] - from[1]))];
  }
}
