// What a driver reads at a glance: the state, what is happening, and why something cannot be told.
import { noticesOf, PAUSES } from "../drive/notices.js";
import { SPEED } from "../drive/samples.js";
import { colourOf } from "./colours.js";
import { element, page, setText } from "./dom.js";
import { capital, durationText, noticeWords, spoken } from "./words.js";

const RECENT_SECONDS = 15; // for which a pause, or a move of the phone, is still told
const KMH = 3.6;

function showState(text, label) {
  setText(page.state, text);
  page.dashboard.style.setProperty("--colour", colourOf(label));
}

function showHints(hints) {
  const rows = hints.map(([title, advice]) =>
    element("li", {}, element("b", {}, `${title}.`), element("span", {}, ` ${advice}`)),
  );
  if (rows.map((row) => row.textContent).join("") !== page.hints.textContent) page.hints.replaceChildren(...rows);
}

function hintsOf(drive, { follower, recorder }) {
  if (recorder?.pause) return [noticeWords(recorder.pause.kind)];
  const { step, seconds } = follower;
  const [past] = noticesOf(drive)
    .filter(({ kind, end }) => [...PAUSES, "gap", "handled"].includes(kind) && end > seconds - RECENT_SECONDS)
    .sort((first, second) => second.end - first.end);
  const hints = [];
  if (step?.reason && step.reason !== "gap") hints.push(noticeWords(step.reason));
  else if (past?.kind === "handled") hints.push([noticeWords(past.kind)[0], "Fix it firmly in its holder."]);
  else if (past)
    hints.push([`${noticeWords(past.kind)[0]} for ${durationText(past.end - past.start)}`, noticeWords(past.kind)[1]]);
  const lacksForward = step && step.state !== "unknown" && step.outputs.mount_known?.[0] < 0.5;
  if (lacksForward && drive.about.forward !== "earth") hints.push(noticeWords("no_forward"));
  if (drive.findings.speedFault) hints.push(["Speed left out", "It does not fit the motion."]);
  if (recorder?.noGps) hints.push(noticeWords("no_gps"));
  return hints;
}

export function clearDashboard() {
  showState("Starting…", "unknown");
  page.happening.replaceChildren();
  page.speed.textContent = "";
  showHints([]);
}

/** `tick` has the `follower`; and for a live drive the `recorder`, and whether recognition `hasFailed`. */
export function showDashboard(drive, tick) {
  const { follower, recorder, hasFailed } = tick;
  const { state = "unknown", reason } = follower.step ?? {};
  const halt = recorder?.pause
    ? "No samples"
    : hasFailed
      ? "Recording only"
      : follower.isCatchingUp
        ? "Catching up…"
        : null;
  const unknown = reason && reason !== "gap" ? noticeWords(reason)[0] : "Settling…";
  showState(halt ?? (state === "unknown" ? unknown : capital(spoken(state))), halt ? "unknown" : state);

  const happening = (halt ? [] : follower.openEvents).map(({ label }) => {
    const chip = element("span", {}, capital(spoken(label)));
    chip.style.setProperty("--colour", colourOf(label));
    return chip;
  });
  page.happening.replaceChildren(...happening);
  const speed = halt || drive.findings.speedFault ? NaN : drive.samples.row(follower.fed - 1)[SPEED];
  setText(page.speed, speed >= 0 ? `${Math.round(speed * KMH)} km/h` : drive.about.gps === false ? "GPS off" : "");
  showHints(hintsOf(drive, tick));
}
