// A drive as the files that Python reads and writes: the plain log, and events.csv.
import { mountOf } from "../drive/mount.js";
import { Route } from "../drive/route.js";
import { COLUMNS, NEEDED, round } from "../drive/samples.js";

const ROWS_AT_ONCE = 10_000;
const MAX_SPEED_SD = 5; // m/s; a vaguer estimate is left blank
const EVENT_COLUMNS = [
  ...["start", "end", "label", "severity", "confidence", "peak_g", "heading_change_deg"],
  ...["clock", "latitude", "longitude", "speed"],
];
const DECIMALS = {
  start: 6,
  end: 6,
  confidence: 4,
  peak_g: 3,
  heading_change_deg: 1,
  latitude: 7,
  longitude: 7,
  speed: 3,
};

const csvFile = (parts) => new Blob(parts, { type: "text/csv" });
const csvLines = (rows) => `${Papa.unparse(rows, { newline: "\n", escapeFormulae: true })}\n`;
const orBlank = (value) => (Number.isNaN(value) ? null : value);

/** A declared mount goes into a column of its own, so that Python finds the same events without being told. */
export function logFile({ about, samples }) {
  const names = about.gps ? COLUMNS : NEEDED;
  const mount = mountOf(about.forward, samples);
  const [title, cell] = mount === "auto" ? [[], []] : [["mount"], [mount]];
  const parts = [csvLines([[...names, ...title]])];
  for (let first = 0; first < samples.length; first += ROWS_AT_ONCE) {
    const length = Math.min(ROWS_AT_ONCE, samples.length - first);
    const line = (_, place) => [...Array.from(samples.row(first + place).subarray(0, names.length), orBlank), ...cell];
    parts.push(csvLines(Array.from({ length }, line)));
  }
  return csvFile(parts);
}

export function eventsFile({ samples, findings, origin, hasCalendar }) {
  const route = new Route(samples);
  const valueAt = (table, name, time) => table.column(name)(Math.min(table.search(time), table.length - 1));

  function line(event) {
    const stamp = origin + event.start;
    const [latitude, longitude] = route.at(stamp);
    const [estimate, spread] = ["speed", "speed_sd"].map((name) => valueAt(findings.motion, name, event.start));
    const speeds = [
      findings.speedFault ? NaN : valueAt(samples, "speed", stamp),
      route.speed(stamp),
      spread > MAX_SPEED_SD ? NaN : Math.abs(estimate),
    ];
    const clock = hasCalendar ? new Date(Math.round(stamp * 1000)).toISOString().replace("Z", "+00:00") : "";
    const cells = { ...event, clock, latitude, longitude, speed: speeds.find(Number.isFinite) };
    return EVENT_COLUMNS.map((name) => (name in DECIMALS ? orBlank(round(cells[name], DECIMALS[name])) : cells[name]));
  }
  const events = [...findings.events].sort((first, second) => first.start - second.start);
  return csvFile([csvLines([EVENT_COLUMNS, ...events.map(line)])]);
}
