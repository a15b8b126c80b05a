// The track, coloured by state. It frames the span of time that the chart shows.

const LEAST_METRES = 120;
const MARGIN = 22;
const CLICK_PIXELS = 25;
const EVENT_PIXELS = 8;
const HELD_SECONDS = 2; // for which a lone fix still says where the car is

function showTrack(canvas, remark, trip, view) {
  const { time, east, north } = trip.track;
  let place; // a fix's index to its pixel

  function frame(width, height, first, last) {
    const extent = (values) => {
      const inView = values.subarray(first, last).filter(Number.isFinite);
      const known = inView.length ? inView : values.filter(Number.isFinite);
      const [low, high] = [known.reduce((a, b) => Math.min(a, b)), known.reduce((a, b) => Math.max(a, b))];
      return [(low + high) / 2, Math.max(high - low, LEAST_METRES)];
    };
    const [[midEast, wide], [midNorth, tall]] = [extent(east), extent(north)];
    const scale = Math.min((width - 2 * MARGIN) / wide, (height - 2 * MARGIN) / tall);
    place = (i) => [width / 2 + (east[i] - midEast) * scale, height / 2 - (north[i] - midNorth) * scale];
    return scale;
  }

  /** Join the fixes from `first` up to `last`, skipping those too close to tell apart. */
  function line(pen, first, last, lineWidth, colourOf) {
    Object.assign(pen, { lineWidth, lineCap: "round" });
    let from = place(first);
    for (let i = first + 1; i < last; i++) {
      const to = place(i);
      const length = Math.hypot(to[0] - from[0], to[1] - from[1]); // NaN at a break
      if (length < 1.5) continue;
      if (length) {
        pen.strokeStyle = colourOf((time[i - 1] + time[i]) / 2);
        pen.beginPath();
        pen.moveTo(...from);
        pen.lineTo(...to);
        pen.stroke();
      }
      from = to;
    }
  }

  /** The pixel of the car at `moment`: NaN where the log has no fix. */
  function placeAt(moment) {
    const i = countUpTo(time, moment) - 1;
    const [from, to] = [place(i), place(i + 1)];
    const share = (moment - time[i]) / (time[i + 1] - time[i]);
    const between = from.map((value, axis) => value + share * (to[axis] - value));
    if (Number.isFinite(between[0])) return between;
    const near = [i - 1, i, i + 1].find((at) => Math.abs(time[at] - moment) <= HELD_SECONDS && Number.isFinite(east[at]));
    return place(near);
  }

  const middle = (event) => placeAt((event.start + event.end) / 2);

  function dot(pen, [x, y], radius, fillStyle, strokeStyle = "#fff") {
    Object.assign(pen, { fillStyle, strokeStyle, lineWidth: 1.5 }).beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  }

  function draw(pen, width, height) {
    const [first, last] = indicesOver(time, view.start, view.end);
    const scale = frame(width, height, first, last);
    line(pen, 0, time.length, 3, () => "#d3d9e0");
    line(pen, first, last, 4.5, (moment) => trip.stateAt(moment)?.colour ?? FAINT);
    const harsh = trip.events.filter((event) => event.harsh && event.end > view.start && event.start < view.end);
    const [radius, rim] = harsh.length > 30 ? [1, HARSH] : [4.5, "#fff"];
    for (const event of harsh) dot(pen, middle(event), radius, HARSH, rim);
    if (view.selected) dot(pen, middle(view.selected), 9, "transparent", INK);
    dot(pen, placeAt(view.start), 4, "#fff", INK);
    dot(pen, placeAt(view.end), 4.5, INK);
    const isLost = view.selected && Number.isNaN(middle(view.selected)[0]);
    remark.textContent = isLost ? "no position for this event" : "north is up";
    canvas.dataset.metres = width / scale;

    const metres = roundStep(35 / scale);
    box(pen, INK, 10, height - 10, metres * scale, 2);
    write(pen, INK, metres < 1000 ? `${metres} m` : `${metres / 1000} km`, 10, height - 19);
  }

  keepDrawn(canvas, view, draw, (pen) => dot(pen, placeAt(view.cursor), 5, "#1b4f9c"));

  /** The instant at which the car was nearest to a pixel. Where the track crosses itself, the part in view wins. */
  function nearestInstant(x, y) {
    let [nearest, distance] = [null, CLICK_PIXELS];
    time.forEach((moment, i) => {
      const [[fromX, fromY], [toX, toY]] = [place(i), place(i + 1)];
      const [alongX, alongY] = Number.isNaN(toX) ? [0, 0] : [toX - fromX, toY - fromY];
      const share = Math.min(Math.max(((x - fromX) * alongX + (y - fromY) * alongY) / (alongX ** 2 + alongY ** 2) || 0, 0), 1);
      const isOutOfView = moment < view.start || moment > view.end;
      const away = Math.hypot(fromX + share * alongX - x, fromY + share * alongY - y) + (isOutOfView ? 3 : 0);
      if (away < distance) [nearest, distance] = [share ? moment + share * (time[i + 1] - moment) : moment, away];
    });
    return nearest;
  }

  canvas.onclick = ({ offsetX, offsetY }) => {
    const instant = nearestInstant(offsetX, offsetY);
    if (instant === null) return;
    // In a long log, a pixel holds minutes. A red dot is what was aimed at.
    const away = (event) => Math.hypot(...middle(event).map((value, axis) => value - [offsetX, offsetY][axis]));
    const near = trip.events.filter((event) => away(event) <= EVENT_PIXELS).sort((a, b) => away(a) - away(b));
    const choices = [...trip.eventsAt(instant), ...near];
    const event = choices.find(({ harsh }) => harsh) ?? choices[0];
    if (event) view.select(event, Math.min(Math.max(instant, event.start), event.end - 0.01));
    else {
      view.mark(instant);
      view.centre(instant, Math.min(view.span, 120));
    }
    revealChart();
  };
}
