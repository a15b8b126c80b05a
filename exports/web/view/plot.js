// Draws a stretch of a drive: named lanes of states and events, then the car's motion and the raw accelerometer.
import { ACCEL, GAP_SECONDS, GRAVITY } from "../drive/samples.js";
import { BLUE, colourOf, GREEN, INK, ORANGE, PURPLE } from "./colours.js";
import { capital, clockText, noticeWords, spoken } from "./words.js";

export const GUTTER = 62; // px, for the names
const LANE = 24;
const TITLE = 18;
const LEAST_PANEL = 52;
const LEAST_TICK = 56;
const TICK_SECONDS = [5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400, 172800];
const LANE_NAMES = { lateral: "Steering", longitudinal: "Pedals" };

/** The panels, the first of which are kept where there is little room. A line is [name, colour, column]. */
function panelsOf({ samples, findings, origin }) {
  const motion = { table: findings?.motion, zero: 0 };
  const sensed = ACCEL.map((column, axis) => [
    `${axis ? "" : "sensor "}${"xyz"[axis]}`,
    [BLUE, ORANGE, GREEN][axis],
    column,
  ]);
  return [
    {
      ...motion,
      unit: "g",
      scale: 1 / GRAVITY,
      notch: 0.2,
      lines: [
        ["forward", BLUE, "forward"],
        ["left", ORANGE, "left"],
      ],
    },
    { ...motion, unit: "°/s", scale: 180 / Math.PI, notch: 10, lines: [["yaw rate", PURPLE, "yaw_rate"]] },
    { table: samples, zero: origin, unit: "g", scale: 1 / GRAVITY, notch: 0.5, lines: sensed },
  ].filter(({ table }) => table);
}

export class Plot {
  constructor(canvas) {
    Object.assign(this, { canvas, pen: canvas.getContext("2d") });
  }

  /** Draws `seconds` from `start`, with no sample later than `now`. */
  draw(drive, { start, seconds, now, openEvents }) {
    const { canvas, pen } = this;
    const style = getComputedStyle(canvas);
    const [ink, faint, rule, harsh] = ["--ink", "--faint", "--rule", "--harsh"].map((name) =>
      style.getPropertyValue(name),
    );
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    Object.assign(this, { start, seconds, now, width, theme: { ink, faint, rule, harsh } });
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, {
      font: "12px system-ui, sans-serif",
      textBaseline: "middle",
      lineJoin: "round",
      lineWidth: 1.3,
    });

    const top = this.#drawLanes(drive.findings, openEvents);
    const room = height - top - TITLE;
    const panels = panelsOf(drive).slice(0, Math.max(Math.floor(room / LEAST_PANEL), 0));
    panels.forEach((panel, index) =>
      this.#drawPanel(panel, top + (index * room) / panels.length, room / panels.length),
    );
    this.#drawAxis(height - TITLE);
  }

  #x(time) {
    return GUTTER + ((this.width - GUTTER) * (time - this.start)) / this.seconds;
  }

  #write(text, x, y, colour) {
    this.pen.fillStyle = colour;
    this.pen.fillText(text, x, y);
  }

  /** A lane of states, then one for each event track. Returns their height. */
  #drawLanes(findings, openEvents) {
    const { pen, theme } = this;
    const { tracks = {}, states = [], events = [] } = findings ?? {};
    const names = ["State", ...Object.keys(tracks).map((track) => LANE_NAMES[track] ?? capital(spoken(track)))];
    names.forEach((name, lane) => {
      pen.fillStyle = theme.rule;
      pen.fillRect(GUTTER, lane * LANE, this.width, LANE - 3);
      pen.fillStyle = theme.ink;
      pen.fillText(name, 0, lane * LANE + LANE / 2 - 1, GUTTER - 6);
    });
    for (const state of states) this.#drawSpan(0, state);
    for (const event of [...events, ...openEvents]) {
      const track = Object.values(tracks).findIndex((classes) =>
        classes.includes(event.label.replace("u_turn", "left_turn")),
      );
      pen.globalAlpha = openEvents.includes(event) ? 0.7 : 1;
      this.#drawSpan(1 + track, event);
    }
    pen.globalAlpha = 1;
    return names.length * LANE;
  }

  #drawSpan(lane, { start, end, label, reason, severity }) {
    const { pen } = this;
    const [left, right] = [Math.max(this.#x(start), GUTTER), Math.min(this.#x(end), this.width)];
    if (right <= left) return;
    const [top, width, isAggressive] = [lane * LANE, Math.max(right - left, lane ? 1.5 : 0), severity === "aggressive"];
    pen.fillStyle = colourOf(label);
    pen.fillRect(left, top, width, LANE - 3);
    pen.fillStyle = this.theme.harsh;
    if (isAggressive) pen.fillRect(left, top + LANE - 6, Math.max(width, 3), 5);
    const name = reason ? noticeWords(reason)[0].toLowerCase() : spoken(label);
    const texts = isAggressive ? [`▲ ${name}`, "▲"] : [name];
    const fitting = texts.find((text) => pen.measureText(text).width + 5 < width);
    if (fitting) this.#write(fitting, left + 3, top + LANE / 2 - 2, INK);
  }

  /** One { x, low, high, isJoined } for each pixel that has values, so that an hour draws as fast as a minute. */
  #trace({ table, zero, scale }, column) {
    const read = table.column(column);
    const end = table.search(zero + Math.min(this.start + this.seconds, this.now));
    const points = [];
    for (let row = table.search(zero + this.start), latest = -Infinity; row < end; row++) {
      const [time, value, last] = [table.time(row) - zero, read(row) * scale, points.at(-1)];
      if (Number.isNaN(value)) continue;
      const x = this.#x(time);
      if (last && x - last.x < 1) [last.low, last.high] = [Math.min(last.low, value), Math.max(last.high, value)];
      else points.push({ x, low: value, high: value, isJoined: time - latest <= GAP_SECONDS });
      latest = time;
    }
    return points;
  }

  /** The range grows by whole notches. */
  #drawPanel(panel, top, height) {
    const { pen, theme } = this;
    const { unit, notch, lines } = panel;
    const traces = lines.map(([, , column]) => this.#trace(panel, column));
    const largest = traces.flat().reduce((most, { low, high }) => Math.max(most, -low, high), notch);
    const range = Math.ceil(largest / notch) * notch;
    const half = (height - TITLE) / 2;
    const y = (value) => top + TITLE + half * (1 - value / range);
    pen.fillStyle = theme.rule;
    pen.fillRect(GUTTER, y(0), this.width, 1);
    this.#write(`±${+range.toFixed(1)} ${unit}`, 0, y(0), theme.faint);

    let legend = GUTTER;
    lines.forEach(([name, colour], line) => {
      pen.fillStyle = pen.strokeStyle = colour;
      pen.fillRect(legend, top + TITLE / 2 - 1, 8, 3);
      this.#write(name, legend + 11, top + TITLE / 2, theme.faint);
      legend += pen.measureText(name).width + 22;
      pen.beginPath();
      for (const { x, low, high, isJoined } of traces[line]) {
        pen[isJoined ? "lineTo" : "moveTo"](x, y(low));
        if (high > low) pen.lineTo(x, y(high));
      }
      pen.stroke();
    });
  }

  #drawAxis(top) {
    const { pen, theme } = this;
    const step = TICK_SECONDS.find((seconds) => this.#x(seconds) - this.#x(0) >= LEAST_TICK) ?? TICK_SECONDS.at(-1);
    for (let time = Math.ceil(this.start / step) * step; time < this.start + this.seconds; time += step) {
      const [x, text] = [this.#x(time), clockText(time)];
      if (x + 4 + pen.measureText(text).width > this.width) break;
      this.#write(text, x + 4, top + TITLE / 2 + 1, theme.faint);
      pen.fillRect(x, top + 3, 1, 12);
    }
  }
}
