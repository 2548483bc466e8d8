// One limit in full, above a list of them all. Neither changes size with the figures, so the page does not jump.

/** @import { History, Limit, Status } from "./types.js" */
import { drawChart } from "./chart.js";
import { byId, make, show, sized, table } from "./dom.js";
import { between, callerName, number, say, sayOr, span } from "./words.js";

/** @typedef {{name: string, limit: Limit}} Entry */

/** The limit that the viewer has picked. Until then the busiest is shown. */
let picked = "";
let shown = "";

/** @param {string} name */
export function pickLimit(name) {
  picked = name;
}

/** @param {Entry} entry Its name is such as `upbit/account:main/order/1s`. */
function title({ name, limit }) {
  const [venue, scope, ...rest] = name.split("/");
  const unit = rest.slice(0, -1).join("/");
  const whose = scope === "ip" ? "IP" : say("account", scope.replace(/^account:/, ""));
  const window = `${say("per", span(limit.window_seconds))} · ${whose}`;
  return [make("b", `${venue} ${sayOr(`limit_${unit}`, unit)}`), " ", make("span.dim", window)];
}

/**
 * Whose spend counts against the window now.
 * @param {Limit} limit
 */
function parts({ used, other_processes, ended_processes, outsiders }) {
  const ours = Math.max(0, used - other_processes - ended_processes - outsiders);
  return Object.entries({ ours, other_processes, ended_processes, outsiders });
}

/** @param {Limit} limit */
function gauge(limit) {
  return make("span.gauge", ...parts(limit).map(([who, used]) => sized(make(`i.${who}`), used / limit.max)));
}

/** @param {Limit} limit */
function legend(limit) {
  const items = parts(limit).map(([who, used]) =>
    make(used ? "li" : "li.dim", make(`i.${who}`), make("span", say(who)), make("span", number(used))),
  );
  return make("ul.legend", ...items);
}

/** @param {Limit} limit */
function spenders(limit) {
  const all = Object.entries(limit.spenders).filter(([, spend]) => spend.last_hour + spend.longest_wait_seconds > 0);
  const total = all.reduce((sum, [, spend]) => sum + spend.last_hour, 0);
  // By share to the nearest tenth, so that like spenders do not change places every second.
  const rank = (/** @type {number} */ spent) => Math.round((10 * spent) / (total || 1));
  all.sort(([, a], [, b]) => rank(b.last_hour) - rank(a.last_hour));
  const rows = all.map(([name, { last_minute, last_hour, queued, longest_wait_seconds }]) => [
    make("div", callerName(name), sized(make("i.ours"), last_hour / total)),
    number(last_minute),
    number(last_hour),
    make(queued && longest_wait_seconds >= 1 ? "span.warn" : "span", span(longest_wait_seconds)),
  ]);
  const head = ["spender", "last_minute", "last_hour", "longest_wait"].map((key) => say(key));
  return [table("table", head, rows), rows.length === 0 && make("p.dim", say("nobody"))];
}

/**
 * When the pause that covers this limit ends, if there is one.
 * @param {string} name
 * @param {Status} status
 */
function pausedUntil(name, { problems }) {
  return problems.find(({ until, subject }) => until && name.startsWith(`${subject}/`))?.until;
}

/**
 * @param {Entry} entry
 * @param {Status} status
 */
function figures(entry, status) {
  const { name, limit } = entry;
  const until = pausedUntil(name, status);
  const reading = status.quotas[name];
  const age = reading && make("span.dim", ` (${say("ago", between(reading.time, status.time))})`);
  /** @type {(label: string, ...value: (string | Node)[]) => HTMLElement} */
  const fact = (label, ...value) => make("div", make("dt", say(label)), make("dd", ...value));
  return [
    make("h3", ...title(entry)),
    make(
      "p.figure",
      make("b.used", number(limit.used)),
      make("span.dim", `/ ${number(limit.max)}`),
      until
        ? make("span.pill.bad", say("paused_for", between(status.time, until)))
        : make("span", say("left", number(limit.left))),
    ),
    gauge(limit),
    legend(limit),
    make(
      "dl",
      reading ? fact("venue_says", number(reading.used), age) : fact("venue_says", "–"),
      fact("queue", number(limit.queued)),
      fact("wait", `${span(limit.mean_wait_seconds)} / ${span(limit.longest_wait_seconds)}`),
    ),
  ];
}

/**
 * How much of a limit is taken, as a power of ten so that limits seldom change places. A queue ranks above all.
 * @param {Limit} limit
 */
function pressure(limit) {
  if (limit.queued > 0 && limit.longest_wait_seconds >= 1) return 0;
  if (limit.permits + limit.used === 0) return -9;
  const spent = Object.values(limit.spenders).reduce((sum, spend) => sum + spend.last_minute, 0);
  const others = limit.other_processes + limit.ended_processes + limit.outsiders;
  const used = limit.window_seconds > 60 ? limit.used : others + (spent * limit.window_seconds) / 60;
  return Math.max(Math.floor(Math.log10(Math.min(used / limit.max, 0.99))), -5);
}

/**
 * @param {Entry} entry
 * @param {Status} status
 */
function choice(entry, status) {
  const { name, limit } = entry;
  const used = `${number(limit.used)}/${number(limit.max)}`;
  const figure = pausedUntil(name, status) ? make("span.bad", say("paused")) : make("span", used);
  const button = make("button", ...title(entry), figure, gauge(limit));
  button.dataset.limit = name;
  button.ariaPressed = String(name === shown);
  return button;
}

/**
 * @param {Status} status
 * @param {History} history
 */
export function showLimits(status, history) {
  const all = Object.entries(status.venues).flatMap(([venue, { limits }]) =>
    Object.entries(limits).map(([name, limit]) => ({ name: `${venue}/${name}`, limit })),
  );
  all.sort((a, b) => pressure(b.limit) - pressure(a.limit));
  const stays = (/** @type {Entry} */ { name, limit }) => name === shown && pressure(limit) === pressure(all[0].limit);
  const entry = all.find(({ name }) => name === picked) ?? all.find(stays) ?? all.at(0);
  byId("limits").hidden = !entry;
  if (!entry) return;
  shown = entry.name;
  show(byId("limits-title"), say("limits"));
  show(byId("figures"), ...figures(entry, status));
  show(byId("spenders"), ...spenders(entry.limit));
  show(byId("choices"), ...all.map((other) => choice(other, status)));
  drawChart(history.times, history.used[shown] ?? [], entry.limit.max);
}
