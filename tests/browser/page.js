// Chromium on the URL that is the first argument, with a note of every fault of the page.

import { chromium } from "playwright-core";

export const url = process.argv[2];

export const browser = await chromium.launch({
  executablePath: process.env.WHARFAGE_CHROMIUM || undefined,
  args: ["--disable-quic"],
});
export const page = await browser.newPage();
page.setDefaultTimeout(90_000);
export const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (line) => line.text().includes("Content Security Policy") && faults.push(line.text()));
page.on("request", (request) => request.url().startsWith(url) || faults.push(`it requested ${request.url()}`));

export const button = (name, within = page) => within.getByRole("button", { name, exact: true });
export const shows = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
export const [drawer, question] = [page.locator("#detail"), page.locator("#ask")];

export async function signIn(token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}
