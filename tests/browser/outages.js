// Checks what the page shows while the broker, the store or the host itself is down, and that it
// recovers by itself each time.

import assert from "node:assert/strict";
import { addLetters, askTest, send, times, tokens } from "./host.js";
import { assertNoText, button, expectText, filter, link, open, page, refresh, row, run } from "./page.js";
import { WORST_PROBLEM, signIn, signOut, tab } from "./page.js";

const ALL_CLEAR = /All is well|Nothing needs attention|Normal/;

async function allIsWellAtFirst() {
  await send(times(5, () => ({ partner: "ACME" })));
  await open({ tab: "summary" });
  await signIn(tokens.admin);
  await expectText(".chart", "Succeeded 5");
  await tab("Overview").click();
  await expectText("#problems", "Nothing needs attention");
}

async function aLostBrokerComesFirstAndItsFiguresAreUnknown() {
  await askTest("cut the broker");
  await expectText(WORST_PROBLEM, /Critical.*Broker unhealthy/);
  await expectText("#queues td[data-heading=State]", "Outage");
  await expectText("#queues td[data-heading=Ready]", "unknown");
  await assertNoText("body", ALL_CLEAR);
  await link("Open health").first().click();
  await expectText("#list tr", /BrokerUnhealthy.*For messages.*What to do/);
  await tab("Tasks").click();
  await expectText("#banners", /broker/i);

  await askTest("restore the broker");
  await expectText("#verdict", "All is well");
}

async function aLostStoreMarksWhatIsShownAsOutOfDate() {
  await addLetters([{ id: "kept", partner: "ACME" }]);
  await refresh();
  await row("kept").waitFor();
  await askTest("cut the store");
  await expectText("#banners", /store/i);
  await expectText("#list", /Out of date: this is from .*\d\d:\d\d:\d\d.*kept/);

  await tab("Holds").click();
  await expectText(".panel", /Waiting tasksThis cannot be shown.*cannot read its store/);
  await assertNoText("main", "No task is waiting");
  await tab("Overview").click();
  await expectText("#queues td[data-heading=Held]", "unknown");
  await assertNoText("body", ALL_CLEAR);

  await signOut();
  await signIn(tokens.partner);
  await expectText("#problems", "cannot read its records");
  await assertNoText("body", ALL_CLEAR);
  await askTest("restore the store");
  await expectText("#queues td[data-heading=Held]", "0");
}

async function aLostHostIsShownAndARestartLosesNothing() {
  await open({ q: "kept" });
  await row("kept").getByRole("checkbox").check();
  await askTest("stop the host");
  await expectText("#banners", "The host does not answer");
  await expectText("#verdict", "No contact");
  await expectText("#list", /Out of date: this is from .*kept/);

  // The page recovers even if it is not live.
  await page.getByLabel("Live").uncheck();
  await askTest("start the host");
  await page.locator("#list .callout", { hasText: "Out of date" }).waitFor({ state: "detached" });
  await page.locator("#banners", { hasText: "does not answer" }).waitFor({ state: "detached" });
  await expectText("#banners", "Live updates are off");
  assert.equal(await filter("Search").inputValue(), "kept");
  assert.ok(await button("Retry…").isVisible());

  await tab("Summary").click();
  await expectText(".chart", /Succeeded 5.*Failed for good 1/);
}

await run(
  allIsWellAtFirst,
  aLostBrokerComesFirstAndItsFiguresAreUnknown,
  aLostStoreMarksWhatIsShownAsOutOfDate,
  aLostHostIsShownAndARestartLosesNothing,
);
