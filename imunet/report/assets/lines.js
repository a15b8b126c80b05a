// One signal as a line or, where the page holds only the range of each run of samples, as a band.

const DECIMALS = { g: 2, "°/s": 1, "km/h": 0 };

/** The points of a line to draw. Where many share a pixel, only their lowest and highest remain. */
function visiblePoints(times, values, view, pixels) {
  const [first, last] = indicesOver(times, view.start, view.end);
  const points = [];
  for (let i = first; i < last; ) {
    let [low, high] = [i, i];
    const pixelEnd = times[i] + view.span / pixels;
    let broken = Number.isNaN(values[i]);
    for (i++; i < last && times[i] < pixelEnd; i++) {
      if (Number.isNaN(values[i])) broken = true;
      else {
        if (!(values[i] >= values[low])) low = i;
        if (!(values[i] <= values[high])) high = i;
      }
    }
    for (const index of low < high ? [low, high] : low > high ? [high, low] : [low]) {
      points.push([times[index], values[index]]);
    }
    if (broken) points.push([times[i - 1], NaN]);
  }
  return points;
}

/** The runs of a band to draw, as start, end, low and high. Those that share a pixel are joined. */
function visibleRuns({ time, ends }, { values, highs }, view, pixels) {
  const [first, last] = indicesOver(time, view.start, view.end);
  const runs = [];
  for (let i = first; i < last; i++) {
    if (Number.isNaN(values[i]) || ends[i] < view.start || time[i] > view.end) continue;
    const run = runs.at(-1);
    if (run && time[i] < run[0] + view.span / pixels) {
      run.splice(1, 3, ends[i], Math.min(run[2], values[i]), Math.max(run[3], highs[i]));
    } else runs.push([time[i], ends[i], values[i], highs[i]]);
  }
  return runs;
}

function strokeLine(pen, points, x, y) {
  pen.beginPath();
  points.forEach(([time, value], at) => {
    if (!Number.isFinite(points[at - 1]?.[1])) pen.moveTo(x(time) - 0.1, y(value));
    pen.lineTo(x(time), y(value)); // a canvas ignores NaN
  });
  pen.stroke();
}

function fillBand(pen, runs, runSeconds, x, y) {
  pen.beginPath();
  runs.forEach(([start, end, low, high], at) => {
    const next = runs[at + 1]?.[0];
    const right = x(next - end < runSeconds ? next : end);
    pen.rect(x(start), y(high) - 0.5, Math.max(right - x(start), 1), y(low) - y(high) + 1);
  });
  pen.fill();
}

/** A line's value at `time` as text, or a band's range there. Nothing in a gap. */
function valueAt(panel, line, time) {
  const index = countUpTo(panel.time, time) - 1;
  const until = panel.ends ? panel.ends[index] + panel.runSeconds / 2 : panel.time.at(-1);
  if (!(time <= until) || !Number.isFinite(line.values[index])) return "";
  const decimals = DECIMALS[panel.unit];
  const ends = [line.values, line.highs ?? line.values].map((values) => figure(values[index], decimals));
  return [...new Set(ends)].join(" to ");
}
