// The recorded drives. One that storage will not take stays in memory, and is offered to it again until it does.
import { Drive } from "../drive/drive.js";
import { Findings } from "../drive/findings.js";
import { samplesOf } from "../drive/samples.js";
import * as database from "./database.js";
import { findRecording } from "./locks.js";

const RETRY_MS = 10_000;

export class Library {
  #storedRows = new WeakMap(); // by drive
  #unsaved = new Map(); // { drive, error }, by id
  #retry = null;
  #onChange;

  /** `onChange` is called when a drive's saving starts or stops failing. */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** Why some drive is in memory alone, or undefined. */
  get failure() {
    return [...this.#unsaved.values()][0]?.error;
  }

  /** Stores the samples that are new. It never throws. */
  async save(drive) {
    // While storage fails, each try copies the whole backlog.
    const isWaiting = this.#unsaved.has(drive.about.id) && !drive.about.ended;
    if (drive.samples.length && !isWaiting) await this.#write(drive);
  }

  /** Findings can be made again from the samples, so failing to store them loses nothing. */
  async saveFindings(drive) {
    await database.putFindings(drive.summarise(), drive.findings.pack()).catch(() => {});
  }

  /** Each drive's `about` with `isRecording` and `isUnsaved`, newest first. */
  async list() {
    const isRecording = await findRecording();
    const stored = await database.listDrives().catch((error) => {
      if (this.failure) return [];
      throw new Error(`This browser's storage cannot be read, so drives may not be kept: ${error.message}`);
    });
    const unsaved = [...this.#unsaved.values()].map(({ drive }) => ({ ...drive.summarise(), isUnsaved: true }));
    return [...stored.filter(({ id }) => !this.#unsaved.has(id)), ...unsaved]
      .map((about) => ({ ...about, isRecording: !about.ended && isRecording(about.id) }))
      .sort((first, second) => second.began - first.began);
  }

  async open(id) {
    if (this.#unsaved.has(id)) return this.#unsaved.get(id).drive;
    const { about, values, findings } = await database.readDrive(id);
    const drive = new Drive(about, samplesOf(values), findings && Findings.unpack(findings));
    this.#storedRows.set(drive, drive.samples.length);
    return drive;
  }

  async delete(id) {
    if ((await findRecording())(id)) throw new Error("That drive is being recorded. Stop it first.");
    const wasUnsaved = this.#unsaved.delete(id);
    await database.deleteDrive(id).catch((error) => {
      if (!wasUnsaved) throw error;
    });
    await this.#writeUnsaved(); // there may be room now
  }

  async #write(drive) {
    const [id, first, end] = [drive.about.id, this.#storedRows.get(drive) ?? 0, drive.samples.length];
    const wasUnsaved = this.#unsaved.has(id);
    try {
      await database.appendSamples(structuredClone(drive.summarise()), first, drive.samples.slice(first, end));
      this.#storedRows.set(drive, end);
      this.#unsaved.delete(id);
    } catch (error) {
      this.#unsaved.set(id, { drive, error });
      this.#retry ??= setTimeout(() => this.#writeUnsaved(), RETRY_MS);
    }
    if (wasUnsaved !== this.#unsaved.has(id)) this.#onChange();
  }

  async #writeUnsaved() {
    clearTimeout(this.#retry);
    this.#retry = null;
    for (const { drive } of [...this.#unsaved.values()]) await this.#write(drive);
  }
}
