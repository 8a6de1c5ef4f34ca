// Run by tests/dashboard.rs, against a host where ACME has 12 letters that a new version mends and one that it does not.

import assert from "node:assert/strict";
import { browser, button, drawer, faults, page, question, shows, signIn, url } from "./page.js";

const [admin, partner, fix] = process.argv.slice(3);
const tab = (name) => page.locator("#tabs").getByRole("link", { name }).click();

try {
  await page.goto(url);
  await signIn(partner);
  await shows("#level", "13");
  assert.ok(await button("Purge").isHidden());
  await tab("Logs");
  await shows("#list", "run 1");

  await tab("Plugins");
  await button("Upload…").click();
  await question.getByLabel(".wasm file").setInputFiles(fix);
  await button("Upload", question).click();
  await shows("#toast", "Pushed version");
  await button("Trial", page.locator("tr", { has: button("Promote…") })).click();
  await button("Try", question).click();
  await shows("#ask", "12 of 13 would succeed");
  await button("Close", question).click();
  await button("Promote…").click();
  await question.getByLabel("Percentage").fill("100");
  await button("Promote", question).click();
  await shows("#list", "was promoted");

  await tab("Groups");
  await button("Redrive", page.locator("tr", { hasText: "cannot parse # <img" })).click();
  await button("Redrive", question).click();
  await shows("#list", /Finished12 of 12/);

  await tab("Dead letters");
  await page.locator("tr.letter a").click();
  await button("Edit…", drawer).click();
  await question.getByLabel("The new body").fill('{"type": "TEST", "partner": "ACME"}');
  await button("Retry", question).click();
  await shows("#list", "No dead letters");
  assert.equal(await page.locator("#banners").textContent(), "");
  await button("Sign out").click();

  await signIn(admin);
  await tab("Holds");
  await button("Pause…").click();
  await question.getByLabel("Partner").fill("ACME");
  await button("Pause", question).click();
  await button("Resume").click();
  await shows("#list", "Nothing is held");
  await tab("Plugins");
  await button("Roll back").click();
  await button("Roll back", question).click();
  await shows("#list", "was rolled back to file");
  assert.deepEqual([faults, await page.locator("#injected").count()], [[], 0]);
} finally {
  await browser.close();
}
