// Drives the dashboard as a viewer and then as an admin, on a host that has 61 dead letters.

import assert from "node:assert/strict";
import { api, markup, queue, tokens, url } from "./host.js";
import {
  button,
  confirm,
  dialog,
  dismissNotices,
  drawer,
  enterToken,
  expectText,
  letterBody,
  link,
  page,
} from "./page.js";
import { queuePicker, run, signIn, signOut, tab } from "./page.js";

async function thePageIsStrictAndRefusesAWrongToken() {
  const response = await page.goto(`${url}/dlq-monitor.html#queue=${queue}`);
  assert.match(response.headers()["content-security-policy"], /default-src 'none'; script-src 'self';/);
  await enterToken("wrong");
  await expectText("#sign-in-error", "The token is wrong");
}

async function aViewerSeesEachQueueAndChangesNothing() {
  await signIn(tokens.viewer);
  await expectText("#caller", "read only");
  await expectText("#pages", "1–50 of 61");
  for (const name of ["Purge…", "Process…", "Retry all…", "Redrive all…"]) assert.ok(await button(name).isDisabled());
  await queuePicker.selectOption(`${queue}.other`);
  await expectText("#list", "No dead letters");
  await queuePicker.selectOption(queue);
  await tab("Summary").click();
  await expectText("#level", /61.*Critical/);
  await signOut();
}

async function anAdminPagesAndFiltersByCategory() {
  await signIn(tokens.admin);
  await tab("Dead letters").click();
  await expectText("#pages", "1–50 of 61");
  await link("Next").click();
  await expectText("#pages", "51–61 of 61");
  await tab("Summary").click();
  await page.locator("#categories").getByText("processing").click();
  await expectText("#pages", "1–20 of 20");
  await link("Clear filters").click();
  await expectText("#pages", "1–50 of 61");
}

async function theKeyboardFindsOpensAndClosesALetter() {
  await page.keyboard.press("/");
  await page.keyboard.type("NEEDLE");
  await expectText("#pages", "1–1 of 1");
  await expectText("#list", `timeout ${markup}`);
  await page.locator(".row-link").focus();
  await page.keyboard.press("Enter");
  await expectText("#detail", "Attempts");
  await page.keyboard.press("Escape");
  await page.waitForURL((address) => !address.hash.includes("letter="));
  await page.keyboard.press("Enter");
  await expectText("#detail", "Attempts");
}

async function aLetterSurvivesAReloadAndIsShownExactly() {
  await page.reload();
  await expectText("#detail", "Attempts");
  assert.equal(await drawer.locator("pre").first().textContent(), `timeout ${markup}`);
  assert.equal(await drawer.locator("tbody tr").count(), 3);
  assert.equal(await drawer.locator("dt", { hasText: markup }).locator("+ dd").textContent(), markup);
  const body = await letterBody.textContent();
  assert.ok(body.includes(JSON.stringify(markup)) && body.includes('"big": 12345678901234567890123,\n'), body);
  assert.equal(await page.locator("#injected, img[src='x']").count(), 0);

  await button("Retry…", drawer).click();
  await confirm("Retry");
  await expectText("#notices", /Retried 1 letter.*1 succeeded/);
  assert.match((await api("audit")).entries[0].summary, /retried 1 letter \(task .+\)/);
  await expectText("#list", "No dead letter matches");
  await dismissNotices();
}

async function theKeyboardSelectsLettersOnAPhone() {
  const desktop = page.viewportSize();
  await page.setViewportSize({ width: 375, height: 700 });
  await link("Show all").click();
  await expectText("#pages", "of 60");
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), "it fits a phone");
  for (const key of ["j", "x", "j", "x"]) await page.keyboard.press(key);
  await expectText("#selection", "2 selected");
  await button("Archive…").click();
  await confirm("Archive");
  await expectText("#pages", "of 58");

  await button("Menu").click();
  await tab("Failure groups").click();
  await expectText("h1", "Failure groups");
  await page.setViewportSize(desktop);
  await tab("Dead letters").click();
}

async function aDryRunShowsEachCategory() {
  await button("Dry run").click();
  await expectText("#ask", /processing00\d\dvalidation0\d\d0All0\d{4}/);
  await confirm("Close");
}

async function aBannerStaysWhileTheHostDoesNotAnswer() {
  await page.route("**/api/**", (request) => request.abort());
  await expectText("#banners", "The host does not answer");
  await page.unroute("**/api/**");
  await page.locator("#banners").waitFor({ state: "hidden" });
}

async function aPurgeNeedsTheQueuesName() {
  await button("Purge…").click();
  await dialog.getByRole("textbox").fill("something else");
  assert.ok(await button("Purge", dialog).isDisabled());
  await dialog.getByRole("textbox").fill(queue);
  await page.keyboard.press("Enter");
  await expectText("#list", "No dead letters");
  await tab("Summary").click();
  await expectText("#level", /0.*Normal/);
}

async function theAuditLogAndHealthLoad() {
  await tab("Audit log").click();
  await expectText("#list tr", /Purged.* 58 .*ops/);
  await tab("Health").click();
  await expectText("#list", "Connected");
}

await run(
  thePageIsStrictAndRefusesAWrongToken,
  aViewerSeesEachQueueAndChangesNothing,
  anAdminPagesAndFiltersByCategory,
  theKeyboardFindsOpensAndClosesALetter,
  aLetterSurvivesAReloadAndIsShownExactly,
  theKeyboardSelectsLettersOnAPhone,
  aDryRunShowsEachCategory,
  aBannerStaysWhileTheHostDoesNotAnswer,
  aPurgeNeedsTheQueuesName,
  theAuditLogAndHealthLoad,
);
