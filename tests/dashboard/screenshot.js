// Usage: node screenshot.js URL FILE [WIDTH] [light|dark] [en|ko]

import { launch } from "./browser.js";

const [url, path, width = "1280", scheme = "light", locale = "en"] = process.argv.slice(2);
const browser = await launch();
const colorScheme = scheme === "dark" ? "dark" : "light";
const page = await browser.newPage({ viewport: { width: Number(width), height: 600 }, colorScheme, locale });
await page.goto(url);
await page.locator("article canvas").first().waitFor();
await page.waitForTimeout(500);
await page.screenshot({ path, fullPage: true });
await browser.close();
