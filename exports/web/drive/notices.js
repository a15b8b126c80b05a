// The stretches of a drive in which something could not be judged, each { kind, start, end }.
import { GAP_SECONDS } from "./samples.js";

/** The recorder's kinds of time without samples. It knows the cause, where the model sees only a gap. */
export const PAUSES = ["hidden", "silent", "closed"];
const LEAST_FORWARDLESS_SECONDS = 1;

export function noticesOf({ about, findings, seconds }) {
  const recorded = (about.notices ?? []).filter(({ start, end }) => end - start > GAP_SECONDS);
  const isExplained = (gap) =>
    recorded.some(({ kind, start, end }) => PAUSES.includes(kind) && start < gap.end && gap.start < end + GAP_SECONDS);
  // A stream opens and closes with a gap.
  const isReal = (gap) => gap.end > 2 * GAP_SECONDS && gap.start < seconds - GAP_SECONDS;
  const unknown = (findings?.states ?? [])
    .filter((state) => state.reason && (state.reason !== "gap" || (isReal(state) && !isExplained(state))))
    .map(({ reason, start, end }) => ({ kind: reason, start, end }));
  const forwardless = (findings?.forwardless ?? [])
    .filter(({ start, end }) => end - start >= LEAST_FORWARDLESS_SECONDS)
    .map((span) => ({ kind: "no_forward", ...span }));
  return [...recorded, ...unknown, ...forwardless];
}
