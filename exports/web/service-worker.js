// Serves the copy that storage/app-files.js keeps, but only while the server cannot be reached.

const PATIENCE_MS = 4000; // an address on the home network does not refuse from the road: it never answers
let isReachable = true; // as the page's own request found, so that each of its files need not wait again

async function answer(request) {
  const copy = await caches.match(request, { cacheName: "imunet", ignoreSearch: true });
  if (!copy) return fetch(request);
  if (request.mode !== "navigate") return isReachable ? fetch(request).catch(() => copy) : copy;
  const waited = new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
  const fresh = await Promise.race([fetch(request).catch(() => null), waited]);
  isReachable = Boolean(fresh);
  return fresh ?? copy;
}

addEventListener("fetch", (event) => event.respondWith(answer(event.request)));
