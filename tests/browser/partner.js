// Drives the dashboard as the partner ACME and then as an admin. tests/dashboard.rs runs this
// script against a host where ACME has 13 dead letters. A new version of the plugin fixes 12.
//
// Usage: node partner.js URL ADMIN_TOKEN PARTNER_TOKEN FIXED_PLUGIN_PATH

import assert from "node:assert/strict";
import { browser, button, dialog, drawer, expectText, page, pageErrors, signIn, url } from "./page.js";

const [adminToken, partnerToken, fixedPluginPath] = process.argv.slice(3);

/** @param {string} name */
const openTab = (name) => page.locator("#tabs").getByRole("link", { name }).click();

try {
  // The partner sees its own letters and logs, and cannot purge.
  await page.goto(url);
  await signIn(partnerToken);
  await expectText("#level", "13");
  assert.ok(await button("Purge").isHidden());
  await openTab("Logs");
  await expectText("#list", "run 1");

  // The partner uploads the new version, tries it, and promotes it.
  await openTab("Plugins");
  await button("Upload…").click();
  await dialog.getByLabel(".wasm file").setInputFiles(fixedPluginPath);
  await button("Upload", dialog).click();
  await expectText("#toast", "Pushed version");
  await button("Trial", page.locator("tr", { has: button("Promote…") })).click();
  await button("Try", dialog).click();
  await expectText("#ask", "12 of 13 would succeed");
  await button("Close", dialog).click();
  await button("Promote…").click();
  await dialog.getByLabel("Percentage").fill("100");
  await button("Promote", dialog).click();
  await expectText("#list", "was promoted");

  // The partner redrives the 12 letters that the new version fixes.
  await openTab("Groups");
  await button("Redrive", page.locator("tr", { hasText: "cannot parse # <img" })).click();
  await button("Redrive", dialog).click();
  await expectText("#list", /Finished12 of 12/);

  // The partner edits the last letter, and retries it.
  await openTab("Dead letters");
  await page.locator("tr.letter a").click();
  await button("Edit…", drawer).click();
  // The body is typed key by key, because "/" is also the shortcut for the search box.
  const body = dialog.getByLabel("The new body");
  const edited = '{"type": "TEST", "partner": "ACME", "path": "a/b"}';
  await body.clear();
  await body.pressSequentially(edited);
  assert.equal(await body.inputValue(), edited);
  await button("Retry", dialog).click();
  await expectText("#list", "No dead letters");
  assert.equal(await page.locator("#banners").textContent(), "");
  await button("Sign out").click();

  // An admin pauses and resumes the partner, and rolls the new version back.
  await signIn(adminToken);
  await openTab("Holds");
  await button("Pause…").click();
  await dialog.getByLabel("Partner").fill("ACME");
  await button("Pause", dialog).click();
  await button("Resume").click();
  await expectText("#list", "Nothing is held");
  await openTab("Plugins");
  await button("Roll back").click();
  await button("Roll back", dialog).click();
  await expectText("#list", "was rolled back to file");
  assert.equal(await page.locator("#injected").count(), 0);
  assert.deepEqual(pageErrors, []);
} finally {
  await browser.close();
}
