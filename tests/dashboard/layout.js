// Checks the page at each width and in each language, while tests/it/admin/browser.rs keeps a runtime in trouble.
// Usage: node layout.js URL [FOLDER], where FOLDER gets a screenshot of each.

import { launch } from "./browser.js";

const [url, folder] = process.argv.slice(2);
const BOTS = ["freqtrade-momentum-btc-usdt-live", "freqtrade-momentum-btc-usdt-paper"];

/** What each part of the page must say, in English and in Korean. */
const EXPECTED = [
  ["#modes .dry", /binance.*DRY RUN/, /binance.*모의 실행/],
  ["#modes :not(.dry)", /upbit.*real orders/, /upbit.*실제 주문/],
  ["#verdict", /refused for lack of quota: upbit.*-paper ×\d/, /한도 부족.*-paper ×\d/],
  ["#verdict", /Cap refuses orders: upbit\/main.*max_period_value/, /상한에 걸려.*주문 금액/],
  ["#verdict", /Waiting: upbit\/patient.*ip\/candle\/10m is at/, /대기 중.*호출이 한도를 기다리는 중/],
  ["#refusals tr", /-paper.*no quota\d/, /-paper.*한도 부족\d/],
  ["#caps", /max_period_value.*550,000 KRW left/, /기간 주문 금액.*550,000 KRW 남음/],
  [".limit h3", /upbit candle.*per 10 min/, /upbit 캔들.*10분당/],
  [".limit dl", /Wait.*\/ (\d\d|\d min.*) s/, /대기.*\/ (\d\d|\d분.*)초/],
  [".spenders tr", /patient.*\d s/, /patient.*\d초/],
  ["#feeds", /KRW-BTC upbit trades/, /KRW-BTC upbit 체결/],
  ["#recent li", /Socket lost.*back after/, /소켓 끊김.*다시 연결됨.*(상대가 연결을 끊음|종료 프레임)/],
  ["#recent li", /End of an unknown order: upbit open/, /결과 불명 주문 확인: upbit 미체결/],
];

/** Runs in the page. Lists the text that is cut off, or lies beyond the right edge of its card. */
function cutOff() {
  const faults = document.documentElement.scrollWidth > innerWidth ? ["the page scrolls sideways"] : [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (texts.nextNode()) {
    range.selectNodeContents(texts.currentNode);
    const { right, width } = range.getBoundingClientRect();
    const box = texts.currentNode.parentElement?.closest("td, th, li, button, .card, body");
    const card = box?.closest(".card") ?? box;
    const edge = Math.min(...[box, card].map((around) => around?.getBoundingClientRect().right ?? 0));
    if (width > 0 && right > edge + 1) faults.push(`cut off: ${texts.currentNode.textContent}`);
  }
  return faults;
}

/**
 * @param {import("playwright-core").Page} page
 * @param {string} language
 * @param {string} name
 */
async function check(page, language, name) {
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  /** @type {(selector: string, text: string | RegExp) => Promise<unknown>} */
  const sees = (selector, hasText) =>
    page.locator(selector, { hasText }).first().waitFor().catch(() => faults.push(`${selector} lacks ${hasText}`));
  await page.goto(url);
  await Promise.all([
    ...EXPECTED.map(([selector, ...texts]) => sees(String(selector), texts[language === "ko" ? 1 : 0])),
    ...BOTS.map((bot) => sees(".spenders", bot)),
  ]);
  faults.push(...(await page.evaluate(cutOff)));
  if ((await page.getAttribute("#verdict", "aria-live")) !== "polite") faults.push("the top line is not announced");
  if (folder) await page.screenshot({ path: `${folder}/${name}.png`, fullPage: true });

  // Every limit becomes busy, other processes appear, and the spenders have all been idle for a minute.
  const height = async () => (await page.locator("section.limits").boundingBox())?.height;
  const before = await height();
  await page.route("**/status", async (route) => {
    const status = await (await route.fetch()).json();
    for (const limit of Object.values(status.venues).flatMap((venue) => Object.values(venue.limits))) {
      Object.assign(limit, { max: 300000, used: 299999, queued: 7, other_processes: 1234, ended_processes: 15080 });
      Object.values(limit.spenders).forEach((spend) => (spend.last_minute = 0));
    }
    await route.fulfill({ json: status });
  });
  await sees(".limit .used", "299,999");
  await sees(".limit li", language === "ko" ? /종료된 프로세스.*15,080/ : /processes that ended.*15,080/);
  await sees(".spenders", BOTS[0]);
  if ((await height()) !== before) faults.push(`the limits jumped from ${before} to ${await height()} px`);
  if (await page.locator(".spenders i:not(.ours)").count()) faults.push("the spenders' bars have two scales");
  faults.push(...(await page.evaluate(cutOff)));

  await page.locator('button[data-limit="binance/ip/weight/1m"]').click().catch(() => {});
  await sees(".limit h3", language === "ko" ? "binance 가중치" : "binance weight");

  await page.unrouteAll({ behavior: "wait" });
  await page.route("**/status", (route) => route.fulfill({ status: 403 }));
  await sees("#verdict", language === "ko" ? "접근이 거부" : "Access refused");
  return faults.map((fault) => `${name}: ${fault}`);
}

const browser = await launch();
for (const locale of ["en", "ko"]) {
  for (const width of [320, 390, 1280]) {
    const page = await browser.newPage({ viewport: { width, height: 800 }, locale });
    page.setDefaultTimeout(20_000);
    const faults = await check(page, locale, `${locale}-${width}`);
    console.log(faults.length ? faults.join("\n") : `${locale}-${width}: sound`);
    await page.close();
  }
}
await browser.close();
