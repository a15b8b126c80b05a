// Mouse, fingers and keys on the chart. One pointer pans or marks, and two pinch.

const TAP_PIXELS = 6;

function followGestures(chart) {
  const { canvas, view } = chart;
  const held = new Map(); // by pointer: where it is, and the time that it took hold of
  let tapX = null;
  const takeHold = () => held.forEach((grip) => (grip.time = chart.timeAt(grip.x)));

  function pinch(a, b) {
    const span = (Math.abs(a.time - b.time) * chart.plotWidth) / Math.max(Math.abs(a.x - b.x), TAP_PIXELS);
    if (span) view.centre((a.time + b.time) / 2, span, ((a.x + b.x) / 2 - LEFT) / chart.plotWidth);
  }

  canvas.onpointerdown = (pointer) => {
    held.set(pointer.pointerId, { x: pointer.offsetX });
    takeHold();
    tapX = held.size === 1 ? pointer.offsetX : null;
    canvas.setPointerCapture(pointer.pointerId);
  };
  canvas.onpointermove = (pointer) => {
    const grip = held.get(pointer.pointerId);
    if (grip) {
      grip.x = pointer.offsetX;
      if (Math.abs(grip.x - tapX) >= TAP_PIXELS) tapX = null;
      if (held.size > 1) pinch(...held.values());
      else view.pan(grip.time - chart.timeAt(grip.x));
    }
    canvas.style.cursor = grip ? "grabbing" : chart.eventAt(pointer) ? "pointer" : "";
    if (pointer.pointerType !== "touch") view.point(chart.timeAt(pointer.offsetX));
  };
  canvas.onpointerup = (pointer) => {
    if (tapX === null) return;
    const [event, time] = [chart.eventAt(pointer), chart.timeAt(pointer.offsetX)];
    if (event) view.select(event);
    else view.mark(time, view.selected);
  };
  canvas.onlostpointercapture = (pointer) => {
    held.delete(pointer.pointerId);
    tapX = null;
    takeHold();
  };
  canvas.onpointerleave = () => view.point(null);
  // Two fingers that drift up or down must not scroll the page, which would end the pinch.
  canvas.addEventListener("touchmove", (move) => move.touches.length > 1 && move.cancelable && move.preventDefault(), {
    passive: false,
  });
  canvas.ondblclick = () => view.showAll();
  canvas.onwheel = (wheel) => {
    const sideways = Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY);
    if (!sideways && wheel.deltaY > 0 && view.span >= view.seconds) return; // nothing to zoom out: scroll the page
    wheel.preventDefault();
    if (sideways) view.pan((wheel.deltaX / chart.plotWidth) * view.span);
    else view.zoom(Math.exp(wheel.deltaY * (wheel.ctrlKey ? 0.01 : 0.003)), chart.timeAt(wheel.offsetX));
  };
  const keys = {
    ArrowLeft: () => view.pan(-view.span / 4),
    ArrowRight: () => view.pan(view.span / 4),
    ArrowUp: () => view.zoom(0.5),
    ArrowDown: () => view.zoom(2),
    Home: () => view.showAll(),
  };
  canvas.onkeydown = (press) => {
    if (!keys[press.key] || press.altKey) return;
    press.preventDefault();
    keys[press.key]();
  };
}
