// Reads a plain CSV log. It converts nothing, so it refuses a log that is plainly in other units.

const NEEDED = ["time", "ax", "ay", "az", "gx", "gy", "gz"];
const MAX_BYTES = 200e6;
const MAX_BROKEN_SHARE = 0.02;
const RATE_HZ = [7, 2000];
const GRAVITY = [8, 12]; // m/s²
const MAX_TURN_RATE = 2; // rad/s, for all but a twentieth of a drive
const MAX_SPEED = 90; // m/s

const cellsOf = (line) => line.replace(/"[^"]*"/g, (quoted) => quoted.replace(/[",]/g, "")).split(",");
const within = (value, [low, high]) => value >= low && value <= high;
const quantile = (rows, share, measure) => Float64Array.from(rows, measure).sort()[Math.floor(share * rows.length)];

/** Rows of [seconds, ax, ay, az, gx, gy, gz, speed]. */
export async function readLog(file) {
  const refuse = (cause) => {
    throw new Error(`${file.name}: ${cause}. This page replays plain logs only; "imunet recognize" reads more.`);
  };
  if (file.size > MAX_BYTES) refuse(`it is over ${MAX_BYTES / 1e6} MB`);
  const [header = "", ...lines] = (await file.text()).match(/[^\r\n]+/g) ?? [];
  const names = cellsOf(header).map((name) => name.trim().toLowerCase());
  const missing = NEEDED.filter((name) => !names.includes(name));
  if (missing.length) refuse(`its first line has no comma-separated column called ${missing.join(", ")}`);

  const columns = [...NEEDED, "speed"].map((name) => names.indexOf(name));
  const rows = [];
  for (const line of lines) {
    const cells = cellsOf(line);
    const row = columns.map((column) => Number(cells[column]?.trim() || NaN));
    if (cells.length <= names.length && row.slice(0, NEEDED.length).every(Number.isFinite)) rows.push(row);
  }
  if (lines.length - rows.length > 1 + MAX_BROKEN_SHARE * lines.length) {
    refuse(`${lines.length - rows.length} of its ${lines.length} lines lack a number in ${NEEDED.join(", ")}`);
  }
  if (rows.length < 2) refuse("it has no samples");
  const fault = findFault(rows);
  return fault ? refuse(fault) : rows;
}

function findFault(rows) {
  const back = rows.findIndex((row, index) => index > 0 && row[0] < rows[index - 1][0]);
  if (back > 0) return `its time goes back after ${rows[back - 1][0]}`;
  const step = quantile(rows.slice(1), 0.5, (row, index) => row[0] - rows[index][0]);
  if (!within(1 / step, RATE_HZ)) return `its time steps by ${+step.toPrecision(3)}, not in seconds at 7 Hz or more`;
  const gravity = quantile(rows, 0.5, (row) => Math.hypot(row[1], row[2], row[3]));
  if (!within(gravity, GRAVITY)) return `its acceleration is about ${gravity.toFixed(1)}, not in m/s² with gravity`;
  const turnRate = quantile(rows, 0.95, (row) => Math.hypot(row[4], row[5], row[6]));
  if (turnRate > MAX_TURN_RATE) return `its gyroscope often reads ${turnRate.toFixed(1)}, too much for a car in rad/s`;
  const speed = quantile(rows, 0.95, (row) => row[7] || 0);
  if (speed > MAX_SPEED) return `its speed often reads ${speed.toFixed(0)}, too much for a car in m/s`;
}
