// Starts Chromium for a browser test, and provides the helpers that the tests share.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";
import { TIMEOUT_MS, queue, url } from "./host.js";

const browser = await chromium.launch({
  executablePath: process.env.WHARFAGE_CHROMIUM || undefined,
  args: ["--disable-quic"],
});
export const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
page.setDefaultTimeout(TIMEOUT_MS);

/**
 * This list collects uncaught errors, violations of the content security policy, and requests to
 * anywhere but the host.
 * @type {string[]}
 */
const pageErrors = [];
page.on("pageerror", (error) => pageErrors.push(error.stack));
page.on("console", (line) => {
  if (line.text().includes("Content Security Policy")) pageErrors.push(line.text());
});
const allowedUrls = [url];
page.on("request", (request) => {
  const isAllowed = allowedUrls.some((allowed) => request.url().startsWith(allowed));
  if (!isAllowed) pageErrors.push(`it requested ${request.url()}`);
});

/** @param {string} origin The page may also go to this server, which the test runs. */
export const allowRequestsTo = (origin) => allowedUrls.push(origin);

/**
 * Runs the steps of a test in order, and closes the browser. No step may leave an error in the
 * page, or turn a message's text into markup.
 * @param {(() => Promise<void>)[]} steps
 */
export async function run(...steps) {
  try {
    for (const step of steps) {
      await step();
      assert.equal(await page.locator("#injected, img[src='x']").count(), 0);
      assert.deepEqual(pageErrors, []);
    }
  } catch (error) {
    console.error(`The page, at ${page.url()}, showed:\n${await page.locator("body").innerText()}\n`, pageErrors);
    throw error;
  } finally {
    await browser.close();
  }
}

/** The drawer that shows one letter, task, tracker or file. */
export const drawer = page.locator("#detail");
export const letterBody = drawer
  .locator("section", { has: page.getByRole("heading", { name: "Body" }) })
  .locator("pre");
/** The dialog that asks a question or shows a report. */
export const dialog = page.locator("#ask");

/** @typedef {import("playwright-core").Page | import("playwright-core").Locator} Scope */

/**
 * @param {string} name
 * @param {Scope} [within]
 */
export const button = (name, within = page) => within.getByRole("button", { name, exact: true });

/**
 * @param {string} name
 * @param {Scope} [within]
 */
export const link = (name, within = page) => within.getByRole("link", { name, exact: true });

/** @param {string} label */
export const filter = (label) => page.getByRole("search").getByLabel(label, { exact: true });

/**
 * Finds the rows of the screen's main list that show the text. Letter case counts, or `A1` would also
 * find every row that shows a random name with `a1` in it.
 * @param {string | RegExp} text
 */
export function row(text) {
  const pattern = typeof text === "string" ? new RegExp(text.replace(/\W/g, "\\$&")) : text;
  return page.locator("#list tbody tr", { hasText: pattern });
}

/** @param {string} name */
export const tab = (name) => page.locator("#navigation").getByRole("link", { name });

/** This selects the problem at the top of the first screen. */
export const WORST_PROBLEM = "#problems ol:first-of-type > :first-child";

export const queuePicker = page.locator("#queue");

/**
 * Waits until an element that matches the selector shows this text, and fails if none does in time.
 * @param {string} selector
 * @param {string | RegExp} text
 */
export const expectText = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();

/**
 * Asserts that no element that matches the selector shows this text now.
 * @param {string} selector
 * @param {string | RegExp} text
 */
export async function assertNoText(selector, text) {
  assert.deepEqual(await page.locator(selector, { hasText: text }).allInnerTexts(), []);
}

/**
 * Goes to an address of the test's queue. The page is loaded only the first time.
 * @param {Record<string, string>} [fields]
 */
export const open = (fields = {}) => page.goto(`${url}/#${new URLSearchParams({ queue, ...fields })}`);

/** @param {string} name This is a field of the address. */
export const addressField = (name) => new URLSearchParams(new URL(page.url()).hash.slice(1)).get(name);

/** @param {string} token */
export async function enterToken(token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

/** @param {string} token */
export async function signIn(token) {
  if (!page.url().startsWith(url)) await page.goto(url);
  await enterToken(token);
  await page.locator("#caller").waitFor({ state: "attached" });
}

export const signOut = () => button("Sign out").click();

export const refresh = () => button("Refresh").click();

/** @param {string} label Presses this button of the dialog, and waits until the host has accepted. */
export async function confirm(label) {
  await button(label, dialog).click();
  await dialog.waitFor({ state: "hidden" });
}

/** Notices cover a corner of the page, and a later step must not mistake one for its own. */
export async function dismissNotices() {
  await page.evaluate(() => document.querySelectorAll("#notices button").forEach((dismiss) => dismiss.click()));
}

/**
 * Holds back the page's requests to matching URLs. `arrived` settles at the first of them.
 * @param {RegExp} pattern
 */
export async function holdRequests(pattern) {
  let letThrough;
  const released = new Promise((resolve) => (letThrough = resolve));
  let onArrival;
  const arrived = new Promise((resolve) => (onArrival = resolve));
  await page.route(pattern, async (route) => {
    onArrival();
    await released;
    await route.fallback();
  });
  return { arrived, release: letThrough };
}
