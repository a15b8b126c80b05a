// The drive that is on the page, running or ended.
import { Alerts } from "./alerts.js";
import { clearDashboard, showDashboard } from "./dashboard.js";
import { page, setText } from "./dom.js";
import { EventList } from "./events.js";
import { Timeline } from "./timeline.js";
import { clockText, doubtsOf, figuresOf, titleOf } from "./words.js";

export const warn = (text) => setText(page.problem, text);

function declaredForward({ name, forward }) {
  const choice = [...(name ? page["log-mount"] : page.mount).options].find(({ value }) => value === forward);
  return forward === "auto" ? "" : `Forward was declared: ${choice?.text ?? forward}.`;
}

export class Screen {
  drive = null;
  alerts = new Alerts();
  #timeline = new Timeline();
  #list = new EventList((span) => this.#timeline.reveal(span));

  get isRunning() {
    return "running" in document.body.dataset;
  }

  set isRunning(isRunning) {
    document.body.toggleAttribute("data-running", isRunning);
    this.alerts.clear();
    clearDashboard();
    scrollTo(0, 0);
  }

  /** One tick of a running drive. The last drive stays on the page until the first of these. */
  showRunning(drive, tick) {
    const { follower, recorder, update } = tick;
    if (this.drive !== drive) this.#timeline.reset(true);
    this.#show(drive, follower.seconds, follower.openEvents);
    showDashboard(drive, tick);
    const openEvents = follower.isCatchingUp ? [] : follower.openEvents;
    this.alerts.update(update, openEvents, Boolean(recorder) && page.sound.checked);
    const name = drive.about.name ?? (recorder.pause ? "Paused" : "Live");
    setText(page.status, `${name} · ${clockText(recorder ? drive.seconds : follower.seconds)}`);
  }

  showEnded(drive, isRefining) {
    const about = drive.summarise();
    if (this.drive !== drive || isRefining) this.#timeline.reset(false);
    this.#show(drive, drive.seconds);
    const stage = isRefining ? "refining…" : about.summary.refined ? "ended, refined" : "ended, not refined";
    if (!this.isRunning) page.status.textContent = `${about.name ?? "Drive"} · ${clockText(drive.seconds)} · ${stage}`;
    page.title.textContent = titleOf(about);
    page.figures.textContent = drive.findings ? figuresOf(about) : "";
    page.doubts.textContent = doubtsOf(about);
    const speedNote = drive.findings?.speedFault ? `Speed was left out: ${drive.findings.speedFault}.` : "";
    page.notes.textContent = [declaredForward(about), ...(about.notes ?? []), speedNote].join(" ").trim();
    page["export-log"].hidden = !about.id;
    page["export-events"].disabled = isRefining || !drive.findings;
  }

  clear() {
    this.drive = null;
    delete document.body.dataset.drive;
    if (!this.isRunning) page.status.textContent = "Ready";
  }

  #show(drive, now, openEvents) {
    this.drive = drive;
    document.body.dataset.drive = "";
    this.#timeline.show(drive, now, openEvents);
    this.#list.show(drive);
  }
}
