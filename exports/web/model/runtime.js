// ONNX Runtime, for the page and for the worker. Each has its own copy.
import { readMetadata } from "../../host.js";

export const WASM_PATH = "node_modules/onnxruntime-web/dist/ort-wasm-simd-threaded.wasm";

export const importRuntime = () =>
  import("../../node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs").catch((error) => {
    throw new Error(`Cannot load ONNX Runtime: ${error.message}`);
  });

/** { ort, session, meta }, from the bytes of the runtime and of a model. */
export async function openModel(wasm, model) {
  const ort = await importRuntime();
  Object.assign(ort.env.wasm, { numThreads: 1, wasmBinary: wasm });
  const session = await ort.InferenceSession.create(model).catch((error) => {
    throw new Error(`ONNX Runtime cannot start the model: ${error.message ?? error}`);
  });
  return { ort, session, meta: readMetadata(model) };
}
