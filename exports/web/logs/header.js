// Finds a log's header: its line, its separator, and which column holds what, in which unit.
import { ACCEL, COLUMNS, GRAVITY, GYRO, NEEDED } from "../drive/samples.js";

const SEPARATORS = [",", ";", "\t", "|", " "];
const SEARCHED_CHARACTERS = 20_000;

// [name, size in SI units, spellings once all but letters and digits are gone]
export const UNITS = {
  time: [
    ["s", 1, /^(s|secs?|seconds?)$/],
    ["ms", 1e-3, /^ms$/],
    ["µs", 1e-6, /^[uμ]s$/],
    ["ns", 1e-9, /^ns$/],
  ],
  accel: [
    ["m/s²", 1, /^mp?ss?2?$/],
    ["g", GRAVITY, /^g$/],
  ],
  gyro: [
    ["rad/s", 1, /^radp?s$/],
    ["deg/s", Math.PI / 180, /^(degp?s|dps|s)$/], // "°/s" leaves "s"
  ],
  speed: [
    ["m/s", 1, /^mp?s$/],
    ["km/h", 1 / 3.6, /^(kmp?h|kph)$/],
    ["mph", 0.44704, /^mph$/],
    ["knots", 1852 / 3600, /^(kn|kts?|knots?)$/],
  ],
  place: [["degrees", 1, /^deg(rees)?$/]],
};
export const COLUMNS_OF = {
  time: ["time"],
  accel: ACCEL,
  gyro: GYRO,
  speed: ["speed"],
  place: ["latitude", "longitude"],
};

/** Such as { name: "speed", unit: "kmh" } for "Speed (km/h)" or "speed_kmh". */
function describe(title, index) {
  const [name, ...rest] =
    title
      .normalize("NFKD")
      .toLowerCase()
      .match(/[\p{L}\p{N}]+/gu) ?? [];
  return { title, index, name, unit: rest.join(""), isBracketed: /[([]/.test(title) };
}

/** The column for `name`, with its unit's `size` if the title gives one. "speed_accuracy" is no speed. */
function findColumn(titles, name) {
  const units = UNITS[Object.keys(COLUMNS_OF).find((quantity) => COLUMNS_OF[quantity].includes(name))];
  const named = titles
    .filter((column) => column.name === name)
    .map((column) => ({ ...column, size: units.find(([, , spellings]) => spellings.test(column.unit))?.[1] }));
  const found = named.find(({ unit }) => !unit) ?? named.find(({ size }) => size);
  const foreign = named.find(({ isBracketed }) => isBracketed);
  if (found || !foreign) return found;
  throw new Error(`its column “${foreign.title}” is not in ${units.map(([unit]) => unit).join(" or ")}`);
}

/** { start, line, separator, width, columns, mountIndex }. `columns` are in the order of COLUMNS, with holes. */
export function findHeader(text) {
  if (!text.trim()) throw new Error("it is empty");
  if (/^[\s[]*\{\s*"/.test(text)) throw new Error("it is JSON, not CSV");
  const top = text.slice(0, SEARCHED_CHARACTERS);
  let fewest = NEEDED;
  for (const { 0: line, index: start } of top.matchAll(/[^\r\n]+/g)) {
    for (const separator of SEPARATORS) {
      const titles = (Papa.parse(line, { delimiter: separator }).data[0] ?? []).map(describe);
      const missing = NEEDED.filter((name) => !titles.some((column) => column.name === name));
      if (missing.length < fewest.length) fewest = missing;
      if (missing.length) continue;
      const columns = COLUMNS.map((name) => findColumn(titles, name));
      fewest = NEEDED.filter((_, place) => !columns[place]);
      if (fewest.length) continue;
      const mountIndex = titles.findIndex(({ name, unit }) => name === "mount" && !unit);
      return {
        start,
        line: top.slice(0, start).split(/\r\n|\r|\n/).length,
        separator,
        width: titles.length,
        columns,
        mountIndex,
      };
    }
  }
  throw new Error(top.includes("\0") ? "it is not text" : `it has no column called ${fewest.join(", ")}`);
}
