// The span of time that is shown, which the chart, the track and the event list all follow.

const INK = "#1d2733";
const FAINT = "#66727f";
const HARSH = "#d92d3a";
const FONT = `11px ${getComputedStyle(document.body).fontFamily}`;
const LEAST_SECONDS = 1;

class View {
  pointed = null; // the time under the mouse
  marked = null; // the time that was clicked or tapped
  selected = null; // an event
  #listeners = [];
  #frame = 0;

  constructor(seconds) {
    this.seconds = Math.max(seconds, LEAST_SECONDS);
    this.showAll();
  }

  get span() {
    return this.end - this.start;
  }

  get cursor() {
    return this.pointed ?? this.marked;
  }

  showAll() {
    this.centre(0, this.seconds);
  }

  centre(time, span = this.span, share = 0.5) {
    span = Math.min(Math.max(span, LEAST_SECONDS), this.seconds);
    this.start = Math.min(Math.max(time - share * span, 0), this.seconds - span);
    this.end = this.start + span;
    this.changed();
  }

  zoom(factor, time = this.start + this.span / 2) {
    this.centre(time, this.span * factor, (time - this.start) / this.span);
  }

  pan(seconds) {
    this.centre(this.start + seconds, this.span, 0);
  }

  select(event, time = (event.start + event.end) / 2) {
    this.mark(time, event);
    this.centre((event.start + event.end) / 2, Math.max(30, 3 * (event.end - event.start)));
  }

  mark(time, event = null) {
    [this.marked, this.selected] = [time, event];
    this.changed();
  }

  point(time) {
    this.pointed = time;
    this.changed();
  }

  onChange(listener) {
    this.#listeners.push(listener);
  }

  changed() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      for (const listener of this.#listeners) listener();
    });
  }
}

/** Keep `canvas` drawn. `draw` runs when the span or the size changes, and `drawCursor` over a copy of its work. */
function keepDrawn(canvas, view, draw, drawCursor = () => {}) {
  const still = document.createElement("canvas");
  let drawn = [];
  view.onChange(() => {
    const { clientWidth: width, clientHeight: height } = canvas;
    if (!width || !height) return;
    const blank = (target) => {
      [target.width, target.height] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
      const pen = target.getContext("2d");
      pen.scale(target.width / width, target.height / height);
      return Object.assign(pen, { font: FONT, textBaseline: "middle", lineJoin: "bevel" });
    };
    const wanted = [view.start, view.end, view.selected, width, height, devicePixelRatio];
    if (wanted.some((value, index) => value !== drawn[index])) draw(blank(still), width, height);
    drawn = wanted;
    const pen = blank(canvas);
    pen.drawImage(still, 0, 0, width, height);
    if (view.cursor !== null) drawCursor(pen, width, height);
  });
  new ResizeObserver(() => view.changed()).observe(canvas);
}

/** On a phone, the chart is far above the track and the list. */
function revealChart() {
  const { top, bottom, height } = document.getElementById("chart").getBoundingClientRect();
  const seen = Math.min(bottom, innerHeight) - Math.max(top, 0);
  if (top < 0 || seen < 0.6 * Math.min(height, innerHeight)) document.getElementById("signals").scrollIntoView();
}

function box(pen, colour, x, y, width, height) {
  pen.fillStyle = colour;
  pen.fillRect(x, y, width, height);
}

function write(pen, colour, text, x, y, align = "left") {
  Object.assign(pen, { fillStyle: colour, textAlign: align });
  pen.fillText(text, x, y);
}
