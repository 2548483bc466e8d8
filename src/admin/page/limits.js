// A card for each limit in use: its gauge, its chart and who spends it.

/** @import { History, Limit, Status } from "./types.js" */
import { byId, make, show, sized, titled } from "./dom.js";
import { between, clock, number, say, span } from "./words.js";

const MOST_SPENDERS = 8;
const BUSY = -1;

/** @typedef {{card: HTMLElement, top: HTMLElement, bottom: HTMLElement, chart: uPlot, max: number}} Card */
/** @type {Map<string, Card>} */
const cards = new Map();

/** @param {string} name A class whose `color` the style sheet sets. */
const colour = (name) => () => {
  const probe = document.body.appendChild(make(`i.${name}`));
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
};

/**
 * @param {HTMLElement} box
 * @param {() => number} max
 */
function makeChart(box, max) {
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
      y: { range: (_, __, most) => [0, Math.max(max(), most ?? 0)] },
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
      { ...axis, size: () => 14 + 7 * number(max()).length, splits: () => (max() % 2 ? [0, max()] : [0, max() / 2, max()]) },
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
  const chart = new uPlot(options, [[], []], box);
  const fit = () => chart.setSize({ width: box.clientWidth || 300, height: box.clientHeight || 100 });
  new ResizeObserver(fit).observe(box);
  return chart;
}

/** @param {string} name */
function cardFor(name) {
  const known = cards.get(name);
  if (known) return known;
  const [top, box, bottom] = [make("div"), make("div.chart"), make("div")];
  const card = make("article", make("div.card.limit", top, box, bottom));
  card.dataset.limit = name;
  const made = { card, top, bottom, max: 1, chart: makeChart(box, () => cards.get(name)?.max ?? 1) };
  cards.set(name, made);
  return made;
}

/**
 * @param {string} name Such as `upbit/ip/ticker/1s`.
 * @param {Limit} limit
 */
function heading(name, limit) {
  const [venue, ...parts] = name.split("/");
  const [scope, unit] = [parts[0], parts.slice(1, -1).join("/")];
  return make("h3", `${venue} ${unit} `, make("span.dim", `${say("per", span(limit.window_seconds))} · ${scope}`));
}

/** @param {Limit} limit */
function gauge(limit) {
  const ours = limit.used - limit.other_processes - limit.outsiders;
  const parts = Object.entries({ ours, other_processes: limit.other_processes, outsiders: limit.outsiders });
  return make("div.gauge", ...parts.map(([who, used]) => sized(make(`i.${who}`), used / limit.max)));
}

/** @param {Limit} limit */
function spenders(limit) {
  const ours = Object.entries(limit.spenders).filter(([, spend]) => spend.last_minute > 0);
  // By name within the list, so that rows of like spenders do not change places every second.
  const most = ours.sort(([, a], [, b]) => b.last_minute - a.last_minute).slice(0, MOST_SPENDERS);
  const total = ours.reduce((sum, [, spend]) => sum + spend.last_minute, 0);
  /** @type {(name: string, who: string, share: number, figure: string) => HTMLElement} */
  const row = (name, who, share, figure) =>
    make("li", titled(make("span", name), name), make("span", sized(make(`i.${who}`), share)), make("span", figure));
  const rows = most
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([name, { last_minute }]) =>
      row(name.startsWith("(") ? say(name) : name, "ours", last_minute / total, number(last_minute)),
    );
  if (ours.length > most.length) rows.push(make("li.dim", say("more", ours.length - most.length)));
  for (const who of /** @type {const} */ (["other_processes", "outsiders"])) {
    if (limit[who] > 0) rows.push(row(say(who), who, limit[who] / limit.max, say("in_window", number(limit[who]))));
  }
  return make("ul.spenders", ...(rows.length ? rows : [make("li.dim", say("nobody"))]));
}

/**
 * @param {string} name
 * @param {Limit} limit
 * @param {Status} status
 */
function fill(name, limit, status) {
  const card = cardFor(name);
  const pause = status.problems.find(({ until, subject }) => until && name.startsWith(`${subject}/`));
  const reading = status.quotas[name];
  /** @type {(label: string, ...value: (string | Node)[]) => HTMLElement} */
  const fact = (label, ...value) => make("div", make("dt", say(label)), make("dd", ...value));
  card.max = limit.max;
  show(
    card.top,
    heading(name, limit),
    make(
      "p.figure",
      make("b.used", number(limit.used)),
      make("span.dim", `/ ${number(limit.max)}`),
      pause?.until
        ? make("span.pill.bad", `${say(pause.kind)} · ${say("ends_in", between(status.time, pause.until))}`)
        : make("span.left", say("left", number(limit.left))),
    ),
    gauge(limit),
  );
  const age = reading && make("span.dim", ` (${say("ago", between(reading.time, status.time))})`);
  show(
    card.bottom,
    make(
      "dl",
      reading ? fact("venue_says", number(reading.used), age) : fact("venue_says", "–"),
      fact("queue", number(limit.queued)),
      fact("wait", `${span(limit.mean_wait_seconds)} / ${span(limit.longest_wait_seconds)}`),
    ),
    make("h4", say("spent_by")),
    spenders(limit),
  );
  return card.card;
}

/**
 * How much of a limit is taken, as a power of ten so that cards seldom change places: -1 is a tenth or more.
 * @param {Limit} limit
 */
function pressure(limit) {
  const spent = Object.values(limit.spenders).reduce((sum, spend) => sum + spend.last_minute, 0);
  const long = limit.window_seconds > 60;
  const ours = long ? limit.used : (spent * limit.window_seconds) / 60;
  const share = Math.min((ours + limit.other_processes + limit.outsiders) / limit.max, 0.99);
  return limit.queued > 0 ? BUSY : Math.max(Math.floor(Math.log10(share)), -5);
}

/**
 * @param {HTMLElement} box
 * @param {{name: string, limit: Limit}[]} limits
 * @param {Status} status
 * @param {History} history
 */
function showCards(box, limits, status, { times, used }) {
  const wanted = limits.map(({ name, limit }) => fill(name, limit, status));
  if (wanted.length !== box.children.length || wanted.some((card, index) => card !== box.children[index])) {
    box.replaceChildren(...wanted);
  }
  for (const { name } of limits) {
    // Before its first sample it was unused. A later hole is only a sample that came late.
    const first = used[name]?.findIndex((value) => value !== null) ?? times.length;
    cardFor(name).chart.setData([times, times.map((_, index) => (index < first ? 0 : used[name][index]))]);
  }
}

/**
 * The busy limits, or else the busiest one, stand open. The rest are a click away.
 * @param {Status} status
 * @param {History} history
 */
export function showLimits(status, history) {
  const all = Object.entries(status.venues).flatMap(([venue, { limits }]) =>
    Object.entries(limits).map(([name, limit]) => ({ name: `${venue}/${name}`, limit })),
  );
  const used = all.filter(({ name, limit }) => limit.permits + limit.used + limit.queued > 0 || name in history.used);
  const unused = all.filter((entry) => !used.includes(entry));
  used.sort((a, b) => pressure(b.limit) - pressure(a.limit));
  const open = Math.max(1, used.filter(({ limit }) => pressure(limit) >= BUSY).length);
  const quiet = used.slice(open);
  /** @type {(entry: {name: string, limit: Limit}) => HTMLElement} */
  const pill = ({ name, limit }) => make("span.pill", `${name} `, make("b", `${number(limit.used)}/${number(limit.max)}`));
  show(byId("limits-title"), say("limits"));
  showCards(byId("busy"), used.slice(0, open), status, history);
  show(byId("quiet-title"), say("quiet", all.length - used.length + quiet.length), make("div.pills", ...quiet.map(pill)));
  showCards(byId("quiet"), byId("more-limits").hasAttribute("open") ? quiet : [], status, history);
  show(byId("unused"), unused.length > 0 && make("h4", say("unused")), ...unused.map(pill));
}
