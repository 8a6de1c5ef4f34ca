// Follows a partner's outage from the first screen to single tasks, and then one task through its
// letter, its recording, a retry, the archive and its tracker.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { addLetters, folder, mend, queue, send, times, tokens, waitForTasks } from "./host.js";
import { assertNoText, button, confirm, dialog, dismissNotices, drawer, expectText, filter } from "./page.js";
import { WORST_PROBLEM, link, open, page, refresh, row, run, signIn, signOut, tab } from "./page.js";

const partnerUrl = readFileSync(join(folder, "partner-url"), "utf8");

async function allIsWellAtFirst() {
  await signIn(tokens.admin);
  await expectText("#problems", "Nothing needs attention");
  await expectText("#verdict", "All is well");
}

async function anOpenBreakerComesFirstWithItsCauseSizeAndStart() {
  const call = { type: "CALL", partner: "ACME", calls: [{ fetch: `${partnerUrl}/down` }] };
  await addLetters([{ id: "early", partner: "RIVAL" }]);
  // These tasks go one at a time, so that exactly two of them run before the breaker opens.
  await send([{ ...call, id: "first" }]);
  await waitForTasks(1, { partner: "ACME" });
  await send([{ ...call, id: "second" }]);
  await waitForTasks(2, { partner: "ACME" });
  await send(times(6, (n) => ({ ...call, id: `held-${n}`, customer: `C${n}` })));
  await waitForTasks(8, { partner: "ACME" });

  await refresh();
  await expectText(WORST_PROBLEM, /ACME.*6 held tasks.*since .*\d\d:\d\d.*503/);
  await expectText("#verdict", "problem");
  assert.match(await page.title(), /^\(\d\) Overview/);
  await assertNoText("body", /All is well|Nothing needs attention/);
}

async function heldTasksAreCountedAndAreNotCalledRetrying() {
  await link("See the held tasks").click();
  await expectText("#list tr", /held-5.*Held.*next run in \d+ (min|h).*C5/);
  await assertNoText("#list tr", "Retrying");
  await tab("Holds").click();
  await expectText("#list tr", /ACME on route callsBreaker open.*503/);
  await expectText("#list td[data-heading=Held]", /^6$/);
  await tab("Plugins").click();
  await expectText("#list .badge", /Active, (breaker open|failing)/);
  await tab("Health").click();
  await expectText("#list tr", /Flow of tasksDegraded.*For messages.*What to do/);
}

async function thePartnerSeesItsOwnOutage() {
  await signOut();
  await signIn(tokens.partner);
  await expectText(WORST_PROBLEM, /6 held tasks.*503/);
  await expectText(".panel", new RegExp(`Waiting on ${queue}.*Breaker open`));
  await assertNoText("body", /RIVAL|Run now/);
  await signOut();
  await signIn(tokens.admin);
}

async function aWaitingTaskIsFoundAndRunNow() {
  const task = { id: "T7", partner: "GLOBEX", customer: "C77", log: ["asking the warehouse", 1] };
  await send([{ ...task, fail: { reason: "the warehouse timed out", times: 1 } }]);
  await waitForTasks(1, { id: "T7" });
  await open({ tab: "tasks", state: "waiting" });
  await button("Run these now…").click();
  await expectText("#ask", /Every task that matches when you confirm.*Every partner/);
  await confirm("Cancel");

  await filter("Search").fill("warehouse C77");
  await expectText("#pages", "1–1 of 1");
  assert.equal(await button("Run these now…").count(), 0);
  await link("T7").click();
  await expectText("#detail", /Retrying.*Next run.*Timeline.*Failed.*the warehouse timed out.*attempt 1/);
  await expectText("#detail .log", "asking the warehouse");

  await button("Run now…", drawer).click();
  await confirm("Run now");
  await expectText(".timeline", /Failed.*Run early by ops.*Succeeded.*attempt 2/);
  await dismissNotices();
  await button("Close", drawer).click();
}

async function runningSomeTasksNowSparesTheOthers() {
  const fail = { reason: "the depot timed out", times: 1 };
  const owners = [{ partner: "INITECH", customer: "C1" }, { partner: "INITECH", customer: "C2" }, {}];
  await send(owners.map((owner, n) => ({ ...owner, id: `depot-${n}`, fail })));
  await waitForTasks(3, { search: "depot", state: "retrying" });

  await open({ tab: "holds" });
  const noPartner = page
    .locator(".panel", { hasText: "Waiting tasks" })
    .locator("tbody tr", { hasNotText: /ACME|INITECH/ });
  await button("Run now…", noPartner).click();
  await expectText("#ask", "No partner");
  await confirm("Run now");
  await waitForTasks(1, { id: "depot-2", state: "succeeded" });
  await expectText("#notices", "Hurried 1 task");
  await dismissNotices();

  await open({ tab: "tasks", state: "retrying", partner: "INITECH", "label.customer": "C1" });
  await button("Run these now…").click();
  await confirm("Run now");
  await waitForTasks(1, { id: "depot-0", state: "succeeded" });
  await expectText("#notices", "Hurried 1 task");
  await waitForTasks(1, { id: "depot-1", state: "retrying" });
  await dismissNotices();
}

async function aDeadTaskLeadsToItsRecordingAndItsLetter() {
  const calls = [{ fetch: `${partnerUrl}/stock` }];
  const fail = { reason: "invalid stock level", unless: "mended" };
  await addLetters([{ id: "T8", partner: "GLOBEX", customer: "C88", annotate: ["sku", "K-1"], calls, fail }]);
  await open({ tab: "tasks", state: "dead", partner: "GLOBEX" });
  await link("T8").click();
  await expectText(".timeline", "Became a dead letter");
  await drawer.locator("summary", { hasText: `GET ${partnerUrl}/stock HTTP 200` }).click();
  // The call stays open while the timeline is read again.
  await page.waitForResponse(/\/tasks\/T8/);
  await drawer.locator("pre", { hasText: "inStock" }).waitFor();
  await link("Dead letter", drawer).click();
  await expectText("#detail", /Dead letter.*test, the configured file/);
}

async function aRetrySaysHowItEnded() {
  await button("Retry…", drawer).click();
  await confirm("Retry");
  await expectText("#notices", /1 failed again.*T8: invalid stock level/);
  await link("T8", page.locator("#notices")).click();
  await expectText(".timeline", /Retried by ops.*Became a dead letter/);
  await dismissNotices();
}

async function anArchivedLetterIsFoundOpenedAndRestored() {
  await link("Dead letter", drawer).click();
  await button("Archive…", drawer).click();
  await confirm("Archive");
  await dismissNotices();
  await open({ tab: "tasks", task: "T8", taskPartner: "GLOBEX" });
  await link("Archive file", drawer).click();
  await expectText("#detail", /Archived letter.*invalid stock level/);

  await open({ tab: "archive", q: "no such text" });
  await expectText("#list", "No archived letter matches");
  await filter("Search").fill("stock level");
  await row(/T8.*GLOBEX.*C88/).click();
  await expectText("#detail pre", '"customer": "C88"');

  mend("mended");
  await button("Restore…", drawer).click();
  await confirm("Restore");
  await expectText("#notices", "1 succeeded");
  await dismissNotices();
}

async function aTrackerIsOpenedAndReset() {
  await open({ tab: "tasks", task: "T8", taskPartner: "GLOBEX" });
  await link("Tracker", drawer).click();
  await expectText("#detail", /Tracker.*Processed.*C88.*Annotations.*K-1/);

  await open({ tab: "trackers", status: "processed", "label.customer": "C88" });
  await row("T8").getByRole("checkbox").check();
  await button("Reset…").click();
  await expectText("#ask", /Reset 1 tracker\?.*TEST T8/);
  await button("Reset", dialog).click();
  await expectText("#list", "No tracker matches");
}

await run(
  allIsWellAtFirst,
  anOpenBreakerComesFirstWithItsCauseSizeAndStart,
  heldTasksAreCountedAndAreNotCalledRetrying,
  thePartnerSeesItsOwnOutage,
  aWaitingTaskIsFoundAndRunNow,
  runningSomeTasksNowSparesTheOthers,
  aDeadTaskLeadsToItsRecordingAndItsLetter,
  aRetrySaysHowItEnded,
  anArchivedLetterIsFoundOpenedAndRestored,
  aTrackerIsOpenedAndReset,
);
