// The drives in IndexedDB. Each call is one transaction, so a page that is killed leaves a drive whole but shorter.
import { openDB } from "../../node_modules/idb/build/index.js";
import { COLUMNS } from "../drive/samples.js";

const STORES = ["drives", "chunks", "findings"];
const chunksOf = (id) => IDBKeyRange.bound([id, 0], [id, Infinity]);
let connection;

function connect() {
  return openDB("imunet", 1, {
    upgrade(database) {
      database.createObjectStore("drives", { keyPath: "id" });
      database.createObjectStore("chunks", { keyPath: ["id", "first"] });
      database.createObjectStore("findings");
    },
  });
}

/** `work` takes the stores by name, and the transaction. Resolves once that is committed. */
async function transact(mode, work) {
  try {
    const transaction = (await (connection ??= connect())).transaction(STORES, mode);
    const stores = Object.fromEntries(STORES.map((name) => [name, transaction.objectStore(name)]));
    const [result, commit] = await Promise.allSettled([work(stores, transaction), transaction.done]);
    if (commit.reason || result.reason) throw transaction.error ?? result.reason ?? commit.reason;
    return result.value;
  } catch (error) {
    connection?.then(
      (database) => database.close(),
      () => {},
    ); // phones drop it in the background
    connection = null;
    throw error;
  }
}

export const listDrives = () => transact("readonly", ({ drives }) => drives.getAll());

/** Stores `about`, and the samples' `values` from row `first` on. Chunks may overlap. */
export const appendSamples = (about, first, values) =>
  transact("readwrite", async ({ drives, chunks }, transaction) => {
    const written = Promise.all([chunks.put({ id: about.id, first, values }), drives.put(about)]);
    transaction.commit(); // a page that is closing does not wait for the answers
    await written;
  });

/** Stores nothing if the drive was deleted or continued meanwhile. */
export const putFindings = ({ id, sampleCount, summary }, data) =>
  transact("readwrite", async ({ drives, findings }) => {
    const stored = await drives.get(id);
    if (stored?.sampleCount !== sampleCount) return;
    await Promise.all([findings.put({ sampleCount, data }, id), drives.put({ ...stored, summary })]);
  });

/** { about, values, findings }, the last only if they are of all the samples. */
export const readDrive = (id) =>
  transact("readonly", async ({ drives, chunks, findings }) => {
    const [about, parts, found] = await Promise.all([drives.get(id), chunks.getAll(chunksOf(id)), findings.get(id)]);
    if (!about) throw new Error("That drive has been deleted.");
    const values = new Float64Array(about.sampleCount * COLUMNS.length);
    for (const part of parts) values.set(part.values, part.first * COLUMNS.length);
    return { about, values, findings: found?.sampleCount === about.sampleCount ? found.data : null };
  });

export const deleteDrive = (id) =>
  transact("readwrite", ({ drives, chunks, findings }) =>
    Promise.all([chunks.delete(chunksOf(id)), findings.delete(id), drives.delete(id)]),
  );
