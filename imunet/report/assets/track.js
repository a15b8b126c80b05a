// The track, coloured by state. It frames the span of time that the chart shows.

const LEAST_METRES = 120;
const MARGIN = 22;

function showTrack(canvas, trip, view) {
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
    const share = (moment - time[i]) / (time[i + 1] - time[i]);
    const [from, to] = [place(i), place(i + 1)];
    return share ? from.map((value, axis) => value + share * (to[axis] - value)) : from;
  }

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
    const middle = (event) => placeAt((event.start + event.end) / 2);
    const harsh = trip.events.filter((event) => event.harsh && event.end > view.start && event.start < view.end);
    const [radius, rim] = harsh.length > 30 ? [1, HARSH] : [4.5, "#fff"];
    for (const event of harsh) dot(pen, middle(event), radius, HARSH, rim);
    if (view.selected) dot(pen, middle(view.selected), 9, "transparent", INK);
    dot(pen, place(first), 4, "#fff", INK);
    dot(pen, place(last - 1), 4.5, INK);

    const metres = roundStep(35 / scale);
    box(pen, INK, 10, height - 10, metres * scale, 2);
    write(pen, INK, metres < 1000 ? `${metres} m` : `${metres / 1000} km`, 10, height - 19);
  }

  keepDrawn(canvas, view, draw, (pen) => dot(pen, placeAt(view.cursor), 5, "#1b4f9c"));

  canvas.onclick = ({ offsetX, offsetY }) => {
    let [nearest, distance] = [null, 25];
    time.forEach((moment, i) => {
      const [x, y] = place(i);
      const away = Math.hypot(x - offsetX, y - offsetY);
      if (away < distance) [nearest, distance] = [moment, away];
    });
    if (nearest !== null) view.centre(nearest, Math.min(view.span, 120));
  };
}
