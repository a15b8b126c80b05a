// A live drive from Start to Stop. Recording and saving go on whatever the model does.
import { pause } from "../model/models.js";
import { Recorder } from "./recorder.js";

const TICK_MS = 200; // one step of the model

/** Records into `drive` until `stopper` aborts or the sensors fail. Calls `onTick` with what the screen needs. */
export async function record(drive, { models, library, stopper, warn, onTick }) {
  const { signal } = stopper;
  if (signal.aborted) return;
  const recorder = new Recorder(drive, { signal, warn });
  const follower = models.follow(drive, drive.seconds);
  let hasFailed = false;

  function keep() {
    try {
      recorder.collect();
    } catch (error) {
      warn(error.message);
      stopper.abort();
    }
    library.save(drive);
  }
  async function recognise() {
    try {
      const update = await follower.feed();
      if (hasFailed) warn("");
      hasFailed = false;
      return update;
    } catch (error) {
      hasFailed = true;
      warn(`Recognition has failed, but the drive is still being recorded. ${error.message}`);
      return { events: [], alerts: [] };
    }
  }
  const isBehind = () => !hasFailed && follower.fed < drive.samples.length;

  drive.about.ended = false;
  // Timers may never fire again in a page that is hidden or closed.
  document.addEventListener("visibilitychange", keep, { signal });
  addEventListener("pagehide", keep, { signal });
  while (!signal.aborted) {
    await pause(isBehind() ? 0 : TICK_MS);
    keep();
    const update = await recognise();
    drive.findings = follower.findings;
    if (drive.samples.length) onTick({ follower, recorder, update, hasFailed });
  }
  keep();
  drive.about.ended = true;
  await library.save(drive);

  while (isBehind()) await Promise.all([recognise(), pause(0)]);
  await follower.finish().catch(() => (hasFailed = true));
  drive.findings = hasFailed ? null : follower.findings;
}
