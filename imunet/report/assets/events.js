// The list of events. A click on one shows its place in the chart and on the track.

const ROWS_IN_GROUP = 50; // the browser lays out only the groups in sight
const ROW_HEIGHT = 26;

function eventRow(event, view) {
  const row = Object.assign(document.createElement("button"), { className: event.harsh ? "event harsh" : "event" });
  const peak = event.peak_g === null ? "" : `${figure(event.peak_g, 2)} g`;
  const heading = event.heading_change_deg === null ? "" : `${figure(event.heading_change_deg, 0)}°`;
  for (const textContent of [clock(event.start), spaced(event.label), peak, heading]) {
    row.append(Object.assign(document.createElement("span"), { textContent }));
  }
  const name = `${event.severity ?? ""} ${event.label}`.trim();
  row.title = `${name}, ${event.start.toFixed(1)} to ${event.end.toFixed(1)} s, confidence ${event.confidence}`;
  row.onclick = () => view.select(event);
  return row;
}

function showEvents(list, filter, trip, view) {
  const choices = [
    ["All", trip.events],
    ["Aggressive", trip.events.filter((event) => event.harsh)],
    ...[...new Set(trip.events.map((event) => event.label))]
      .sort()
      .map((label) => [spaced(label), trip.events.filter((event) => event.label === label)]),
  ];
  for (const [name, events] of choices) filter.add(new Option(`${name} (${events.length})`));

  const rows = new Map(trip.events.map((event) => [event, eventRow(event, view)]));
  filter.onchange = () => {
    const [, events] = choices[filter.selectedIndex];
    list.replaceChildren();
    for (let first = 0; first < events.length; first += ROWS_IN_GROUP) {
      const group = list.appendChild(document.createElement("div"));
      group.append(...events.slice(first, first + ROWS_IN_GROUP).map((event) => rows.get(event)));
      group.style.height = `${group.childElementCount * ROW_HEIGHT}px`;
    }
  };
  filter.onchange();

  let marked = null;
  view.onChange(() => {
    if (view.selected === marked) return;
    rows.get(marked)?.removeAttribute("aria-current");
    marked = view.selected;
    rows.get(marked).setAttribute("aria-current", "true");
    const top = choices[filter.selectedIndex][1].indexOf(marked) * ROW_HEIGHT;
    const hidden = top + ROW_HEIGHT <= list.scrollTop || top >= list.scrollTop + list.clientHeight;
    if (top >= 0 && hidden) list.scrollTop = top - list.clientHeight / 2;
  });
}
