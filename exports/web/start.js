// Loads the app, or says why it cannot. It imports nothing first, since any other file may be the one that fails.
const byId = (id) => document.getElementById(id);

import("./app.js")
  .then(({ ready }) => {
    if (!window.Papa) throw new Error("Cannot load node_modules/papaparse/papaparse.min.js.");
    return ready;
  })
  .then(
    () => byId("loading").remove(),
    (error) => {
      byId("status").textContent = "Not loaded";
      byId("problem").textContent = error.message;
      byId("loading").className = "failed";
    },
  );
