// Starts Chromium for a browser test, and provides the helpers that the tests share.
// The script's first argument is the host's URL.

import { chromium } from "playwright-core";

export const url = process.argv[2];

export const browser = await chromium.launch({
  executablePath: process.env.WHARFAGE_CHROMIUM || undefined,
  args: ["--disable-quic"],
});
export const page = await browser.newPage();
page.setDefaultTimeout(90_000);

/**
 * This list collects uncaught errors, violations of the content security policy, and requests to
 * anywhere but the host. Each test ends by checking that it is empty.
 * @type {string[]}
 */
export const pageErrors = [];
page.on("pageerror", (error) => pageErrors.push(error.message));
page.on("console", (line) => {
  if (line.text().includes("Content Security Policy")) pageErrors.push(line.text());
});
page.on("request", (request) => {
  if (!request.url().startsWith(url)) pageErrors.push(`it requested ${request.url()}`);
});

/** The drawer that shows one dead letter. */
export const drawer = page.locator("#detail");
/** The dialog that asks a question or shows a message. */
export const dialog = page.locator("#ask");

/**
 * Finds the button that has exactly this name.
 * @param {string} name
 * @param {import("playwright-core").Page | import("playwright-core").Locator} [within]
 */
export const button = (name, within = page) => within.getByRole("button", { name, exact: true });

/**
 * Waits until an element that matches the selector shows this text, and fails if none does in time.
 * @param {string} selector
 * @param {string | RegExp} text
 */
export const expectText = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();

/** @param {string} token */
export async function signIn(token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}
