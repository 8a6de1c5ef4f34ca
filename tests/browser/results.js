// Checks that the page reports results honestly, and that it names things instead of showing their ids.

import assert from "node:assert/strict";
import { addLetters, api, letters, mend, queue, times, tokens, upload } from "./host.js";
import { assertNoText, button, confirm, dialog, dismissNotices, expectText, link, open } from "./page.js";
import { filter, page, row, run, signIn, tab } from "./page.js";

/** The ids of groups, letters, jobs and versions are all long hexadecimal numbers. */
const HASH = /[0-9a-f]{12}/;

/** @param {import("playwright-core").Locator} locator */
async function assertShowsNoHash(locator) {
  assert.doesNotMatch(await locator.innerText(), HASH);
}

async function expectOnlyRivalsRows() {
  await page.locator("#list tbody", { hasText: "bad-order", hasNotText: "ACME" }).waitFor();
}

async function aGroupShowsEachOfItsReasons() {
  const reasons = ["invalid postcode", "invalid postcode", "invalid postcode", "invalid weight"];
  await addLetters(times(8, (n) => ({ partner: "RIVAL", fail: { reason: reasons[n % 4], code: "bad-order" } })));
  await open({ tab: "groups" });
  await signIn(tokens.admin);
  await expectText("#list tr", /RIVAL.*bad-order.*6 × invalid postcode2 × invalid weight/);
}

async function aRedriveInWhichEveryLetterFailsHasFailed() {
  await button("Redrive…").click();
  await expectText("#ask", /Redrive 8 letters\?.*bad-order/);
  await assertShowsNoHash(dialog);
  await dialog.getByLabel("rate").fill("10/s");
  await dialog.getByLabel("percentage").fill("100");
  await confirm("Redrive");
  await expectText("#list tr", /bad-order.*at up to 10\/sFailed0 of 8 succeeded, 8 failed again/);
  assert.equal(await page.locator("#list .good").count(), 0);
  await assertShowsNoHash(page.locator("#list"));
}

async function aPausedPartnersRedriveSaysWhyItWaits() {
  await addLetters(times(20, () => ({ partner: "ACME", fail: { reason: "invalid address", unless: "mended" } })));
  await addLetters([{ partner: "ACME", fail: { reason: "cannot parse the date" } }]);
  mend("mended");
  await api(`queues/${queue}/pause`, { partner: "ACME" });
  await tab("Failure groups").click();
  await button("Redrive…", row("invalid address")).click();
  await confirm("Redrive");
  await expectText("#list tr", /invalid address.*Waiting.*pause/i);
}

async function aRefusalNamesTheRedriveThatIsUnderWay() {
  await tab("Failure groups").click();
  await button("Redrive…", row("cannot parse")).click();
  await button("Redrive", dialog).click();
  await expectText("#ask [role=alert]", "invalid address");
  await assertNoText("#ask [role=alert]", "these letters");
  await confirm("Cancel");
}

async function resumeSaysThatAnotherPauseStillHolds() {
  await api(`queues/${queue}/pause`, {});
  await tab("Holds").click();
  await button("Resume…", row("The whole queue")).click();
  await expectText("#ask", "still be held by the pause of ACME");
  await confirm("Cancel");

  await button("Resume…", row("ACME")).click();
  await expectText("#ask", "still be held by the pause of the whole queue");
  await assertNoText("#ask", "released");
  await confirm("Resume");
  await expectText("#notices .toast:has(> .warning)", "still");
  await dismissNotices();
}

async function aRedriveCountsTheLettersThatItSkipped() {
  const newest = (await letters({ search: "invalid address", order: "newest" })).slice(0, 2);
  await api(`dlq/${queue}/archive`, { ids: newest.map(({ id }) => id) });
  await api(`queues/${queue}/resume`, {});
  await tab("Redrives").click();
  await expectText("#list tr", "18 of 20 succeeded, 2 skipped");

  await filter("Partner").fill("RIVAL");
  await expectOnlyRivalsRows();
}

async function aVersionIsGreenOnlyWhileItWorks() {
  await api("plugins/test/promote", { version: await upload("broken.wasm") });
  await tab("Plugins").click();
  await expectText("#list tr", /broken\.wasm.*ActiveNo runs/);
  assert.equal(await row("broken.wasm").locator(".good").count(), 0);

  await addLetters(times(12, () => ({ fail: { reason: "invalid", versions: [1] } })));
  await tab("Overview").click();
  await link("See the releases").click();
  await expectText("#list tr", /broken\.wasm.*Active, failing12 of 12 runs failed/);
  assert.equal(await row("broken.wasm").locator(".good").count(), 0);
}

async function aRollbackWarnsOfAVersionThatFailed() {
  await api("plugins/test/promote", { version: "file" });
  await row(/configured file.*Active/i).waitFor();
  await button("Roll back…").click();
  await expectText("#ask", /Most of the latest runs of .*broken\.wasm.* have failed/);
  await confirm("Cancel");
}

async function theAuditLogHasNames() {
  await tab("Audit log").click();
  await expectText("#list tr", "v1 (broken.wasm) was promoted");
  await expectText("#list tr", /Archived 2 letters.*ACME/);
  await assertShowsNoHash(page.locator("#list"));

  await filter("Partner").fill("RIVAL");
  await expectOnlyRivalsRows();
}

await run(
  aGroupShowsEachOfItsReasons,
  aRedriveInWhichEveryLetterFailsHasFailed,
  aPausedPartnersRedriveSaysWhyItWaits,
  aRefusalNamesTheRedriveThatIsUnderWay,
  resumeSaysThatAnotherPauseStillHolds,
  aRedriveCountsTheLettersThatItSkipped,
  aVersionIsGreenOnlyWhileItWorks,
  aRollbackWarnsOfAVersionThatFailed,
  theAuditLogHasNames,
);
