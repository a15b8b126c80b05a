// The list of events. A click on one shows its place in the chart and on the track, and one on a heading sorts.

const ROWS_IN_GROUP = 50; // the browser lays out only the groups in sight
const ROW_HEIGHT = 26;

function eventRow(event, trip, view) {
  const row = Object.assign(document.createElement("button"), { className: event.harsh ? "event harsh" : "event" });
  const speed = event.speed === null ? "" : figure(event.speed * 3.6, 0);
  const peak = event.peak_g === null ? "" : `${figure(event.peak_g, 2)} g`;
  const heading = event.heading_change_deg === null ? "" : `${figure(event.heading_change_deg, 0)}°`;
  for (const textContent of [trip.when(event.start), spaced(event.label), speed, peak, heading]) {
    row.append(Object.assign(document.createElement("span"), { textContent }));
  }
  const name = `${trip.day(event.start)} ${event.severity ?? ""} ${event.label}`.trim();
  row.title = `${name}, ${event.start.toFixed(1)} to ${event.end.toFixed(1)} s, confidence ${event.confidence}`;
  row.onclick = () => {
    view.select(event);
    revealChart();
  };
  return row;
}

/** Turns are ordered by their size, and events with no value come last. */
function sortedEvents(events, field, sign) {
  return events.toSorted(({ [field]: a }, { [field]: b }) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (field === "label" ? a.localeCompare(b) : Math.abs(a) - Math.abs(b));
  });
}

function showEvents(list, filter, headings, trip, view) {
  const choices = [
    ["All", trip.events],
    ["Aggressive", trip.events.filter((event) => event.harsh)],
    ...[...new Set(trip.events.map((event) => event.label))]
      .sort()
      .map((label) => [spaced(label), trip.events.filter((event) => event.label === label)]),
  ];
  for (const [name, events] of choices) filter.add(new Option(`${name} (${events.length})`));

  const rows = new Map(trip.events.map((event) => [event, eventRow(event, trip, view)]));
  let [field, sign, listed] = ["start", 1, []];
  function fill() {
    listed = sortedEvents(choices[filter.selectedIndex][1], field, sign);
    list.replaceChildren();
    for (let first = 0; first < listed.length; first += ROWS_IN_GROUP) {
      const group = list.appendChild(document.createElement("div"));
      group.append(...listed.slice(first, first + ROWS_IN_GROUP).map((event) => rows.get(event)));
      group.style.height = `${group.childElementCount * ROW_HEIGHT}px`;
    }
    list.scrollTop = 0;
    for (const { dataset } of headings) dataset.order = dataset.field !== field ? "" : sign > 0 ? "↑" : "↓";
  }
  filter.onchange = fill;
  for (const heading of headings) {
    heading.onclick = () => {
      const wanted = heading.dataset.field;
      [field, sign] = [wanted, wanted === field ? -sign : ["start", "label"].includes(wanted) ? 1 : -1];
      fill();
    };
  }
  fill();

  let marked = null;
  view.onChange(() => {
    if (view.selected === marked) return;
    rows.get(marked)?.removeAttribute("aria-current");
    marked = view.selected;
    rows.get(marked)?.setAttribute("aria-current", "true");
    const top = listed.indexOf(marked) * ROW_HEIGHT;
    const hidden = top + ROW_HEIGHT <= list.scrollTop || top >= list.scrollTop + list.clientHeight;
    if (top >= 0 && hidden) list.scrollTop = top - list.clientHeight / 2;
  });
}
