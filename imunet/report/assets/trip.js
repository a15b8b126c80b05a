// Put the trip page together.

const element = (id) => document.getElementById(id);
const trip = await loadTrip();
const view = new View(trip.seconds);

new Chart(element("chart"), trip, view);
showOverview(element("overview"), trip, view);
if (trip.track) showTrack(element("track"), trip, view);
if (element("events")) showEvents(element("events"), element("filter"), trip, view);

element("zoom-in").onclick = () => view.zoom(1 / 3);
element("zoom-out").onclick = () => view.zoom(3);
element("zoom-all").onclick = () => view.showAll();

function describe(time) {
  const state = trip.stateAt(time);
  const events = trip.events.filter((event) => event.start <= time && time < event.end);
  return [
    `${clock(time, 1)} (${time.toFixed(1)} s)`,
    ...(state ? [spaced(state.label) + (state.confidence ? ` ${Math.round(100 * state.confidence)}%` : "")] : []),
    ...events.map((event) => `${event.harsh ? "aggressive " : ""}${spaced(event.label)}`),
  ].join(" · ");
}

view.onChange(() => {
  const hint = `${clock(view.start)} to ${clock(view.end)} · scroll to zoom, drag to pan`;
  element("readout").textContent = view.cursor === null ? hint : describe(view.cursor);
});
