// Put the trip page together.

const element = (id) => document.getElementById(id);
const trip = await loadTrip();
const view = new View(trip.seconds);

new Chart(element("chart"), trip, view);
showOverview(element("overview"), trip, view);
if (trip.track) showTrack(element("track"), element("track-remark"), trip, view);
if (element("events")) showEvents(element("events"), element("filter"), [...element("sorts").children], trip, view);

element("zoom-in").onclick = () => view.zoom(1 / 3);
element("zoom-out").onclick = () => view.zoom(3);
element("zoom-all").onclick = () => view.showAll();

for (const row of element("trips")?.tBodies[0].rows ?? []) {
  const [start, end] = [Number(row.dataset.start), Number(row.dataset.end)];
  row.onclick = () => {
    view.centre((start + end) / 2, 1.1 * (end - start));
    revealChart();
  };
}

// The fleet page says what it is called and how it was sorted.
const visit = new URLSearchParams(location.hash.slice(1));
if (/^fleet[\w.-]*\.html$/.test(visit.get("from"))) {
  Object.assign(element("to-fleet"), { hidden: false, href: `../${visit.get("from")}#${visit.get("orders") ?? ""}` });
}

function describe(time) {
  const state = trip.stateAt(time);
  return [
    `${trip.day(time)} ${trip.clock(time, 1)} (${time.toFixed(1)} s)`.trim(),
    ...(state ? [spaced(state.label) + (state.confidence ? ` ${Math.round(100 * state.confidence)}%` : "")] : []),
    ...trip.eventsAt(time).map((event) => `${event.harsh ? "aggressive " : ""}${spaced(event.label)}`),
  ].join(" · ");
}

document.body.style.setProperty("--when", `${7.75 * trip.when(trip.seconds).length}px`); // the width of an event's time

const HOW = matchMedia("(pointer: coarse)").matches ? "pinch to zoom, tap for values" : "scroll to zoom, drag to pan";
view.onChange(() => {
  const hint = `${trip.when(view.start)} to ${trip.when(view.end)} · ${HOW}`;
  const isInView = view.cursor !== null && view.cursor >= view.start && view.cursor <= view.end;
  element("readout").textContent = isInView ? describe(view.cursor) : hint;
});
