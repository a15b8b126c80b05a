// Fills the dashboard with an aggressive event, once for each, and sounds it.
import { page } from "./dom.js";
import { spoken } from "./words.js";

const SHOWN_MS = 4000;
const SAME_EVENT_SECONDS = 1; // a push is told as it crosses its limit, which may be just before its event starts
const CLEAR_TURN_DEGREES = 45; // an event in progress may come to nothing, but not after this
const BEEPS = [0, 0.22]; // s; a buzz would shake the sensors

export class Alerts {
  #told = []; // { kind, time }
  #timer;
  #audio;

  /** Must be called from a tap, or the browser keeps silent. */
  allowSound() {
    (this.#audio ??= new AudioContext()).resume();
  }

  clear() {
    this.#told = [];
    page.alert.hidden = true;
  }

  /** Takes the stream's early `alerts` and ended `events`, and those in progress. */
  update({ alerts, events }, openEvents, withSound) {
    const pushes = alerts.map((alert) => ({ ...alert, start: alert.time, end: alert.time }));
    const turns = openEvents.filter(
      (event) => event.label.endsWith("turn") && Math.abs(event.heading_change_deg) > CLEAR_TURN_DEGREES,
    );
    const aggressive = [...pushes, ...[...events, ...turns].filter((event) => event.severity === "aggressive")];
    for (const event of aggressive.sort((first, second) => first.end - second.end)) {
      const kind = event.label.endsWith("turn") ? "turn" : event.label; // a turn can become a U-turn
      const isWithin = (time) => time >= event.start - SAME_EVENT_SECONDS && time <= event.end + SAME_EVENT_SECONDS;
      if (this.#told.some((told) => told.kind === kind && isWithin(told.time))) continue;
      this.#told.push({ kind, time: (event.start + event.end) / 2 });
      this.#show(event);
      if (withSound) this.#sound();
    }
  }

  #show({ label }) {
    page["alert-label"].textContent = spoken(label);
    page.alert.hidden = false;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => (page.alert.hidden = true), SHOWN_MS);
  }

  #sound() {
    if (!this.#audio) return;
    const volume = new GainNode(this.#audio, { gain: 0.3 });
    volume.connect(this.#audio.destination);
    for (const delay of BEEPS) {
      const tone = new OscillatorNode(this.#audio, { type: "triangle", frequency: 880 });
      tone.connect(volume);
      tone.start(this.#audio.currentTime + delay);
      tone.stop(this.#audio.currentTime + delay + 0.14);
    }
  }
}
