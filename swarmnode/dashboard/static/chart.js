// <line-chart>: a uPlot that follows its `spec`, its width and the theme.
// A spec has `series` ({label, colour, points, ...}), `x` ({label, show, time}) and `y` ({show, whole, free}).

import { DASH } from "./format.js";
import { colour, isDark } from "./theme.js";

const WHOLE = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
const SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, ...WHOLE.map((hours) => 3600 * hours)];

class LineChart extends HTMLElement {
  #spec;
  #plot;
  #shape;
  #watcher = new ResizeObserver(() => requestAnimationFrame(() => this.#draw()));

  get spec() {
    return this.#spec;
  }

  set spec(spec) {
    this.#spec = spec;
    this.#draw();
  }

  connectedCallback() {
    this.#watcher.observe(this);
  }

  disconnectedCallback() {
    this.#watcher.disconnect();
    this.#plot?.destroy();
    this.#plot = this.#shape = null;
  }

  #draw() {
    if (!this.clientWidth) return;
    const { series, x, y } = this.#spec;
    const data = uPlot.join(series.map(({ points }) => [points.map(([x]) => x), points.map(([, y]) => y)]));
    const size = { width: this.clientWidth, height: this.clientHeight };
    const shape = JSON.stringify([isDark(), size, x.time, y.free, series.map(({ label, colour }) => [label, colour])]);
    if (shape === this.#shape) return this.#plot.setData(data);
    this.#plot?.destroy();
    this.#shape = shape;
    this.#plot = new uPlot({ ...size, ...options(this.#spec) }, data, this);
  }
}

function options({ series, x, y }) {
  const axis = {
    stroke: colour("muted"),
    font: `12px ${getComputedStyle(document.body).fontFamily}`,
    ticks: { show: false },
  };
  const labels = (show) => (_, ticks) => ticks.map(show);
  return {
    padding: [10, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { size: 7 } },
    scales: {
      x: {
        time: x.time === "calendar",
        range: (_, low, high) => (high > low ? [low, high] : [low - 1, high + 1]),
      },
      y: { range: (_, low, top) => yRange(y, low, top) },
    },
    axes: [
      {
        ...axis,
        size: 28,
        space: x.time ? 96 : 70,
        grid: { show: false },
        values: labels(x.show),
        ...(x.time === "calendar" ? {} : { incrs: x.time ? SECONDS : WHOLE }),
      },
      {
        ...axis,
        size: 46,
        space: 40,
        grid: { stroke: colour("line"), width: 1 },
        values: labels(y.whole ? y.show : (value) => (y.free ? `${value}` : `${+(100 * value).toFixed(1)}%`)),
        ...(y.whole ? { incrs: WHOLE } : {}),
      },
    ],
    series: [{}, ...series.map(line)],
    plugins: [readout(series, x, y)],
  };
}

function yRange({ whole, free }, low, top) {
  if (free) return uPlot.rangeNum(low, top, 0.1, true);
  return [0, whole ? Math.ceil(1.1 * top + 0.1) : Math.min(1.02, 1.15 * top + 0.02)];
}

function line({ colour: name, faint, dashed, dots, area }) {
  const stroke = colour(name);
  return {
    stroke: faint ? `${stroke}40` : stroke,
    width: faint || dashed ? 1.25 : 2,
    spanGaps: !area,
    dash: dashed ? [6, 5] : undefined,
    fill: area ? `${stroke}22` : undefined,
    paths: area ? uPlot.paths.stepped({ align: 1 }) : undefined,
    points: {
      size: 6,
      fill: stroke,
      show: (plot, place) => plot.data[place].filter((value) => value != null).length <= (dots ? 40 : 1),
    },
  };
}

/** The values under the pointer. Series have points at different places, so each gives its latest. */
function readout(series, x, y) {
  const box = Object.assign(document.createElement("div"), { className: "readout", hidden: true });
  function setCursor({ cursor: { idx, left }, data, over }) {
    box.hidden = idx == null;
    if (box.hidden) return;
    const rows = series.flatMap(({ label }, n) => {
      const value = data[n + 1].slice(0, idx + 1).findLast((one) => one != null);
      return label ? `${label}: ${value == null ? DASH : y.show(value)}` : [];
    });
    box.textContent = [`${x.label} ${x.show(data[0][idx])}`, ...rows].join("\n");
    box.style.left = `${left > over.clientWidth / 2 ? left - box.offsetWidth - 12 : left + 12}px`;
  }
  return { hooks: { init: (plot) => plot.over.append(box), setCursor } };
}

customElements.define("line-chart", LineChart);
