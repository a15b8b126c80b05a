// The last half minute: states, events, the car's motion and the raw accelerometer, on one time axis.

const WINDOW_SECONDS = 30;
const BREAK_SECONDS = 0.5;
const G = 9.80665;
const [BLUE, ORANGE, GREEN, PURPLE, GREY] = ["#5b93e0", "#f59e1b", "#3fae87", "#b07be6", "#858d98"];
const STATE_COLOURS = { stationary: BLUE, straight: "#94d1b8", lane_change: PURPLE, turning: ORANGE, unknown: GREY };
const LANE = 20; // px
const TITLE = 18;

export const spoken = (label) => label.replaceAll("_", " ");

export function clockText(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  const padded = (number) => String(number).padStart(2, "0");
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(rest)}`;
}

export class Plot {
  constructor(canvas, meta) {
    Object.assign(this, { canvas, meta, pen: canvas.getContext("2d") });
    this.clear();
    new ResizeObserver(() => this.#redraw()).observe(canvas);
  }

  clear() {
    Object.assign(this, { now: 0, origin: undefined, rows: [], steps: [], events: [], open: [] });
    this.#redraw();
  }

  /** Takes the rows that were pushed, what the stream made of them, and the events in progress. */
  add(rows, { steps, events }, open) {
    this.origin ??= rows[0]?.[0];
    if (rows.length) this.now = rows.at(-1)[0] - this.origin;
    const start = this.now - WINDOW_SECONDS - 1;
    this.rows = this.rows.concat(rows).filter((row) => row[0] - this.origin > start);
    this.steps = this.steps.concat(steps).filter((step) => step.stateTime > start);
    this.events = this.events.concat(events).filter((event) => event.end > start);
    this.open = open;
    this.#redraw();
  }

  #redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.#draw();
    });
  }

  #x(seconds) {
    return this.canvas.clientWidth * (1 + (seconds - Math.max(this.now, WINDOW_SECONDS)) / WINDOW_SECONDS);
  }

  #draw() {
    const { canvas, pen } = this;
    const style = getComputedStyle(canvas);
    const [faint, rule] = ["--faint", "--rule"].map((name) => style.getPropertyValue(name));
    this.theme = { faint, rule };
    [canvas.width, canvas.height] = [canvas.clientWidth * devicePixelRatio, canvas.clientHeight * devicePixelRatio];
    pen.scale(devicePixelRatio, devicePixelRatio);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });

    const top = this.#drawLanes();
    const height = (canvas.clientHeight - top - TITLE) / 3;
    const wasKnown = (index) => this.steps[index - this.meta.event_delay]?.outputs.mount_known[0] > 0.5;
    const motion = (axis, scale, needsForward) =>
      this.steps
        .filter(({ outputs }, index) => outputs.event_valid?.[0] > 0.5 && (!needsForward || wasKnown(index)))
        .map(({ eventTime, outputs }) => [eventTime, outputs.motion[axis] * scale]);
    const sensed = (axis) => this.rows.map((row) => [row[0] - this.origin, row[1 + axis] / G]);
    this.#drawPanel(top, height, "g", 0.2, [
      ["forward", BLUE, motion(0, 1 / G, true)],
      ["left", ORANGE, motion(1, 1 / G, true)],
    ]);
    this.#drawPanel(top + height, height, "°/s", 10, [["yaw rate", PURPLE, motion(2, 180 / Math.PI, false)]]);
    this.#drawPanel(top + 2 * height, height, "g", 0.5, [
      ["sensor x", BLUE, sensed(0)],
      ["y", ORANGE, sensed(1)],
      ["z", GREEN, sensed(2)],
    ]);
    pen.fillStyle = faint;
    for (let time = Math.floor(Math.max(this.now, WINDOW_SECONDS) / 10) * 10; this.#x(time) >= 0; time -= 10) {
      pen.fillRect(this.#x(time), canvas.clientHeight - TITLE + 3, 1, 12);
      pen.fillText(clockText(time), this.#x(time) + 4, canvas.clientHeight - TITLE / 2 + 1);
    }
  }

  /** A lane of states, then one for each event track. Returns their height. */
  #drawLanes() {
    const { pen, meta, theme } = this;
    const tracks = Object.values(meta.tracks);
    pen.fillStyle = theme.rule;
    for (let lane = 0; lane <= tracks.length; lane++) pen.fillRect(0, lane * LANE, this.canvas.clientWidth, LANE - 3);

    const states = [];
    for (const { state, stateTime } of this.steps) {
      const [start, end] = [stateTime - meta.step_seconds / 2, stateTime + meta.step_seconds / 2];
      if (states.at(-1)?.label === state) states.at(-1).end = end;
      else states.push({ label: state, start, end });
    }
    for (const state of states) this.#drawSpan(0, state, STATE_COLOURS[state.label] ?? GREEN);
    for (const event of [...this.events, ...this.open]) {
      const track = tracks.findIndex((classes) => classes.includes(event.label.replace("u_turn", "left_turn")));
      pen.globalAlpha = this.open.includes(event) ? 0.55 : 1;
      this.#drawSpan(1 + track, event, event.severity === "aggressive" ? "#f58890" : "#a9c4ea");
    }
    pen.globalAlpha = 1;
    return (1 + tracks.length) * LANE;
  }

  #drawSpan(lane, { start, end, label }, colour) {
    const { pen } = this;
    const [left, right] = [Math.max(this.#x(start), 0), this.#x(end)];
    pen.fillStyle = colour;
    pen.fillRect(left, lane * LANE, right - left, LANE - 3);
    pen.fillStyle = "#10161c";
    const fits = pen.measureText(spoken(label)).width + 6 < right - left;
    if (fits) pen.fillText(spoken(label), left + 3, lane * LANE + 9);
  }

  /** `lines` are [name, colour, [[seconds, value], ...]]. The range grows by whole notches. */
  #drawPanel(top, height, unit, notch, lines) {
    const { pen, theme } = this;
    const width = this.canvas.clientWidth;
    const largest = lines.flatMap((line) => line[2]).reduce((most, [, v]) => Math.max(most, Math.abs(v) || 0), notch);
    const range = Math.ceil(largest / notch) * notch;
    const half = (height - TITLE) / 2;
    const zero = top + TITLE + half;
    const scale = `±${+range.toFixed(1)} ${unit}`;
    pen.fillStyle = theme.rule;
    pen.fillRect(0, zero, width, 1);
    pen.fillStyle = theme.faint;
    pen.fillText(scale, width - pen.measureText(scale).width, top + TITLE / 2);

    let legend = 0;
    for (const [name, colour, points] of lines) {
      pen.fillStyle = pen.strokeStyle = colour;
      pen.fillRect(legend, top + TITLE / 2 - 2, 8, 3);
      pen.fillStyle = theme.faint;
      pen.fillText(name, legend + 11, top + TITLE / 2);
      legend += pen.measureText(name).width + 22;
      pen.lineWidth = 1.3;
      pen.beginPath();
      points.forEach(([time, value], index) => {
        const joined = index > 0 && time - points[index - 1][0] <= BREAK_SECONDS;
        pen[joined ? "lineTo" : "moveTo"](this.#x(time), zero - (value / range) * half);
      });
      pen.stroke();
    }
  }
}
