// Which stretch of the drive the plot shows. It follows the latest sample until it is dragged, scrolled or slid away.
import { page } from "./dom.js";
import { GUTTER, Plot } from "./plot.js";

const RUNNING_SECONDS = "30";

export class Timeline {
  #plot = new Plot(page.plot);
  #drive = null;
  #now = 0;
  #openEvents = [];
  #start = Infinity; // at the latest, wherever that is
  #frame = null;

  constructor() {
    const { plot, scroll, zoom } = page;
    const byPixels = (pixels) =>
      this.#moveTo(this.#shownStart + (pixels * this.#seconds) / (plot.clientWidth - GUTTER));
    let dragged = null;
    plot.onpointerdown = (event) => {
      plot.setPointerCapture(event.pointerId);
      dragged = event.clientX;
    };
    plot.onpointermove = ({ clientX }) => {
      if (dragged === null) return;
      byPixels(dragged - clientX);
      dragged = clientX;
    };
    plot.onlostpointercapture = () => (dragged = null);
    plot.onwheel = (event) => {
      if (Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
      event.preventDefault();
      byPixels(event.deltaX);
    };
    scroll.oninput = () => this.#moveTo((scroll.valueAsNumber / scroll.max) * this.#latestStart);
    zoom.onchange = () => this.#redraw();
    new ResizeObserver(() => this.#redraw()).observe(plot);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.#redraw();
  }

  get #seconds() {
    return Number(page.zoom.value) || Math.max(this.#now, 1);
  }

  get #latestStart() {
    return Math.max(this.#now - this.#seconds, 0);
  }

  get #shownStart() {
    return Math.min(this.#start, this.#latestStart);
  }

  /** Shows a running drive's last half minute, or the whole of one that has ended. */
  reset(isRunning) {
    page.zoom.value = isRunning ? RUNNING_SECONDS : "0";
    this.#start = Infinity;
  }

  show(drive, now, openEvents = []) {
    [this.#drive, this.#now, this.#openEvents] = [drive, now, openEvents];
    this.#redraw();
  }

  /** Brings a span to the middle, close enough to read. */
  reveal({ start, end }) {
    const fitting = [...page.zoom.options].find(({ value }) => Number(value) >= end - start);
    page.zoom.value = fitting?.value ?? "0";
    this.#moveTo((start + end - this.#seconds) / 2);
    page.plot.scrollIntoView({ block: "nearest" });
  }

  #moveTo(start) {
    this.#start = start >= this.#latestStart ? Infinity : Math.max(start, 0);
    this.#redraw();
  }

  #redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (!this.#drive || !page.plot.clientWidth) return;
      const [start, seconds] = [this.#shownStart, this.#seconds];
      page.scroll.disabled = !this.#latestStart;
      page.scroll.value = page.scroll.max * (this.#latestStart ? start / this.#latestStart : 1);
      page.plot.ariaLabel = `States, events and motion from ${Math.round(start)} s to ${Math.round(start + seconds)} s`;
      this.#plot.draw(this.#drive, { start, seconds, now: this.#now, openEvents: this.#openEvents });
    });
  }
}
