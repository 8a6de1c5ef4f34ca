// Drives the dashboard's Sources and Keys tabs. tests/dashboard.rs runs this script against a host
// whose source is three records behind on one queue, and whose other queue has a blocked key.
//
// Usage: node sources.js URL ADMIN_TOKEN FULL_QUEUE ORDERED_QUEUE KEY

import assert from "node:assert/strict";
import { browser, button, dialog, expectText, page, pageErrors, signIn, url } from "./page.js";

const [adminToken, fullQueue, orderedQueue, key] = process.argv.slice(3);

/** @param {string} name */
const tab = (name) => page.locator("#tabs").getByRole("link", { name });

try {
  await page.goto(`${url}/#queue=${fullQueue}`);
  await signIn(adminToken);
  await tab("Sources").click();
  await expectText("#list tr", /3\s*Partition 0 of events, at offset 1/);
  await expectText("#list", "0 0 1 1 * in Europe/Warsaw");
  await expectText("#banners", "the queue turned it away");
  assert.equal(await tab("Keys").count(), 0);

  await page.getByLabel("Queue").selectOption(orderedQueue);
  await tab("Keys").click();
  await expectText("#list", key);
  await expectText("#list", "attempt 1 failed: timeout");
  await button("Release…").click();
  await button("Release", dialog).click();
  await expectText("#list", "No key is blocked");

  assert.equal(await page.locator("#injected").count(), 0);
  assert.deepEqual(pageErrors, []);
} finally {
  await browser.close();
}
