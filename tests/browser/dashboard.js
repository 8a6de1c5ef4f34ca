// Drives the dashboard as a viewer and then as an admin. tests/dashboard.rs runs this script
// against a host that has 61 dead letters.
//
// Usage: node dashboard.js URL QUEUE ADMIN_TOKEN VIEWER_TOKEN MARKUP
// MARKUP is HTML that one letter holds in several places. The page must show it as text.

import assert from "node:assert/strict";
import { browser, button, dialog, drawer, expectText, page, pageErrors, signIn, url } from "./page.js";

const [queue, adminToken, viewerToken, markup] = process.argv.slice(3);

try {
  // The page has a strict content security policy, and refuses a wrong token.
  const response = await page.goto(`${url}/dlq-monitor.html`);
  assert.match(response.headers()["content-security-policy"], /default-src 'none'; script-src 'self';/);
  await signIn("wrong");
  await expectText("#sign-in-error", "The token is wrong");

  // A viewer can look at each queue, but cannot change anything.
  await signIn(viewerToken);
  await expectText("#caller", "read only");
  await page.getByLabel("Queue").selectOption(`${queue}.other`);
  await expectText("#list", "No dead letters");
  await page.getByLabel("Queue").selectOption(queue);
  await expectText("#level", /61.*Critical/);
  assert.ok(await button("Purge").isDisabled());
  await button("Sign out").click();

  // An admin pages through the list, and filters it by category.
  await signIn(adminToken);
  await expectText("#pages", "1–50 of 61");
  await page.getByRole("link", { name: "Next" }).click();
  await expectText("#pages", "51–61 of 61");
  await page.locator("#categories").getByText("processing").click();
  await expectText("#pages", "1–20 of 20");
  await page.locator("#clear-category").click();

  // A letter can be found, opened, closed and opened again with the keyboard alone.
  await page.keyboard.press("/");
  await page.keyboard.type("NEEDLE");
  await expectText("#pages", "1–1 of 1");
  await expectText("#list", `timeout ${markup}`);
  await page.locator("tr.letter a").focus();
  await page.keyboard.press("Enter");
  await expectText("#detail", "Attempts");
  await page.keyboard.press("Escape");
  await page.waitForURL((address) => !address.hash.includes("letter="));
  await page.keyboard.press("Enter");
  await expectText("#detail", "Attempts");

  // The URL holds the whole view, so the letter is still open after a reload.
  await page.reload();
  await expectText("#detail", "Attempts");
  assert.equal(await drawer.locator("pre").first().textContent(), `timeout ${markup}`);
  assert.equal(await drawer.locator("tbody tr").count(), 3);
  assert.equal(await drawer.locator("dt", { hasText: markup }).locator("+ dd").textContent(), markup);
  const body = await drawer.locator("pre").last().textContent();
  assert.ok(body.includes(JSON.stringify(markup)) && body.includes("12345678901234567890123"), body);
  assert.equal(await page.locator("#injected, img[src='x']").count(), 0);
  await button("Retry", drawer).click();
  await expectText("#toast", "Retried 1 letter");
  await expectText("#list", "No letter matches");

  // The page fits a phone, and letters can be selected with the keyboard.
  await page.setViewportSize({ width: 375, height: 700 });
  await page.getByRole("link", { name: "Show all" }).click();
  await expectText("#pages", "of 60");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "it fits a phone");
  await page.locator("tr.letter a").first().focus();
  for (const key of ["x", "j", "x"]) await page.keyboard.press(key);
  await expectText("#selected", "2 selected");
  await button("Archive").click();
  await expectText("#pages", "of 58");

  // A dry run shows what would happen to each category.
  await button("Dry run").click();
  await expectText("#ask", /processing00\d\dvalidation0\d\d0All0\d{4}/);
  await button("Close", dialog).click();

  // A banner is shown for as long as the host does not answer.
  await page.route("**/api/**", (request) => request.abort());
  await expectText("#banners", "The host does not answer");
  await page.unroute("**/api/**");
  await page.locator("#banners").waitFor({ state: "hidden" });

  // A purge must be confirmed by typing the queue's name.
  await button("Purge").click();
  await dialog.getByRole("textbox").fill("something else");
  assert.ok(await button("Purge", dialog).isDisabled());
  await dialog.getByRole("textbox").fill(queue);
  await page.keyboard.press("Enter");
  await expectText("#list", "No dead letters");
  await expectText("#level", /0.*Normal/);

  // The Audit tab has recorded the purge, and the Health tab loads.
  await page.getByRole("link", { name: "Audit" }).click();
  await expectText("#list", /opspurge.*58/);
  await page.getByRole("link", { name: "Health", exact: true }).click();
  await expectText("#list", "Connected");
  assert.deepEqual(pageErrors, []);
} finally {
  await browser.close();
}
