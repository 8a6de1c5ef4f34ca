// Checks that an action does exactly what its dialog showed or asks again, that typing is never
// lost, and that a double click acts once.

import assert from "node:assert/strict";
import { addLetters, api, eventually, letters, queue, times, tokens, upload } from "./host.js";
import { assertNoText, button, confirm, dialog, dismissNotices, drawer, expectText, filter } from "./page.js";
import { holdRequests, open, page, queuePicker, row, run, signIn } from "./page.js";

const ASKED_AGAIN = "Nothing was done";

/** @type {(count: number, partner: string) => Promise<void>} */
const addLettersOf = (count, partner) => addLetters(times(count, () => ({ partner })));

const pauses = async () => (await api(`queues/${queue}/holds`)).pauses;

async function aRedriveTakesTheLettersThatItCounted() {
  await addLettersOf(4, "ACME");
  await addLettersOf(2, "RIVAL");
  await open({ tab: "groups", partner: "ACME" });
  await signIn(tokens.admin);
  await button("Redrive…", row("ACME")).click();
  await expectText("#ask", "Redrive 4 letters?");
  await addLettersOf(6, "ACME");
  await dialog.getByLabel("percentage").fill("100");
  await confirm("Redrive");
  await expectText("#list", "0 of 4 succeeded, 4 failed again");
  await expectText("#list .badge", "Failed");
}

async function aRetryAsksAgainWhenOneOfItsLettersHasGone() {
  await open({ partner: "RIVAL" });
  await button("Retry matching…").click();
  await expectText("#ask", "Retry 2 letters?");
  const [gone] = await letters({ partner: "RIVAL" });
  await api(`dlq/${queue}/archive`, { ids: [gone.id] });
  await button("Retry", dialog).click();
  await expectText("#ask", new RegExp(`Retry 1 letter\\?.*${ASKED_AGAIN}`));
  await confirm("Cancel");
}

async function processLeavesLettersThatWereNotInItsPlan() {
  await open();
  await expectText("#pages", "of 11");
  await button("Process…").click();
  await expectText("#ask", "Process 11 letters");
  await addLettersOf(1, "LATE");
  await confirm("Process");
  assert.deepEqual(
    (await letters()).map(({ partner }) => partner),
    ["LATE"],
  );
}

async function aPurgeCountsItsOwnQueueAndSparesNewLetters() {
  await queuePicker.selectOption(`${queue}.other`);
  await expectText("#list", "No dead letters");
  await queuePicker.selectOption(queue);
  const preview = await holdRequests(/\/preview/);
  await button("Purge…").click();
  await preview.arrived;
  await assertNoText("#ask", /\d letter/);
  preview.release();

  await expectText("#ask", "Purge 1 letter?");
  await addLettersOf(9, "ACME");
  await dialog.getByRole("textbox").fill(queue);
  await confirm("Purge");
  await expectText("#notices", "Purged 1 letter");
  assert.equal((await letters()).length, 9);
}

async function aPromoteAsksAgainWhenItsCanaryWasRolledBack() {
  const version = await upload("fix.wasm");
  await api("plugins/test/promote", { version, canaryPercent: 10 });
  await open({ tab: "plugins" });
  await dismissNotices();
  await button("Promote…", row("Canary")).click();
  await expectText("#ask", "Canary now");
  await api("plugins/test/rollback", { version });
  await dialog.getByLabel("Percentage").fill("90");
  await button("Promote to 90% as a canary", dialog).click();
  await expectText("#ask", new RegExp(`no longer the canary.*${ASKED_AGAIN}`));
  assert.equal(await dialog.getByLabel("Percentage").inputValue(), "90");
  const { active, canary } = await api("plugins/test");
  assert.deepEqual([active, canary], ["file", null]);

  await dialog.getByLabel("Percentage").fill("100");
  await confirm("Promote to 100% anyway");
}

async function aRollbackSaysWhichVersionWillServe() {
  await row(/fix\.wasm.*Active/).waitFor();
  await button("Roll back…").click();
  await expectText("#ask", /Roll back .*fix\.wasm.*the configured file will serve/);
  await assertNoText("#ask", /[0-9a-f]{12}/);
  await confirm("Roll back");
  assert.equal((await api("plugins/test")).active, "file");
}

async function theWholeQueueIsPausedOnlyWhenItIsChosen() {
  await open({ tab: "holds" });
  await button("Pause…").click();
  await dialog.getByLabel("Partner").press("Enter");
  await expectText("#ask", "Name a partner or a route, or choose the whole queue");
  assert.deepEqual(await pauses(), []);

  await dialog.getByLabel("Partner").fill("ACME");
  await dialog.getByLabel("The whole queue").check();
  await dialog.getByLabel("Only some tasks").check();
  await button("Pause ACME", dialog).waitFor();
  await dialog.getByLabel("The whole queue").check();
  await confirm("Pause the whole queue");
  await button("Resume…", row("The whole queue")).click();
  await confirm("Resume");
  await dismissNotices();
}

async function aSecondEnterConfirmsNothing() {
  await open({ tab: "archive" });
  await page.locator(".row-link").first().click();
  await button("Restore…", drawer).press("Enter");
  await expectText("#ask", "Restore 1 letter?");
  await expectText("#ask :focus", "Cancel");
  await page.keyboard.press("Enter");
  await dialog.waitFor({ state: "hidden" });
  await button("Close", drawer).click();
}

async function archivingWhatMatchesSparesTheRest() {
  await addLetters([{ customer: "C1" }, { customer: "C1" }, { customer: "C2" }]);
  const before = (await letters()).length;
  await open({ "label.customer": "C1" });
  await button("Archive matching…").click();
  await expectText("#ask", /Archive 2 letters\?.*C1/i);
  await confirm("Archive");
  assert.equal((await letters()).length, before - 2);
  assert.equal((await letters({ "label.customer": "C2" })).length, 1);
  await dismissNotices();
}

async function aFormSurvivesARefusal() {
  await open();
  await button("Redrive all…").click();
  await dialog.getByLabel("rate").fill("quickly");
  await dialog.getByLabel("percentage").fill("35");
  await button("Redrive", dialog).click();
  await expectText("#ask [role=alert]", "Rate is wrong");
  assert.equal(await dialog.getByLabel("rate").inputValue(), "quickly");
  assert.equal(await dialog.getByLabel("percentage").inputValue(), "35");
  await confirm("Cancel");
}

async function anEditSurvivesEverythingButCancel() {
  await page.locator(".row-link").first().click();
  await button("Edit…", drawer).click();
  const editor = dialog.getByLabel("The new body");
  const unroutable = '{"type": "NO/SUCH/TYPE"}';
  await editor.fill(unroutable.slice(0, -1));
  await button("Retry", dialog).press("Enter");
  await expectText("#ask [role=alert]", "must still be JSON");

  await editor.fill(unroutable);
  await button("Retry", dialog).click();
  await expectText("#ask [role=alert]", "NO/SUCH/TYPE");

  await page.route("**/edit", (request) => request.abort(), { times: 1 });
  await button("Retry", dialog).click();
  await expectText("#ask [role=alert]", "The host does not answer");

  await page.keyboard.press("Escape");
  await expectText("#ask [role=alert]", "Press Escape again");
  await page.waitForResponse(/\/api\/overview/);
  assert.equal(await editor.inputValue(), unroutable);
  await confirm("Cancel");
}

/**
 * Clicks one control, and sends the second click of a double click to another. That is what happens
 * when the first click puts the other control under the pointer.
 * @param {import("playwright-core").Locator} first
 * @param {import("playwright-core").Locator} second
 * @param {() => Promise<unknown>} hasChanged
 */
async function doubleClickAcross(first, second, hasChanged) {
  await first.click();
  await hasChanged();
  await second.hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
}

async function aDoubleClickOnCloseOnlyCloses() {
  await doubleClickAcross(button("Close", drawer), button("Sign out"), () => drawer.waitFor({ state: "hidden" }));
  assert.ok(await filter("Search").isVisible());
}

async function aDoubleClickOnResumeResumesOnePartner() {
  for (const partner of ["ACME", "GLOBEX", "RIVAL"]) await api(`queues/${queue}/pause`, { partner });
  await open({ tab: "holds" });
  const resumes = [];
  page.on("request", (request) => request.url().endsWith("/resume") && resumes.push(request.postDataJSON().partner));

  // The second click neither confirms the dialog that the first one opened, nor opens the next row's.
  const confirmButton = button("Resume", dialog);
  await doubleClickAcross(button("Resume…", row("ACME")), confirmButton, () => confirmButton.waitFor());
  assert.deepEqual(resumes, []);
  const nextRow = button("Resume…", row("GLOBEX"));
  await doubleClickAcross(confirmButton, nextRow, () => row("ACME").waitFor({ state: "detached" }));
  assert.ok(await dialog.isHidden());

  await nextRow.click();
  await confirmButton.dblclick();
  await row("GLOBEX").waitFor({ state: "detached" });
  assert.deepEqual(resumes, ["ACME", "GLOBEX"]);
  assert.equal((await pauses()).length, 1);
}

async function anEditKeepsTheLineEndings() {
  await api(`queues/${queue}/messages`, Buffer.from("first line\r\nsecond line"));
  await eventually("the letter", async () => (await letters({ search: "second line" })).length === 1);
  await open({ q: "second line" });
  await expectText("#pages", "of 1");
  await page.locator(".row-link").click();
  await button("Edit…", drawer).click();
  await dialog.getByLabel("The new body").fill("first line\nsecond line\nthird line");
  const sent = page.waitForRequest("**/edit");
  await button("Retry", dialog).click();
  assert.equal((await sent).postDataJSON().bodyText, "first line\r\nsecond line\r\nthird line");
}

await run(
  aRedriveTakesTheLettersThatItCounted,
  aRetryAsksAgainWhenOneOfItsLettersHasGone,
  processLeavesLettersThatWereNotInItsPlan,
  aPurgeCountsItsOwnQueueAndSparesNewLetters,
  aPromoteAsksAgainWhenItsCanaryWasRolledBack,
  aRollbackSaysWhichVersionWillServe,
  theWholeQueueIsPausedOnlyWhenItIsChosen,
  aSecondEnterConfirmsNothing,
  archivingWhatMatchesSparesTheRest,
  aFormSurvivesARefusal,
  anEditSurvivesEverythingButCancel,
  aDoubleClickOnCloseOnlyCloses,
  aDoubleClickOnResumeResumesOnePartner,
  anEditKeepsTheLineEndings,
);
