// Labels, times and notices in a driver's words.

export const spoken = (label) => label.replace(/^u_/, "U-").replaceAll("_", " ");
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const padded = (number) => String(number).padStart(2, "0");

export function clockText(seconds) {
  const [hours, minutes, rest] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  return `${hours ? `${hours}:${padded(minutes)}` : minutes}:${padded(rest)}`;
}

export function durationText(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${padded(minutes % 60)}`;
}

/** By kind: what happened, and what follows from it or would mend it. */
const NOTICES = {
  hidden: ["Page was hidden", "Nothing is recorded then. Keep the page in front."],
  closed: ["Page was closed", "Nothing is recorded then."],
  silent: ["No samples", "The sensors stopped sending."],
  gap: ["No samples", "Nothing can be judged then."],
  handled: ["Phone moved", "Nothing is judged until it sits still in its holder."],
  no_vehicle: ["Not in a vehicle", "It moves as if carried on foot."],
  sensor: ["Sensor fault", "A sensor is stuck, or reads wrongly."],
  no_gps: ["No GPS", "It needs location access and open sky. Events are still found."],
  no_forward: ["Forward not known", "Brake and accelerate need it. A turn, or pulling away from a stop, settles it."],
};
export const noticeWords = (kind) => NOTICES[kind] ?? [capital(spoken(kind)), ""];

const DATE = { weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "numeric", minute: "2-digit" };
export const titleOf = (about) => about.name ?? new Date(about.began * 1000).toLocaleString(undefined, DATE);

/** Such as "12 min · 9 events, 2 aggressive". */
export function figuresOf({ seconds, summary: { events, aggressive } }) {
  return `${durationText(seconds)} · ${counted(events, "event")}${aggressive ? `, ${aggressive} aggressive` : ""}`;
}

/** Such as "Page was hidden · No GPS". */
export function doubtsOf({ gps, summary }) {
  const titles = summary.notices.map((kind) => noticeWords(kind)[0]);
  return [...new Set(titles), ...(gps === false ? ["GPS off"] : [])].join(" · ");
}

/** A file name without its ending, such as "drive_2027-03-09_174502". */
export function stemOf({ name, began }) {
  if (name) return name.replace(/(\.(csv|tsv|txt))?(\.gz)?$/i, "");
  const date = new Date(began * 1000);
  const day = [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(padded).join("-");
  return `drive_${day}_${[date.getHours(), date.getMinutes(), date.getSeconds()].map(padded).join("")}`;
}
