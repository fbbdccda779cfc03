// One plot: drawing it, zooming it, hiding its series, and pointing at its runs.

const AXES = ["xaxis", "yaxis"];
const REACH_PIXELS = { mouse: 14, finger: 28 };

class Plot {
  // `view` is what the reader has changed: each zoomed axis's range, and the hidden series.
  constructor(card, view = { ranges: {}, hidden: [] }) {
    this.card = card;
    this.view = view;
    this.element = card.querySelector("div.plot");
    this.figure = page.plots[this.element.id.slice("plot-".length)];
    this.isDrawn = false;
    this.marks = [];
    this.listenToControls();
    this.listenToPointer();
  }

  async draw() {
    const { data, layout } = inTheme(this.figure);
    hideSeries(data, this.view.hidden);
    for (const [name, range] of Object.entries(this.view.ranges)) {
      Object.assign(layout[name], { range: [...range], autorange: false });
      if (layout[name].type === "log") {
        const tickvals = logTicks(range);
        Object.assign(layout[name], { tickvals, ticktext: tickvals.map((tick) => short(tick, 7)) });
      }
    }
    // The page has its own legend, tooltip and buttons, which cover no data.
    Object.assign(layout, { showlegend: false, hovermode: false, dragmode: "zoom" });
    const config = { responsive: true, displayModeBar: false, showTips: false, doubleClick: false };
    const isFirst = !this.isDrawn;
    this.isDrawn = true;
    await Plotly.react(this.element, data, layout, config);
    if (isFirst) this.listenToPlotly();
    this.showView();
    this.measure();
  }

  showView() {
    const isZoomed = Object.keys(this.view.ranges).length > 0;
    this.card.querySelector(".reset").hidden = !isZoomed;
    this.card.querySelector(".export-note").hidden = !isZoomed && !this.view.hidden.length;
    for (const entry of this.card.querySelectorAll("[data-group]")) {
      entry.setAttribute("aria-pressed", !this.view.hidden.includes(entry.dataset.group));
    }
  }

  measure() {
    this.marks = findMarks(this.element);
    this.highlight();
  }

  highlight(pointed = null) {
    if (!this.element._fullLayout) return;
    const overlay = this.card.querySelector(".overlay");
    drawHighlight(overlay, plotArea(this.element), this.marks, chosenRun, pointed);
  }

  resetZoom() {
    this.view.ranges = {};
    this.draw();
  }

  listenToPlotly() {
    this.element.on("plotly_afterplot", () => this.measure());
    this.element.on("plotly_doubleclick", () => this.resetZoom());
    this.element.on("plotly_relayout", (change) => {
      const keys = Object.keys(change);
      const zoomed = AXES.filter((name) => keys.some((key) => key.startsWith(`${name}.range`)));
      for (const name of zoomed) this.view.ranges[name] = [...this.element.layout[name].range];
      if (!zoomed.length) return;
      this.allowTouchZoom(false);
      this.draw();
    });
  }

  listenToControls() {
    this.card.querySelector(".reset").addEventListener("click", () => this.resetZoom());
    this.card.querySelector(".zoom").addEventListener("click", () => this.allowTouchZoom(!this.zoomsByTouch));
    for (const entry of this.card.querySelectorAll("[data-group]")) {
      entry.addEventListener("click", () => {
        const { hidden } = this.view;
        const { group } = entry.dataset;
        this.view.hidden = hidden.includes(group) ? hidden.filter((each) => each !== group) : [...hidden, group];
        this.draw();
      });
    }
    addEventListener("run-chosen", () => this.highlight());
    darkTheme.addEventListener("change", () => this.isDrawn && this.draw());
  }

  allowTouchZoom(isAllowed) {
    this.zoomsByTouch = isAllowed;
    const button = this.card.querySelector(".zoom");
    button.setAttribute("aria-pressed", isAllowed);
    button.textContent = isAllowed ? "Drag to zoom" : "Zoom";
  }

  listenToPointer() {
    const frame = this.element.parentElement;
    let reach = REACH_PIXELS.mouse;
    frame.addEventListener("pointerover", (event) => {
      reach = event.pointerType === "mouse" ? REACH_PIXELS.mouse : REACH_PIXELS.finger;
    });
    // Plotly would take every swipe for a zoom, so it sees none unless one has been asked for.
    const keepFromPlotly = (event) => this.zoomsByTouch || event.stopPropagation();
    frame.addEventListener("touchstart", keepFromPlotly, { capture: true, passive: true });
    frame.addEventListener("mousemove", (event) => this.pointAt(event.buttons ? null : event, reach));
    frame.addEventListener("mouseleave", () => this.pointAt(null));
    // Plotly repeats a click, and a zoom may end in one. So a press counts once, if it stays put.
    let press = null;
    frame.addEventListener("pointerdown", (event) => (press = event), { capture: true });
    frame.addEventListener("click", (event) => {
      const moved = press ? Math.hypot(event.clientX - press.clientX, event.clientY - press.clientY) : Infinity;
      press = null;
      if (moved > reach / 2) return;
      toggleRun(this.markAt(event, reach)?.name);
      this.pointAt(event, reach);
    });
  }

  markAt({ clientX, clientY }, reach) {
    if (!this.marks.length) return null;
    const { left, top } = this.element.getBoundingClientRect();
    const [x, y] = [clientX - left, clientY - top];
    const isInside = distanceToBox(plotArea(this.element), x, y) < 6;
    return isInside ? nearestMark(this.marks, x, y, reach) : null;
  }

  pointAt(event, reach) {
    const mark = event && this.markAt(event, reach);
    this.highlight(mark);
    if (mark) showTooltip(describeMark(this.element, mark), event.clientX, event.clientY);
    else hideTooltip();
  }
}

// A series goes with its colour's entry in the legend or its shape's, and a cross with its run.
function hideSeries(traces, hidden) {
  for (const trace of traces) {
    const groups = [trace.legendgroup, trace.meta?.kind ?? ""];
    trace.visible = !groups.some((group) => hidden.includes(plainText(group)));
  }
  const crosses = traces.find((trace) => trace.marker?.symbol === "x-thin");
  if (!crosses) return;
  const shown = new Set(traces.flatMap((trace) => (trace.visible && trace !== crosses && trace.text) || []));
  const isKept = crosses.text.map((name) => shown.has(name));
  for (const key of ["x", "y", "text"]) crosses[key] = crosses[key].filter((_, i) => isKept[i]);
}

// One at a time, always the nearest to the screen, so that a long page answers at once.
async function drawAll(plots) {
  const away = (plot) => Math.abs(plot.card.getBoundingClientRect().top - innerHeight / 4);
  const waiting = [...plots];
  while (waiting.length) {
    waiting.sort((one, other) => away(one) - away(other));
    await waiting.shift().draw();
    await new Promise((resolve) => setTimeout(resolve));
  }
}
