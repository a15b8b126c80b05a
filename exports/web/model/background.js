// The page's side of the worker.

export class Background {
  #worker = new Worker(new URL("worker.js", import.meta.url));
  #failed = new Promise((resolve) => {
    this.#worker.onerror = (event) =>
      resolve({ error: `The worker failed: ${event.message ?? "it cannot be loaded"}` });
  });

  /** Runs a function of jobs.js. Arrays among the `inputs` are handed over, not copied. */
  async run(job, ...inputs) {
    const { port1, port2 } = new MessageChannel();
    const answered = new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data)));
    const buffers = inputs.filter(ArrayBuffer.isView).map(({ buffer }) => buffer);
    this.#worker.postMessage({ job, inputs }, [port2, ...buffers]);
    const { result, error } = await Promise.race([answered, this.#failed]);
    port1.close();
    if (error) throw new Error(error);
    return result;
  }
}
