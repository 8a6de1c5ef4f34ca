// Drives the dashboard as the partner ACME and then as an admin. ACME has 13 dead letters, and the
// plugin in fix.wasm fixes 12 of them.

import assert from "node:assert/strict";
import { join } from "node:path";
import { folder, queue, tokens } from "./host.js";
import { assertNoText, button, confirm, dialog, dismissNotices, drawer, expectText, page } from "./page.js";
import { queuePicker, row, run, signIn, signOut, tab } from "./page.js";

async function theHomeShowsThePartnersOwnWorkAndNothingElse() {
  await signIn(tokens.partner);
  await expectText("#problems", /13 (dead )?letters/);
  await expectText(".chart", "Failed for good 13");
  await expectText(".panel", new RegExp(`Failures on ${queue}.*cannot parse`));
  await expectText(".panel", /Your plugin test.*Grants.*Publishing.*Time for a run2 min.*region.*api_key/);
  await assertNoText("body", /RIVAL|setting-value|secret-value/);

  await tab("Plugins").waitFor();
  assert.deepEqual(await queuePicker.locator("option").allTextContents(), [queue]);
  const tabs = await page.locator("#navigation a span").allTextContents();
  assert.deepEqual(tabs, ["Overview", "Summary", "Tasks", "Failure groups", "Dead letters", "Logs", "Plugins"]);
}

async function thePartnerSeesItsLettersAndLogsAndCannotPurge() {
  await tab("Summary").click();
  await expectText("#level", "13");
  await tab("Dead letters").click();
  await expectText("#pages", "of 13");
  assert.ok(await button("Purge…").isHidden());
  await tab("Logs").click();
  await expectText("#list", "run 1");
}

async function thePartnerUploadsTriesAndPromotesAFix() {
  await tab("Plugins").click();
  await button("Upload…").click();
  await dialog.getByLabel(".wasm file").setInputFiles(join(folder, "fix.wasm"));
  await confirm("Upload");
  await expectText("#notices", "Pushed");
  await dismissNotices();

  await button("Trial…", row("fix.wasm")).click();
  await button("Try", dialog).click();
  await expectText("#ask", "12 of 13 would succeed");
  await confirm("Close");

  await button("Promote…").click();
  await dialog.getByLabel("Percentage").fill("100");
  await confirm("Promote to 100%");
  await expectText("#list", "was promoted");
  await tab("Overview").click();
  await expectText(".releases li", /fix\.wasm.*by acme at .*\d\d:\d\d/);
}

async function thePartnerRedrivesWhatTheFixMends() {
  await dismissNotices();
  await tab("Failure groups").click();
  await button("Redrive…", row("cannot parse # <img")).click();
  await confirm("Redrive");
  await expectText("#list", "Succeeded12 of 12 succeeded");
}

async function thePartnerEditsTheLastLetter() {
  await tab("Dead letters").click();
  await expectText("#pages", "1–1 of 1");
  await page.locator(".row-link").click();
  await button("Edit…", drawer).click();
  // The body is typed key by key, because "/", "j", "k" and "x" are also shortcuts.
  const body = dialog.getByLabel("The new body");
  const edited = '{"type": "TEST", "partner": "ACME", "path": "j/k/x"}';
  await body.clear();
  await body.pressSequentially(edited);
  assert.equal(await body.inputValue(), edited);
  await confirm("Retry");
  await expectText("#list", "No dead letters");
  assert.equal(await page.locator("#banners").textContent(), "");
  await signOut();
}

async function anAdminPausesResumesAndRollsBack() {
  await signIn(tokens.admin);
  await queuePicker.selectOption(queue);
  await tab("Holds").click();
  await button("Pause…").click();
  await dialog.getByLabel("Partner").fill("ACME");
  await confirm("Pause ACME");
  await button("Resume…").click();
  await confirm("Resume");
  await expectText("#list", "Nothing is paused");

  await tab("Plugins").click();
  await button("Roll back…").click();
  await confirm("Roll back");
  await expectText("#list", /fix\.wasm\) was rolled back.*the configured file serves/);
}

await run(
  theHomeShowsThePartnersOwnWorkAndNothingElse,
  thePartnerSeesItsLettersAndLogsAndCannotPurge,
  thePartnerUploadsTriesAndPromotesAFix,
  thePartnerRedrivesWhatTheFixMends,
  thePartnerEditsTheLastLetter,
  anAdminPausesResumesAndRollsBack,
);
