// The worker: reads logs and refines drives, so that the page stays alive. It is no module, since Papa Parse is none.
importScripts("../../node_modules/papaparse/papaparse.min.js");

const jobs = import("./jobs.js");

onmessage = async ({ data: { job, inputs }, ports: [port] }) => {
  try {
    const result = await (await jobs)[job](...inputs);
    port.postMessage({ result }, ArrayBuffer.isView(result.values) ? [result.values.buffer] : []);
  } catch (error) {
    port.postMessage({ error: error.message ?? String(error) });
  }
};
