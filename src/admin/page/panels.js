// Every part of the page but the limits. Each function returns the children of its panel.

/** @import { Incident, Status, Venue } from "./types.js" */
import { sayCause, sayChannel, sayDetail } from "./causes.js";
import { make, sized, table, titled, unannounced } from "./dom.js";
import { amount, between, callerName, clock, number, say, sayOr, span, weekday } from "./words.js";

const MOST_FEEDS = 60;
const MOST_RECENT = 30;
const WORST_FIRST = ["failed", "stale", "fallback", "connecting", "live", "closed"];
/** Kinds of incident that usually pass by themselves. */
const MILD = [
  ...["feed_down", "quota_refused", "call_refused", "calls_failing", "retries_exhausted", "waiting", "store_slow"],
  ...["bot_closed", "throttle", "halted", "restart", "disconnect", "order_settled"],
];

/** @param {Incident} incident */
const tone = ({ kind }) => (MILD.includes(kind) ? "warn" : "bad");

/** @param {Incident} incident */
const headline = ({ kind, subject }) => `${say(kind)}: ${subject}`;

/** @param {Status} status */
export function verdict({ problems, time }) {
  if (problems.length === 0) return make("div.verdict.good", make("p", make("b", say("well"))));
  const lines = problems.map((problem) => {
    const ends = problem.until ? ` · ${say("ends_in", between(time, problem.until))}` : "";
    const when = `${say("since", clock(problem.since))} (${between(problem.since, time)})${ends}`;
    const changing = [make("span", when), make("span.detail", sayDetail(problem))];
    return make("p", make("b", headline(problem)), ...changing.map(unannounced));
  });
  return make(`div.verdict.${problems.map(tone).includes("bad") ? "bad" : "warn"}`, ...lines);
}

/** @param {Status} status */
export function modes({ venues }) {
  return Object.entries(venues).map(([venue, { dry_run, read_only }]) =>
    dry_run
      ? make("span.mode.dry", make("b", `${venue} · ${say("dry_run")}`), ` ${say("pretended")}`)
      : make("span.mode", make("b", venue), ` · ${say(read_only ? "read_only" : "real_orders")}`),
  );
}

/** @param {Status} status */
export function refusals({ venues }) {
  const rows = Object.entries(venues).flatMap(([venue, { refusals }]) =>
    Object.entries(refusals).flatMap(([caller, reasons]) =>
      Object.entries(reasons).map(([reason, count]) => [
        make("div", make("b", callerName(caller)), " ", make("span.dim", venue)),
        sayOr(`refused_${reason}`, reason),
        number(count),
      ]),
    ),
  );
  const head = ["spender", "reason", "count"].map((key) => say(key));
  return rows.length ? [make("h2", say("refusals")), make("div.card.scrolls", table("table", head, rows))] : [];
}

/** @param {Status} status */
export function caps({ venues }) {
  const rows = Object.entries(venues).flatMap(([venue, { caps }]) =>
    caps.map(({ credential, name, currency, max, used, left }) => {
      const title = make("div", make("b", sayOr(name, name)), " ", make("span.dim", `${venue}/${credential}`));
      if (name === "max_order_value") return make("li", title, make("p", say("each_order", amount(max, currency))));
      const spent = make("span.dim", `${amount(used)} / ${amount(max)}`);
      const rest = make(Number(left) > 0 ? "span" : "span.bad", say("left", amount(left, currency)));
      const gauge = make("span.gauge", sized(make("i.ours"), Number(used) / Number(max)));
      return make("li", title, make("p", spent, rest), gauge);
    }),
  );
  return rows.length ? [make("h2", say("caps")), make("ul.card.caps", ...rows)] : [];
}

/** @param {Status} status */
export function orders({ venues }) {
  const rows = Object.entries(venues).flatMap(([venue, { unknown_orders }]) =>
    unknown_orders.map(({ id, side, symbol, owner, since, cause }) =>
      make(
        "li.bad",
        make("time", clock(since)),
        make("div", make("b", `${venue} ${symbol} ${say(side)} · ${owner}`), make("code", id), make("p.dim", sayCause(cause))),
      ),
    ),
  );
  return rows.length ? [make("h2", say("unknown_orders")), make("ol.card.events", ...rows)] : [];
}

/** @param {Status} status */
export function feeds({ venues }) {
  const all = Object.entries(venues).flatMap(([venue, { feeds }]) => feeds.map((feed) => ({ venue, ...feed })));
  all.sort((a, b) => WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state));
  const rows = all.slice(0, MOST_FEEDS).map((feed) => {
    const name = make("div", make("b", feed.symbol), " ", make("span.dim", `${feed.venue} ${sayChannel(feed.channel)}`));
    const counted = feed.channel !== "orders" && feed.state !== "failed";
    return [
      make("div", name, feed.error && make("p.dim", sayCause(feed.error))),
      make(`span.pill.${feed.state}`, say(feed.state)),
      span(feed.age_seconds),
      counted ? say("a_second", number(feed.rate)) : "–",
      span(feed.lag_seconds),
      counted && feed.channel !== "gateway" ? number(feed.gaps) : "–",
    ];
  });
  const head = ["feed", "state", "age", "rate", "lag", "gaps"].map((key) => say(key));
  const body = rows.length ? table("table.feeds", head, rows) : make("p.dim", say("no_feeds"));
  const more = all.length > rows.length && make("p.dim", say("more", all.length - rows.length));
  return [make("h2", say("feeds")), make("div.card.scrolls", body, more)];
}

/**
 * How an incident that is over has ended.
 * @param {Incident} incident
 */
function ending({ since, until, outcome }) {
  const length = between(since, until ?? since);
  if (outcome) return make(`span.pill.${outcome === "not_followed" ? "bad" : "good"}`, say(`ended_${outcome}`, length));
  return until !== since && make("span.pill.over", say("lasted", length));
}

/** @param {Status} status */
export function recent({ problems, recent }) {
  const all = [...problems, ...recent].sort((a, b) => Date.parse(b.since) - Date.parse(a.since));
  const rows = all.slice(0, MOST_RECENT).map((incident) => {
    const pill = problems.includes(incident) ? make(`span.pill.${tone(incident)}`, say("ongoing")) : ending(incident);
    const what = make("div", make("div", make("b", headline(incident)), " ", pill), make("p.dim", sayDetail(incident)));
    return make(`li.${tone(incident)}`, make("time", clock(incident.since)), what);
  });
  const body = rows.length ? make("ol.card.events", ...rows) : make("p.card.dim", say("no_recent"));
  return [make("h2", say("recent")), body];
}

/**
 * A venue's week, moved from UTC to the nearest whole hour of the viewer's time.
 * @param {Venue["disconnects"]} disconnects
 * @param {number} offset In hours.
 */
function week({ by_hour }, offset) {
  const counts = by_hour.flat();
  const [hours, most] = [[...Array(24).keys()], Math.max(...counts)];
  const days = by_hour.flatMap((_, day) => [
    make("span", weekday(day)),
    ...hours.map((hour) => {
      const count = counts[(day * 24 + hour - offset + counts.length) % counts.length];
      const cell = sized(make(count ? "i.hit" : "i"), count / most);
      return titled(cell, `${weekday(day)} ${hour}:00 · ${count}`);
    }),
  ]);
  return make("div.week", ...days, make("span"), ...[0, 6, 12, 18].map((hour) => make("span.hour", `${hour}:00`)));
}

/** @param {Status} status */
export function disconnects({ venues }) {
  const offset = Math.round(-new Date().getTimezoneOffset() / 60);
  const zone = `UTC${offset ? offset.toLocaleString("en", { signDisplay: "always" }) : ""}`;
  const cards = Object.entries(venues).flatMap(([venue, { disconnects }]) => {
    const causes = Object.entries(disconnects.by_cause).sort(([, a], [, b]) => b - a);
    const pills = causes.map(([cause, count]) => make("span.pill", `${say(`cause_${cause}`)} ${number(count)}`));
    const body = [make("h3.pills", venue, ...pills), make("h4", say("local_hours", zone))];
    return causes.length ? [make("div.card", ...body, week(disconnects, offset))] : [];
  });
  return [make("h2", say("disconnects")), ...(cards.length ? cards : [make("p.card.dim", say("no_disconnects"))])];
}

/**
 * The actors whose names begin with `prefix`, as nested lists.
 * @param {string} prefix
 * @param {string[]} names
 * @param {Status} status
 * @returns {HTMLElement}
 */
function branch(prefix, names, status) {
  const heads = new Set(names.map((name) => name.slice(prefix.length).split("/")[0]));
  const items = [...heads].map((head) => {
    const name = prefix + head;
    const below = names.filter((other) => other.startsWith(`${name}/`));
    const crashes = Object.hasOwn(status.crashes, name) ? status.crashes[name] : null;
    const state = crashes?.failed ? "bad" : crashes ? "warn" : "good";
    return make(
      below.length ? "li.group" : crashes ? "li.crashed" : "li",
      make(names.includes(name) ? `span.actor.${state}` : "span.dim", head),
      crashes && make(`span.pill.${state}`, crashes.failed ? say("failed") : say("restarts", crashes.restarts)),
      crashes && make("p.dim", `${clock(crashes.last_time)} ${sayCause(crashes.last_cause)}`),
      below.length > 0 && branch(`${name}/`, below, status),
    );
  });
  return make("ul", ...items);
}

/** @param {Status} status */
export function actors(status) {
  const failed = Object.keys(status.crashes).filter((name) => status.crashes[name].failed);
  const names = [...new Set([...status.actors, ...failed])].sort();
  return [make("h2", say("actors")), make("div.card.tree", branch("", names, status))];
}
