// Run by tests/dashboard.rs, against a host with 61 dead letters.

import assert from "node:assert/strict";
import { browser, button, drawer, faults, page, question, shows, signIn, url } from "./page.js";

const [queue, admin, viewer, markup] = process.argv.slice(3);

try {
  const response = await page.goto(`${url}/dlq-monitor.html`);
  assert.match(response.headers()["content-security-policy"], /default-src 'none'; script-src 'self';/);
  await signIn("wrong");
  await shows("#sign-in-error", "The token is wrong");

  await signIn(viewer);
  await shows("#caller", "read only");
  await page.getByLabel("Queue").selectOption(`${queue}.other`);
  await shows("#list", "No dead letters");
  await page.getByLabel("Queue").selectOption(queue);
  await shows("#level", /61.*Critical/);
  assert.ok(await button("Purge").isDisabled());
  await button("Sign out").click();

  await signIn(admin);
  await shows("#pages", "1–50 of 61");
  await page.getByRole("link", { name: "Next" }).click();
  await shows("#pages", "51–61 of 61");
  await page.locator("#categories").getByText("processing").click();
  await shows("#pages", "1–20 of 20");
  await page.locator("#clear-category").click();

  // By keyboard alone.
  await page.keyboard.press("/");
  await page.keyboard.type("NEEDLE");
  await shows("#pages", "1–1 of 1");
  await shows("#list", `timeout ${markup}`);
  await page.locator("tr.letter a").focus();
  await page.keyboard.press("Enter");
  await shows("#detail", "Attempts");
  await page.keyboard.press("Escape");
  await page.waitForURL((address) => !address.hash.includes("letter="));
  await page.keyboard.press("Enter");
  await shows("#detail", "Attempts");

  // The address is the whole view.
  await page.reload();
  await shows("#detail", "Attempts");
  assert.equal(await drawer.locator("pre").first().textContent(), `timeout ${markup}`);
  assert.equal(await drawer.locator("tbody tr").count(), 3);
  assert.equal(await drawer.locator("dt", { hasText: markup }).locator("+ dd").textContent(), markup);
  const body = await drawer.locator("pre").last().textContent();
  assert.ok(body.includes(JSON.stringify(markup)) && body.includes("12345678901234567890123"), body);
  assert.equal(await page.locator("#injected, img[src='x']").count(), 0);
  await button("Retry", drawer).click();
  await shows("#toast", "Retried 1 letter");
  await shows("#list", "No letter matches");

  await page.setViewportSize({ width: 375, height: 700 });
  await page.getByRole("link", { name: "Show all" }).click();
  await shows("#pages", "of 60");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "it fits a phone");
  await page.locator("tr.letter a").first().focus();
  for (const key of ["x", "j", "x"]) await page.keyboard.press(key);
  await shows("#selected", "2 selected");
  await button("Archive").click();
  await shows("#pages", "of 58");

  await button("Dry run").click();
  await shows("#ask", /processing00\d\dvalidation0\d\d0All0\d{4}/);
  await button("Close", question).click();

  await page.route("**/api/**", (request) => request.abort());
  await shows("#banners", "The host does not answer");
  await page.unroute("**/api/**");
  await page.locator("#banners").waitFor({ state: "hidden" });

  await button("Purge").click();
  await question.getByRole("textbox").fill("something else");
  assert.ok(await button("Purge", question).isDisabled());
  await question.getByRole("textbox").fill(queue);
  await page.keyboard.press("Enter");
  await shows("#list", "No dead letters");
  await shows("#level", /0.*Normal/);

  await page.getByRole("link", { name: "Audit" }).click();
  await shows("#list", /opspurge.*58/);
  await page.getByRole("link", { name: "Health", exact: true }).click();
  await shows("#list", "Connected");
  assert.deepEqual(faults, []);
} finally {
  await browser.close();
}
