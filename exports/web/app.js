// What each button does.
import { Drive } from "./drive/drive.js";
import { record } from "./live/record.js";
import { requestMotion } from "./live/sensors.js";
import { exampleDrive, logDrive, replay } from "./logs/replay.js";
import { eventsFile, logFile } from "./logs/write.js";
import { Models } from "./model/models.js";
import { keepForOffline } from "./storage/app-files.js";
import { Library } from "./storage/library.js";
import { whenReleased, whileRecording } from "./storage/locks.js";
import { page, saveFile, setText } from "./view/dom.js";
import { confirmDeleting, showDrives } from "./view/drives.js";
import { Screen, warn } from "./view/screen.js";
import { rememberSettings } from "./view/settings.js";
import { stemOf } from "./view/words.js";

const CONTINUE_SECONDS = 3600; // for which an interrupted drive can be taken up again

const models = new Models();
const screen = new Screen();
const library = new Library(() => listDrives());

/** Makes a handler whose failure is shown on the page. */
const told =
  (action) =>
  (...inputs) =>
    action(...inputs).catch((error) => warn(error.message));

function storageWarning(error) {
  if (!error) return "";
  const cause = error.name === "QuotaExceededError" ? "Storage is full" : `Storage has failed (${error.message})`;
  return `${cause}, so a drive is in this page only. Export its log, or delete older drives, before you close it.`;
}

const listDrives = told(async () => {
  setText(page.storage, storageWarning(library.failure));
  const drives = await library.list();
  showDrives(drives, driveActions, screen.isRunning);
  for (const { id, isRecording } of drives) if (isRecording) whenReleased(id).then(listDrives);
  const [latest] = drives;
  const isFresh = latest && Date.now() / 1000 - latest.began - latest.seconds < CONTINUE_SECONDS;
  page.resume.hidden = !isFresh || latest.ended || latest.isRecording;
  page.resume.onclick = () => startLive(latest.id);
});

/** Gives a drive that is not running its final findings, and keeps them. */
async function refine(drive) {
  try {
    await models.refine(drive);
  } finally {
    if (drive.about.id && drive.findings) await library.saveFindings(drive);
    await listDrives();
  }
}

async function review(drive) {
  const isRefining = !drive.findings?.refined;
  screen.showEnded(drive, isRefining);
  if (!isRefining) return;
  const failure = await refine(drive).catch((error) => error);
  if (screen.drive !== drive) return;
  screen.showEnded(drive, false);
  if (failure) warn(`${page.problem.textContent} ${failure.message}`.trim());
}

/** Runs one drive at a time. `play` takes the stopper, and a function that gives each tick to the screen. */
const run = told(async (play) => {
  const stopper = new AbortController();
  const before = { drive: screen.drive, status: page.status.textContent };
  page.stop.onclick = () => stopper.abort();
  screen.isRunning = true;
  warn("");
  listDrives();
  let drive;
  try {
    drive = await play(stopper);
  } finally {
    stopper.abort();
    screen.isRunning = false;
    if (!drive && screen.drive === before.drive) page.status.textContent = before.status;
    else if (!drive) screen.clear(); // a replay that failed on the way has no result to show
    listDrives();
  }
  if (drive) await review(drive);
});

/** Records a new drive, or goes on with the one that has `storedId`. */
function startLive(storedId) {
  return run(async (stopper) => {
    if (page.sound.checked) screen.alerts.allowSound();
    await requestMotion();
    navigator.storage?.persist?.(); // or the browser may clear the drives when it wants room
    const id = storedId ?? crypto.randomUUID();
    return whileRecording(id, async () => {
      const about = { id, forward: page.mount.value, gps: page.gps.checked, notices: [] };
      const drive = storedId ? await library.open(id) : new Drive(about);
      const onTick = (tick) => {
        if (screen.drive !== drive) listDrives();
        screen.showRunning(drive, tick);
      };
      await record(drive, { models, library, stopper, warn, onTick });
      return drive.samples.length ? drive : null;
    });
  });
}

function startReplay(load) {
  return run(async ({ signal }) => {
    page.status.textContent = "Reading…";
    const drive = await Promise.race([load(), new Promise((resolve) => (signal.onabort = () => resolve(null)))]);
    if (!drive) return null;
    const paceOf = () => Number(page.pace.value);
    await replay(drive, { models, signal, paceOf, onTick: (tick) => screen.showRunning(drive, tick) });
    return drive;
  });
}

const exportLog = (drive) => saveFile(`${stemOf(drive.summarise())}.csv`, logFile(drive));
const exportEvents = (drive) => saveFile(`${stemOf(drive.summarise())}.events.csv`, eventsFile(drive));

const driveActions = {
  open: told(async ({ id }) => {
    const drive = await library.open(id);
    if (screen.isRunning) return;
    warn("");
    scrollTo(0, 0);
    await review(drive);
  }),
  exportLog: told(async ({ id }) => exportLog(await library.open(id))),
  exportEvents: told(async ({ id }) => {
    const drive = await library.open(id);
    if (!drive.findings?.refined) await told(refine)(drive);
    if (drive.findings) exportEvents(drive);
  }),
  remove: told(async (about) => {
    if (!(await confirmDeleting(about))) return;
    await library.delete(about.id);
    if (screen.drive?.about.id === about.id) screen.clear();
    await listDrives();
  }),
};

page.live.onclick = () => startLive();
page.example.onclick = () => startReplay(exampleDrive);
page.open.onclick = () => page.file.click();
page.file.onchange = () => {
  const [file] = page.file.files;
  page.file.value = ""; // or choosing the same file again would be no change
  if (file && !screen.isRunning) startReplay(() => logDrive(file, page["log-mount"].value, models));
};
page["export-log"].onclick = told(async () => exportLog(screen.drive));
page["export-events"].onclick = told(async () => exportEvents(screen.drive));
// Another tab may have changed the drives.
document.addEventListener("visibilitychange", () => document.hidden || listDrives());
addEventListener("beforeunload", (event) => library.failure && event.preventDefault());

rememberSettings();
listDrives(); // they can be read and exported even if no model loads

/** Resolves once a drive can be started. */
export const ready = models.loaded.then((workerFiles) => {
  page.controls.disabled = page.replay.disabled = false;
  if (!screen.drive) page.status.textContent = "Ready";
  keepForOffline(workerFiles);
});
