// Signals under state bands and event lanes, and below them an overview of the whole log.

const LEFT = 74;
const LANE = 21;
const TITLE = 21;
const LEGEND = 14; // a row of its own, where the chart is narrow
const AXIS = 22;
const LINE_COLOURS = { x: "#c8442f", y: "#23803f", z: "#2559c4", forward: "#b8336a", left: "#1b4f9c", speed: INK };
const TIME_STEPS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

/** Rows of spans: the states, then a lane for each track. A user's own classes get as many as they need. */
function lanesOf(trip) {
  const lanes = [{ name: "state", spans: trip.states }, ...trip.tracks.map(([name]) => ({ name, spans: [] }))];
  const others = [];
  for (const event of trip.events.toSorted((a, b) => a.start - b.start)) {
    const track = trip.tracks.findIndex(([, labels]) => labels.includes(event.label));
    let lane = track >= 0 ? lanes[track + 1] : others.find(({ spans }) => spans.at(-1).end <= event.start);
    if (!lane) others.push((lane = { name: "events", spans: [] }));
    lane.spans.push(event);
  }
  return [...lanes, ...others].filter(({ spans }) => spans.length);
}

class Chart {
  constructor(canvas, trip, view) {
    Object.assign(this, { canvas, trip, view, lanes: lanesOf(trip) });
    this.top = this.lanes.length * LANE;
    keepDrawn(canvas, view, this.draw.bind(this), this.drawCursor.bind(this));
    followGestures(this);
  }

  get plotWidth() {
    return this.canvas.clientWidth - LEFT;
  }

  x(time) {
    return LEFT + ((time - this.view.start) / this.view.span) * (this.width - LEFT);
  }

  timeAt(x) {
    return this.view.start + (Math.max(0, x - LEFT) / this.plotWidth) * this.view.span;
  }

  /** The spans in view, each with its left edge and width on the canvas. */
  placed(spans) {
    const { start, end } = this.view;
    return spans
      .filter((span) => span.end > start && span.start < end)
      .map((span) => {
        const left = this.x(Math.max(span.start, start));
        return [span, left, this.x(Math.min(span.end, end)) - left];
      });
  }

  draw(pen, width, height) {
    this.width = width;
    this.isNarrow = width < 780;
    this.title = TITLE + (this.isNarrow ? LEGEND : 0);
    this.pitch = (height - this.top - AXIS) / this.trip.panels.length;
    this.lanes.forEach((lane, row) => this.drawLane(pen, lane, row * LANE));
    const states = this.placed(this.trip.states);
    const ranges = this.trip.panels.map((panel, row) => {
      const [top, tall] = [this.top + row * this.pitch + this.title, this.pitch - this.title];
      if (!states.length) box(pen, "#f6f8fa", LEFT, top, width - LEFT, tall);
      for (const [state, left, wide] of states) box(pen, `${state.colour}33`, left, top, wide, tall);
      const band = panel.ends ? `: range of each ${panel.runSeconds.toPrecision(2)} s, as a band` : "";
      const [left, above] = this.isNarrow ? [0, LEGEND] : [LEFT, 0];
      write(pen, INK, `${panel.title}, ${panel.unit}${band}`, left, top - 9 - above);
      return [panel.title, this.drawLines(pen, panel, top, tall)];
    });
    this.drawTimes(pen, height - AXIS);
    this.legendsAt(pen, null);
    for (const [, left, wide] of this.placed(this.view.selected ? [this.view.selected] : [])) {
      for (const edge of [left, left + wide]) this.ruleAt(pen, `${INK}88`, edge);
    }
    const { start, end } = this.view;
    Object.assign(this.canvas.dataset, { start, end, ranges: JSON.stringify(Object.fromEntries(ranges)) });
  }

  drawLane(pen, { name, spans }, top) {
    write(pen, FAINT, name, LEFT - 7, top + 9, "right");
    box(pen, "#f1f3f6", LEFT, top, this.width - LEFT, LANE - 3);
    // Aggressive events go on top, and stay visible at any zoom.
    for (const [span, left, wide] of this.placed(spans).sort(([a], [b]) => !!a.harsh - !!b.harsh)) {
      const colour = span.colour ?? (span.harsh ? HARSH : "#b4c0cf");
      box(pen, colour, left, top, span.harsh ? Math.max(wide, 2) : wide, LANE - 3);
      const text = spaced(span.label);
      if (wide > 20 && pen.measureText(text).width + 4 < wide) {
        write(pen, span.harsh ? "#fff" : INK, text, left + wide / 2, top + 9.5, "center");
      }
    }
  }

  /** Draw a panel's lines, scaled to what is in view. Returns their lowest and highest value. */
  drawLines(pen, panel, top, tall) {
    const pixels = this.width - LEFT;
    const lines = panel.lines.map((line) =>
      panel.ends ? visibleRuns(panel, line, this.view, pixels) : visiblePoints(panel.time, line.values, this.view, pixels),
    );
    const values = lines.flat().flatMap((point) => point.slice(point.length / 2)).filter(Number.isFinite);
    const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
    const span = 1.12 * Math.max(high - low, panel.leastSpan);
    const bottom = (low + high - span) / 2;
    const y = (value) => top + tall * (1 - (value - bottom) / span);

    const step = roundStep(span / Math.max(5, tall / 22)); // two ticks at least
    for (let tick = Math.ceil(bottom / step); tick * step < bottom + span; tick++) {
      box(pen, tick ? `${INK}12` : `${INK}38`, LEFT, Math.round(y(tick * step)), pixels, 1);
      const decimals = Math.max(0, -Math.floor(Math.log10(step)));
      write(pen, FAINT, figure(tick * step, decimals), LEFT - 7, y(tick * step), "right");
    }

    pen.save();
    pen.clip(new Path2D(`M${LEFT} ${top}h${pixels}v${tall}h${-pixels}z`));
    lines.forEach((points, index) => {
      const [dense, colour, x] = [points.length > pixels, LINE_COLOURS[panel.lines[index].name], this.x.bind(this)];
      Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineCap: "square", lineWidth: dense ? 1 : 1.4 });
      pen.globalAlpha = lines.length === 1 ? 1 : panel.ends ? 0.55 : dense ? 0.75 : 1;
      if (panel.ends) fillBand(pen, points, panel.runSeconds, x, y);
      else strokeLine(pen, points, x, y);
    });
    pen.restore();
    return [low, high];
  }

  drawTimes(pen, top) {
    const wanted = (this.view.span * 75) / (this.width - LEFT);
    const step = TIME_STEPS.find((size) => size >= wanted) ?? 86400 * Math.ceil(wanted / 86400);
    const zero = this.trip.clockZero ?? 0; // ticks fall on round times of the clock
    for (let tick = Math.ceil((zero + this.view.start) / step); tick * step - zero <= this.view.end; tick++) {
      const [time, x] = [tick * step - zero, this.x(tick * step - zero)];
      const isMidnight = zero && (tick * step) % 86400 === 0;
      const text = isMidnight ? this.trip.day(time) : this.trip.clock(time, step < 1 ? 1 : 0);
      box(pen, FAINT, x - 0.5, top, 1, 4);
      write(pen, FAINT, text, x, top + 13, x > this.width - 28 ? "right" : "center");
    }
  }

  /** Name each panel's lines or, given a `time`, write their values beside the names. Returns those values. */
  legendsAt(pen, time) {
    return this.trip.panels.map((panel, row) => {
      const y = this.top + row * this.pitch + this.title - 9;
      const room = panel.ends ? 90 : 42; // for each value
      const texts = panel.lines.map((line) => (time === null ? "" : valueAt(panel, line, time)));
      let right = this.width;
      panel.lines.toReversed().forEach(({ name }, index) => {
        const left = right - room - pen.measureText(name).width;
        if (time === null) {
          box(pen, LINE_COLOURS[name], left - 13, y - 1, 10, 2);
          write(pen, INK, name, left, y);
        } else write(pen, LINE_COLOURS[name], texts.at(-1 - index), right - room + 5, y);
        right = left - 18;
      });
      return [panel.title, texts];
    });
  }

  /** An upright line through every panel, and clear of their titles. */
  ruleAt(pen, colour, x) {
    this.trip.panels.forEach((_, row) => {
      box(pen, colour, x - 0.5, this.top + row * this.pitch + this.title, 1, this.pitch - this.title);
    });
  }

  drawCursor(pen) {
    if (this.view.cursor < this.view.start || this.view.cursor > this.view.end) return;
    box(pen, INK, this.x(this.view.cursor) - 0.5, 0, 1, this.top);
    this.ruleAt(pen, INK, this.x(this.view.cursor));
    const values = JSON.stringify(Object.fromEntries(this.legendsAt(pen, this.view.cursor)));
    Object.assign(this.canvas.dataset, { cursor: this.view.cursor, values });
  }

  eventAt({ offsetX, offsetY, pointerType }) {
    const reach = pointerType === "touch" ? 12 : 2;
    const spans = this.lanes[Math.floor(offsetY / LANE)]?.spans;
    if (!spans || spans === this.trip.states) return undefined;
    const near = this.placed(spans).filter(([, left, wide]) => offsetX >= left - reach && offsetX <= left + wide + reach);
    return (near.find(([event]) => event.harsh) ?? near[0])?.[0];
  }
}

function showOverview(canvas, trip, view) {
  keepDrawn(canvas, view, (pen, width, height) => {
    const scale = (width - LEFT) / view.seconds;
    const band = (colour, { start, end }, top, tall, least = 0) =>
      box(pen, colour, LEFT + start * scale, top, Math.max((end - start) * scale, least), tall);
    write(pen, FAINT, "whole log", LEFT - 7, height / 2, "right");
    band("#e4e8ed", { start: 0, end: view.seconds }, 7, height - 10);
    for (const state of trip.states) band(state.colour, state, 7, height - 10);
    for (const event of trip.events) if (event.harsh) band(HARSH, event, 2, 4, 2);
    band("#ffffff99", { start: 0, end: view.start }, 7, height);
    band("#ffffff99", { start: view.end, end: view.seconds }, 7, height);
    Object.assign(pen, { strokeStyle: INK, lineWidth: 1.5 });
    pen.strokeRect(LEFT + view.start * scale, 1, Math.max(view.span * scale - 1, 2), height - 2);
  });
  canvas.onpointerdown = canvas.onpointermove = (pointer) => {
    if (!pointer.buttons) return;
    canvas.setPointerCapture(pointer.pointerId);
    const time = ((pointer.offsetX - LEFT) / (canvas.clientWidth - LEFT)) * view.seconds;
    view.centre(time, view.span < view.seconds ? view.span : view.seconds / 10);
  };
}
