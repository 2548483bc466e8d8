// The chart of one limit's use over the last hour.

import { byId, make } from "./dom.js";
import { clock, number } from "./words.js";

/** @type {?uPlot} */
let chart = null;
let max = 1;

/** @param {string} name A class whose `color` the style sheet sets. */
const colour = (name) => () => {
  const probe = document.body.appendChild(make(`i.${name}`));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
};

/** @param {HTMLElement} box */
function makeChart(box) {
  const grid = { stroke: colour("chart-grid"), width: 1 };
  const axis = { stroke: colour("dim"), font: "11px system-ui, sans-serif", ticks: { show: false }, grid };
  /** @type {uPlot.Options} */
  const options = {
    width: 300,
    height: 100,
    padding: [8, 28, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - 20), last] },
      y: { range: (_, __, most) => [0, Math.max(max, most ?? 0)] },
    },
    axes: [
      {
        ...axis,
        size: 22,
        space: 90,
        grid: { show: false },
        values: (_, times, __, ___, step) =>
          times.map((time) => new Date(time * 1000).toTimeString().slice(0, step < 60 ? 8 : 5)),
      },
      { ...axis, size: () => Math.max(30, 14 + 7 * number(max).length), splits: () => (max % 2 ? [0, max] : [0, max / 2, max]) },
    ],
    series: [
      {},
      { stroke: colour("chart-line"), fill: colour("chart-fill"), width: 1.5, spanGaps: true, points: { show: false } },
    ],
    hooks: {
      setCursor: [
        ({ cursor: { idx }, data: [times, used] }) => {
          box.title = typeof idx === "number" ? `${clock(times[idx] * 1000)}  ${used[idx] ?? "–"}` : "";
        },
      ],
    },
  };
  const made = new uPlot(options, [[], []], box);
  const fit = () => made.setSize({ width: box.clientWidth || 300, height: box.clientHeight || 100 });
  new ResizeObserver(fit).observe(box);
  return made;
}

/**
 * @param {number[]} times
 * @param {(?number)[]} used
 * @param {number} limit
 */
export function drawChart(times, used, limit) {
  max = limit;
  chart ??= makeChart(byId("chart"));
  // Before its first sample it was unused. A later hole is only a sample that came late.
  const first = used.findIndex((value) => value !== null);
  chart.setData([times, times.map((_, index) => (first < 0 || index < first ? 0 : used[index]))]);
}
