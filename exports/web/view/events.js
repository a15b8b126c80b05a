// The list of a drive's events and notices, the latest first.
import { noticesOf } from "../drive/notices.js";
import { colourOf } from "./colours.js";
import { element, page } from "./dom.js";
import { capital, clockText, durationText, noticeWords, spoken } from "./words.js";

const cell = (text, className = "") => element("span", { className }, text);

function eventRow(event) {
  const turn = Math.round(event.heading_change_deg);
  const name = cell(capital(spoken(event.label)), "name");
  name.style.setProperty("--colour", colourOf(event.label));
  if (event.severity === "aggressive") name.append(element("small", {}, "▲ Aggressive"));
  const figures = [
    durationText(event.end - event.start),
    `${event.peak_g.toFixed(2)} g`,
    `${turn > 0 ? "+" : ""}${turn}°`,
  ];
  return [name, ...figures.map((text) => cell(text))];
}

function noticeRow({ kind, start, end }) {
  const [title, advice] = noticeWords(kind);
  return [cell(title, "name"), cell(durationText(end - start)), cell(advice, "advice")];
}

export class EventList {
  #rows = new Map(); // by their entry's JSON, so that a tick leaves alone the rows that it does not change
  #onChoose;

  /** `onChoose` gets the { start, end } of a row that is tapped. */
  constructor(onChoose) {
    this.#onChoose = onChoose;
  }

  show(drive) {
    const entries = [...(drive.findings?.events ?? []), ...noticesOf(drive)];
    const keyed = entries
      .sort((first, second) => second.start - first.start)
      .map((entry) => [JSON.stringify(entry), entry]);
    const before = this.#rows;
    this.#rows = new Map(keyed.map(([key, entry]) => [key, before.get(key) ?? this.#row(entry)]));
    for (const [key, row] of before) if (!this.#rows.has(key)) row.remove();
    let next = page.events.firstChild;
    for (const row of this.#rows.values()) {
      if (row === next) next = next.nextSibling;
      else page.events.insertBefore(row, next);
    }
  }

  #row(entry) {
    const cells = [cell(clockText(entry.start)), ...(entry.kind ? noticeRow(entry) : eventRow(entry))];
    const button = element("button", { className: "columns", onclick: () => this.#onChoose(entry) }, ...cells);
    const row = element("li", { className: entry.kind ? "notice" : "event" }, button);
    Object.assign(row.dataset, entry);
    return row;
  }
}
