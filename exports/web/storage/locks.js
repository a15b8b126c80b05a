// A page holds a drive's lock while it records, so a drive with neither an end nor a lock was interrupted.

const nameOf = (id) => `drive ${id}`;

export function whileRecording(id, record) {
  return navigator.locks.request(nameOf(id), { ifAvailable: true }, (lock) => {
    if (!lock) throw new Error("Another tab is recording this drive.");
    return record();
  });
}

/** A test of whether some page is recording a drive. Only secure pages have locks, and only they can record. */
export async function findRecording() {
  const { held = [] } = (await navigator.locks?.query()) ?? {};
  return (id) => held.some(({ name, mode }) => name === nameOf(id) && mode === "exclusive");
}

export const whenReleased = (id) => navigator.locks.request(nameOf(id), { mode: "shared" }, () => {});
