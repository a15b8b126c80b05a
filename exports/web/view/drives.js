// The list of recorded drives, and the question before one is deleted.
import { element, page } from "./dom.js";
import { doubtsOf, figuresOf, titleOf } from "./words.js";

const DOUBLE_TAP_MS = 600;

function conditionOf({ isUnsaved, isRecording, ended }) {
  return isUnsaved ? "Not saved" : isRecording ? "Recording" : ended ? "" : "Interrupted";
}

/** `actions` has open, exportLog, exportEvents and remove, which each take a drive's `about`. */
export function showDrives(drives, actions, isBusy) {
  const rows = drives.map((about) => {
    const button = (action, text, disabled) =>
      element("button", { className: action, disabled, onclick: () => actions[action](about) }, text);
    const buttons = [
      button("open", "Open", isBusy || about.isRecording),
      button("exportLog", "↓ Log", false),
      button("exportEvents", "↓ Events", about.isRecording),
      button("remove", "Delete", about.isRecording),
    ];
    return element(
      "li",
      {},
      element("h3", {}, titleOf(about), element("mark", {}, conditionOf(about))),
      element("p", { hidden: about.isRecording }, figuresOf(about)),
      element("p", { hidden: about.isRecording, className: "doubts" }, doubtsOf(about)),
      element("div", { className: "row" }, ...buttons),
    );
  });
  page.drives.replaceChildren(...rows);
}

/** Not the browser's own `confirm`, which would halt a recording while it waits. */
export function confirmDeleting(about) {
  const { confirm } = page;
  page["confirm-drive"].textContent = `${titleOf(about)} · ${figuresOf(about)}`;
  page["confirm-delete"].disabled = true; // a double tap must not land on it
  const timer = setTimeout(() => (page["confirm-delete"].disabled = false), DOUBLE_TAP_MS);
  confirm.returnValue = "";
  confirm.showModal();
  return new Promise((resolve) => {
    confirm.onclose = () => {
      clearTimeout(timer);
      resolve(confirm.returnValue === "delete");
    };
  });
}
