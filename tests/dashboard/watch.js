// Watches the dashboard at the given address, and prints a line for each thing that it has seen.
// tests/it/admin/browser.rs reads those lines, and makes the next thing happen.

import assert from "node:assert/strict";
import { launch } from "./browser.js";

const [url, bot, panic] = process.argv.slice(2);
const browser = await launch();
const page = await browser.newPage({ locale: "en", colorScheme: "light" });
page.setDefaultTimeout(45_000);

/** @type {string[]} */
const complaints = [];
page.on("console", (message) => message.type() === "error" && complaints.push(message.text()));
page.on("pageerror", (error) => complaints.push(error.message));
page.on("dialog", (dialog) => complaints.push(`a dialog: ${dialog.message()}`));
page.on("request", (request) => request.url().startsWith(url) || complaints.push(`fetched ${request.url()}`));

/** @type {(selector: string, text: string | RegExp) => Promise<void>} */
const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
const card = "article.limit";
const gaugeWidth = async () => (await page.locator(`${card} .gauge .ours`).boundingBox())?.width ?? 0;

await page.goto(url);
await sees("#verdict", "All is well");
await sees("#feeds .pill", "live");
await page.click('[data-limit="binance/ip/weight/1m"]');
await sees(`${card} .used`, /\d/);
const before = await gaugeWidth();
console.log("well");

while ((await gaugeWidth()) < before + 5) await page.waitForTimeout(100);
await sees(`${card} .spenders td`, bot);
console.log("gauge moved");

await sees("#feeds .pill", "stale");
await sees("#verdict", "Feed down: upbit");
console.log("stale");

await sees("#feeds .pill", "live");
await sees("#verdict", "All is well");
await sees("#recent li", /Feed down: upbit lasted/);
await sees("#disconnects", "network 1");
assert.equal(await page.locator("#disconnects .hit").count(), 1);
console.log("recovered");

await sees("#actors li.crashed", "restarts: 1");
await sees("#actors li.crashed", panic);
await sees("#recent li", "Actor restarted: strategy/fragile");
assert.equal(await page.locator("main script, main img").count(), 0);

const light = await background();
await page.click("#theme");
assert.notEqual(await background(), light);
await page.click("#language");
await sees("#verdict", "모두 정상입니다");
await page.click("#language");
await page.setViewportSize({ width: 360, height: 700 });
await page.waitForFunction(() => document.documentElement.scrollWidth <= 360);
assert.deepEqual(complaints, []);
console.log("restart shown");

await sees("#verdict", "Lost contact with the runtime");
await browser.close();
