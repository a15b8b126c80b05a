// Puts the sensors' rows into a drive, and notes when and why there were none.
import { GAP_SECONDS, MAX_SPAN_SECONDS, SPEED } from "../drive/samples.js";
import { keepScreenOn, watchSensors } from "./sensors.js";

const SILENT_SECONDS = 1;
const FIRST_SAMPLE_SECONDS = 3;
const GPS_PATIENCE_SECONDS = 5;

const wallSeconds = () => Date.now() / 1000;

export class Recorder {
  /** The notice that is open while no samples come, or null. */
  pause = null;
  /** Likewise while GPS is wanted and gives no speed. */
  noGps = null;
  #drive;
  #take;
  #heardAt = wallSeconds();
  #fixAt;

  /** Records until `signal` aborts. A drive that has samples already is continued. */
  constructor(drive, { signal, warn }) {
    const after = drive.samples.length ? drive.origin + drive.seconds : -Infinity;
    this.#drive = drive;
    this.#fixAt = drive.seconds;
    this.#take = watchSensors({ gps: drive.about.gps, signal, warn, after });
    if (drive.samples.length) this.pause = this.#open("closed", drive.seconds);
    keepScreenOn(signal);
  }

  /** Takes in the rows that have come. Throws if the drive cannot go on. */
  collect() {
    const { samples } = this.#drive;
    const rows = this.#take();
    for (const row of rows) this.#add(row);
    if (rows.length) this.#heardAt = wallSeconds();
    const silence = wallSeconds() - this.#heardAt;
    if (!samples.length) {
      if (silence < FIRST_SAMPLE_SECONDS) return;
      throw new Error("No motion data came. The device needs a gyroscope, and the site needs access to its sensors.");
    }
    if (document.hidden || silence > SILENT_SECONDS) {
      this.pause ??= this.#open(document.hidden ? "hidden" : "silent", this.#drive.seconds);
    }
    if (this.pause) this.pause.end = this.pause.start + silence;
  }

  #add(row) {
    const { about, samples } = this.#drive;
    if (row[0] - this.#drive.origin > MAX_SPAN_SECONDS) throw new Error("The drive began a week ago, so it has ended.");
    samples.push(row);
    const now = this.#drive.seconds;
    if (this.pause) {
      this.pause.end = now;
      // A busy page hears of its samples late, but has lost none.
      if (now - this.pause.start <= GAP_SECONDS) about.notices.splice(about.notices.indexOf(this.pause), 1);
      else [this.#fixAt, this.noGps] = [now, null];
      this.pause = null;
    }
    if (row[SPEED] >= 0) [this.#fixAt, this.noGps] = [now, null];
    else if (about.gps && now - this.#fixAt > GPS_PATIENCE_SECONDS) {
      this.noGps ??= this.#open("no_gps", this.#fixAt);
      this.noGps.end = now;
    }
  }

  #open(kind, start) {
    const notice = { kind, start, end: start };
    this.#drive.about.notices.push(notice);
    return notice;
  }
}
