// The two models, and what the app asks of them.
import { Findings } from "../drive/findings.js";
import { mountOf } from "../drive/mount.js";
import { Background } from "./background.js";
import { download } from "./download.js";
import { Follower } from "./follower.js";
import { importRuntime, openModel, WASM_PATH } from "./runtime.js";

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Models {
  #background = new Background();
  #streaming;

  /** Resolves once nothing needs the network any more, to the addresses that the worker loaded. */
  loaded = this.#load();

  async #load() {
    const [wasm, model] = await Promise.all([download(WASM_PATH), download("imunet.onnx"), importRuntime()]);
    const prepared = this.#background.run("prepare", wasm.slice()).catch(() => []); // each later job gives the cause
    this.#streaming = await openModel(wasm, model);
    return prepared;
  }

  /** Events before `newFrom` seconds are kept, but not told again. */
  follow(drive, newFrom) {
    return new Follower(this.#streaming, drive, newFrom);
  }

  readLog(file) {
    return this.#background.run("readLog", file);
  }

  /** Gives the drive the whole-trip model's findings. If that fails, it throws, and the drive has the live model's. */
  async refine(drive) {
    await this.loaded;
    try {
      const mount = mountOf(drive.about.forward, drive.samples);
      drive.findings = Findings.unpack(await this.#background.run("refine", drive.samples.slice(), mount));
    } catch (error) {
      if (!drive.findings) await this.#recogniseAsLive(drive);
      throw new Error(`Not refined, so these are the live model's events. ${error.message}`);
    }
  }

  async #recogniseAsLive(drive) {
    const follower = this.follow(drive);
    while (follower.fed < drive.samples.length) await Promise.all([follower.feed(), pause(0)]);
    await follower.finish();
    drive.findings = follower.findings;
  }
}
