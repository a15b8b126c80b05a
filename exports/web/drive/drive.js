// One drive, live, stored or replayed: what is known about it, its samples, and what a model found in them.
import { noticesOf } from "./notices.js";
import { samplesOf } from "./samples.js";

const UNIX_SECONDS = [Date.UTC(2000, 0) / 1000, Date.UTC(2050, 0) / 1000];

export class Drive {
  /**
   * `about` is plain data, and all that the list of drives reads.
   * Any drive has `forward` (see mount.js). A replay has a `name` and `notes`.
   * A recording has an `id`, `gps`, `ended`, its recorder's `notices`, and the fields of `summarise`.
   */
  constructor(about, samples = samplesOf(), findings = null) {
    Object.assign(this, { about, samples, findings });
  }

  /** The first sample's stamp. All other times are seconds from it. */
  get origin() {
    return this.samples.time(0);
  }

  get seconds() {
    return this.samples.length ? this.samples.time(this.samples.length - 1) - this.origin : 0;
  }

  get hasCalendar() {
    return this.origin >= UNIX_SECONDS[0] && this.origin < UNIX_SECONDS[1];
  }

  /** Brings `about` up to date, and returns it. */
  summarise() {
    const events = this.findings?.events ?? [];
    return Object.assign(this.about, {
      began: this.origin,
      seconds: this.seconds,
      sampleCount: this.samples.length,
      summary: {
        events: events.length,
        aggressive: events.filter((event) => event.severity === "aggressive").length,
        refined: Boolean(this.findings?.refined),
        notices: [...new Set(noticesOf(this).map((notice) => notice.kind))],
      },
    });
  }
}
