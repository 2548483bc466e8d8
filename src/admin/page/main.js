// Asks the runtime for its status once a second, and keeps the page in step.

/** @import { History, Status } from "./types.js" */
import { byId, make, show } from "./dom.js";
import { pickLimit, showLimits } from "./limits.js";
import { actors, caps, disconnects, feeds, modes, orders, recent, refusals, verdict } from "./panels.js";
import { between, clock, say } from "./words.js";

const POLL_MS = 1000;
const ANSWER_WITHIN_MS = 4000;
const root = document.documentElement;

/** @type {?{status: Status, history: History}} */
let known = null;
/** @type {?("lost" | "denied")} Why the last poll failed, if it did. */
let lost = null;

const isDark = () => (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";

function render() {
  show(byId("language"), say("other_language"));
  show(byId("theme"), say(isDark() ? "to_light" : "to_dark"));
  document.body.classList.toggle("lost", lost !== null);
  const isDry = Object.values(known?.status.venues ?? {}).some((venue) => venue.dry_run);
  const warning = lost || known?.status.problems.length ? "⚠ " : "";
  document.title = `${warning}Moorline${isDry ? ` · ${say("dry_run")}` : ""}`;
  if (lost) {
    const detail = known && make("span", say("lost_detail", clock(known.status.time)));
    const advice = lost === "denied" && make("span.detail", say("denied_advice"));
    show(byId("verdict"), make("div.verdict.bad", make("p", make("b", say(lost)), detail, advice)));
  }
  if (!known) return;
  const { status, history } = known;
  if (!lost) show(byId("verdict"), verdict(status));
  show(byId("uptime"), say("up", between(status.started, status.time)));
  showLimits(status, history);
  for (const [id, panel] of Object.entries({ modes, orders, feeds, recent, refusals, caps, disconnects, actors })) {
    show(byId(id), ...panel(status));
  }
}

/** @param {string} path */
async function get(path) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`, { cause: reply.status });
  return reply.json();
}

async function poll() {
  try {
    const [status, history] = await Promise.all([get("status"), get("history")]);
    known = { status, history };
    lost = null;
  } catch (error) {
    lost = error instanceof Error && (error.cause === 401 || error.cause === 403) ? "denied" : "lost";
  }
  setTimeout(poll, POLL_MS);
  render();
}

/**
 * Recalls a choice, after storing `value` if there is one. A browser may refuse storage.
 * @param {string} name
 * @param {string} [value]
 */
function choice(name, value) {
  try {
    if (value) localStorage.setItem(name, value);
    return localStorage.getItem(name);
  } catch {
    return null;
  }
}

root.lang = choice("language") ?? (navigator.language.startsWith("ko") ? "ko" : "en");
const theme = choice("theme");
if (theme) root.dataset.theme = theme;
byId("language").addEventListener("click", () => {
  choice("language", (root.lang = root.lang === "ko" ? "en" : "ko"));
  render();
});
byId("theme").addEventListener("click", () => {
  choice("theme", (root.dataset.theme = isDark() ? "light" : "dark"));
  render();
});
byId("choices").addEventListener("click", ({ target }) => {
  const name = target instanceof Element && target.closest("button")?.dataset.limit;
  if (name) pickLimit(name);
  render();
});
render();
void poll();
