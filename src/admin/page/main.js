// Asks the runtime for its status once a second, and keeps the page in step.

/** @import { History, Status } from "./types.js" */
import { byId, make, show } from "./dom.js";
import { showLimits } from "./limits.js";
import { actors, disconnects, feeds, orders, recent, verdict } from "./panels.js";
import { between, clock, say } from "./words.js";

const POLL_MS = 1000;
const ANSWER_WITHIN_MS = 4000;
const root = document.documentElement;

/** @type {?{status: Status, history: History}} */
let known = null;
let lost = false;

const isDark = () => (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";

function render() {
  show(byId("language"), say("other_language"));
  show(byId("theme"), say(isDark() ? "to_light" : "to_dark"));
  document.body.classList.toggle("lost", lost);
  document.title = lost || known?.status.problems.length ? "⚠ Moorline" : "Moorline";
  if (lost) {
    const detail = known && make("span", say("lost_detail", clock(known.status.time)));
    show(byId("verdict"), make("div.verdict.bad", make("p", make("b", say("lost")), detail)));
  }
  if (!known) return;
  const { status, history } = known;
  if (!lost) show(byId("verdict"), verdict(status));
  show(byId("uptime"), say("up", between(status.started, status.time)));
  showLimits(status, history);
  for (const [id, panel] of Object.entries({ orders, feeds, recent, disconnects, actors })) {
    show(byId(id), ...panel(status));
  }
}

/** @param {string} path */
async function get(path) {
  const reply = await fetch(path, { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
  if (!reply.ok) throw new Error(`HTTP ${reply.status}`);
  return reply.json();
}

async function poll() {
  try {
    const [status, history] = await Promise.all([get("status"), get("history")]);
    [known, lost] = [{ status, history }, false];
  } catch {
    lost = true;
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
byId("more-limits").addEventListener("toggle", render);
render();
void poll();
