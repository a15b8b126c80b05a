// What a model found in a drive, in one form for the live and the whole-trip model.
import { Table } from "./table.js";

// m/s², rad/s and m/s, five times a second. NaN is not known.
const MOTION = ["time", "forward", "left", "yaw_rate", "speed", "speed_sd"];

export class Findings {
  states = []; // { start, end, label, reason }
  events = []; // the first columns of events.csv
  forwardless = []; // { start, end }: driving in which forward was not known
  refined = false;
  speedFault = ""; // why the model did without the samples' speed, if it did
  #lacksForward = false;

  /** `tracks` are the model's event classes, by track. */
  constructor(tracks) {
    this.tracks = tracks;
    this.motion = new Table(MOTION);
  }

  /** A state lasts from the end of the one before, so a gap that the model cut short is covered. */
  addState(end, label, reason) {
    const last = this.states.at(-1);
    if (last?.label === label && last.reason === reason) last.end = end;
    else this.states.push({ start: last?.end ?? 0, end, label, reason });
  }

  addMotion(step) {
    this.motion.push(MOTION.map((name) => step[name] ?? NaN));
    if (!Number.isFinite(step.yaw_rate)) return; // unknown time has its own notice
    const lacksForward = !Number.isFinite(step.forward);
    if (lacksForward && !this.#lacksForward) this.forwardless.push({ start: step.time });
    if (lacksForward) this.forwardless.at(-1).end = step.time;
    this.#lacksForward = lacksForward;
  }

  /** Plain data, for storage and for messages. */
  pack() {
    return { ...this, motion: this.motion.slice() };
  }

  static unpack(data) {
    return Object.assign(new Findings(), data, { motion: new Table(MOTION, data.motion) });
  }
}
