// Feeds a drive's samples to the streaming model, and keeps what it finds.
import { openStream } from "../../host.js";
import { Findings } from "../drive/findings.js";
import { mountOf } from "../drive/mount.js";
import { modelRows } from "../drive/samples.js";

const MAX_CHUNK_ROWS = 3000; // so that the page stays alive while it catches up
const NO_NEWS = { events: [], alerts: [] };

export class Follower {
  /** How many samples the model has had. */
  fed;
  /** The latest step, or null. */
  step;
  findings;
  #model;
  #drive;
  #stream;
  #recent; // the outputs since the step that `motion` describes, as the others are less delayed
  #newFrom; // the time before which all has been told already

  constructor(model, drive, newFrom = 0) {
    [this.#model, this.#drive, this.#newFrom] = [model, drive, newFrom];
    this.#begin("");
  }

  /** The time of the latest sample that the model has had. */
  get seconds() {
    return this.fed ? this.#drive.samples.time(this.fed - 1) - this.#drive.origin : 0;
  }

  get isCatchingUp() {
    return this.seconds < this.#newFrom;
  }

  get openEvents() {
    return this.#stream.openEvents();
  }

  /** Feeds one chunk of the samples before index `until`, and returns its { events, alerts }. */
  async feed(until = this.#drive.samples.length) {
    const { samples, origin } = this.#drive;
    const wasCatchingUp = this.isCatchingUp;
    const caughtUp = wasCatchingUp ? samples.search(origin + this.#newFrom) + 1 : Infinity;
    const end = Math.min(until, caughtUp, this.fed + MAX_CHUNK_ROWS);
    const rows = [...modelRows(samples, { first: this.fed, end, withSpeed: !this.findings.speedFault })];
    try {
      const update = await this.#stream.push(rows);
      this.fed += rows.length;
      this.#keep(update);
      return wasCatchingUp ? NO_NEWS : update;
    } catch (error) {
      if (error.input === "speed") {
        this.#newFrom = this.seconds;
        this.#begin(error.message);
        return NO_NEWS;
      }
      // The stream has taken in readings that it finds implausible. Any other failure leaves the rows for the next call.
      if (["accel", "gyro"].includes(error.input)) {
        this.fed += rows.length;
        this.findings.addState(this.seconds, "unknown", "sensor");
      }
      throw error;
    }
  }

  async finish() {
    this.#keep(await this.#stream.finish());
  }

  #begin(speedFault) {
    const { ort, session, meta } = this.#model;
    this.#stream = openStream(ort, session, meta, { mount: mountOf(this.#drive.about.forward) });
    this.findings = Object.assign(new Findings(meta.tracks), { speedFault });
    [this.fed, this.step, this.#recent] = [0, null, []];
  }

  #keep({ steps, events }) {
    const { findings } = this;
    const { step_seconds: stepSeconds, state_delay: stateDelay, event_delay: eventDelay } = this.#model.meta;
    for (const step of steps) {
      const { state, reason, stateTime, eventTime, outputs } = (this.step = step);
      if (stateTime <= this.seconds) findings.addState(stateTime + stepSeconds / 2, state, reason);
      if (this.#recent.push(outputs) <= eventDelay) continue;
      const [{ speed, speed_sd }, { mount_known }] = [this.#recent[stateDelay] ?? {}, this.#recent.shift()];
      if (eventTime > this.seconds) continue;
      const [forward, left, yaw_rate] = outputs.motion ?? [];
      const pushes = mount_known?.[0] > 0.5 ? { forward, left } : {};
      const motion = { ...pushes, yaw_rate, speed: speed?.[0], speed_sd: speed_sd?.[0] };
      findings.addMotion({ time: eventTime, ...(outputs.event_valid?.[0] > 0.5 && motion) });
    }
    findings.events.push(...events);
  }
}
