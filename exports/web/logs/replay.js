// Plays a log, or the example, through the streaming model.
import { Drive } from "../drive/drive.js";
import { samplesOf } from "../drive/samples.js";
import { download } from "../model/download.js";
import { pause } from "../model/models.js";

const TICK_MS = 50;

/** `forward` is the one chosen for logs. As in Python, a log's own `mount` column counts only if that is "auto". */
export async function logDrive(file, forward, models) {
  const log = await models.readLog(file);
  const about = { name: file.name, notes: log.notes, forward: forward === "auto" ? (log.forward ?? forward) : forward };
  return new Drive(about, samplesOf(log.values));
}

export async function exampleDrive() {
  const { time, samples } = await new Response(await download("vectors/plain.json")).json();
  const drive = new Drive({ name: "Simulated drive", forward: "auto" });
  // The last sample only closes the stream.
  for (const [index, sample] of samples.slice(0, -1).entries()) {
    drive.samples.push([time[index], ...sample.map((value) => value ?? NaN), NaN, NaN]);
  }
  return drive;
}

/** Plays `drive` at `paceOf()` times its speed, to its end or until `signal` aborts. */
export async function replay(drive, { models, signal, paceOf, onTick }) {
  const { samples } = drive;
  const follower = models.follow(drive);
  for (let due = drive.origin; follower.fed < samples.length && !signal.aborted;) {
    const pace = follower.isCatchingUp ? Infinity : paceOf();
    const next = samples.time(follower.fed);
    due = (Math.abs(next - due) > 1 ? next : due) + (pace * TICK_MS) / 1000; // nobody waits out a gap
    const update = await follower.feed(samples.search(due)).catch((error) => {
      throw new Error(`${drive.about.name}: ${error.message}`);
    });
    drive.findings = follower.findings;
    onTick({ follower, update });
    await pause(Number.isFinite(pace) ? TICK_MS : 0);
  }
  await follower.finish();
  if (signal.aborted) drive.findings = null; // they are of a part only
}
