// Keeps a copy of the app for service-worker.js, so that a reload on the road needs no network.

/** Does nothing where there can be no service worker, as under a self-signed certificate. */
export async function keepForOffline(workerFiles) {
  const pageFiles = performance.getEntriesByType("resource").map(({ name }) => name);
  const unseen = ["../model/worker.js", "../../vectors/plain.json"].map((path) => new URL(path, import.meta.url).href);
  const files = new Set([location.origin + location.pathname, ...pageFiles, ...workerFiles, ...unseen]);
  try {
    await navigator.serviceWorker.register(new URL("../service-worker.js", import.meta.url));
    await (await caches.open("imunet")).addAll([...files]); // all or nothing, so versions never mix
  } catch {
    // The app works as before while the server can be reached.
  }
}
